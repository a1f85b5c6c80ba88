"""One module for each page, with a `draw`."""
