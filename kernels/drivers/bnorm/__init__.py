"""Batch normalisation with its fused relu and sum, forward and backward."""
