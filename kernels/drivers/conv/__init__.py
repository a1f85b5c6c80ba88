"""Convolution in 1D to 3D, forward and backward."""
