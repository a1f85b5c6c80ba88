"""Copy a tensor to another layout and type."""
