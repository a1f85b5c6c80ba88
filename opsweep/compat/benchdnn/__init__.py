"""benchdnn's own command line and output, without a cluster or a database."""
