"""The engine that copies a tensor between any layouts and types."""
