"""Resize the spatial axes of a tensor, by the nearest element or by linear interpolation."""
