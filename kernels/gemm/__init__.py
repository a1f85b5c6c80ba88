"""The register tiles under every matrix product, and the packing of their operands. See docs/gemm.md."""

from .formats import WORD, Arithmetic, arithmetic
from .packing import pack, packer
from .tile import MAX_WIDTH, Tiles, multiply, tiles

__all__ = ["MAX_WIDTH", "WORD", "Arithmetic", "Tiles", "arithmetic", "multiply", "pack", "packer", "tiles"]
