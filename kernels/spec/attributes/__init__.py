"""benchdnn's attributes: scales, zero points, post-ops and dropout."""
