"""The innermost loops of GEMM, and the formats in which they read A and B."""
