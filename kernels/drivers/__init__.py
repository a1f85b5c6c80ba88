"""One folder for each driver. The registry finds them by their names."""
