"""All that touches the internals of numba and llvmlite, and the cache of machine code."""
