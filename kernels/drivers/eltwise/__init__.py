"""One function of each element, or its gradient."""
