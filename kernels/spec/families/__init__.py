"""Options and tensors that several drivers have in common."""
