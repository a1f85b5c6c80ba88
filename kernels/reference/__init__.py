"""The NumPy maths, error bounds and test data that drivers share."""
