"""The compiled side of the epilogue: an interpreter for any chain, and a fused loop for large outputs."""
