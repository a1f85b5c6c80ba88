"""Softmax and its logarithm along one axis, forward and backward."""
