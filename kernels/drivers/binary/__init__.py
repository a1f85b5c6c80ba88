"""One operation on each pair of elements of two tensors, which broadcast."""
