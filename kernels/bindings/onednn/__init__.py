"""oneDNN through its C API. This file imports nothing, so that the library can be loaded before NumPy."""
