"""Inner product: a fully connected layer, forward and backward."""
