"""Pooling: the maximum or the average of each window, forward and backward."""
