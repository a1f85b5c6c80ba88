"""The microkernels under every matrix product, and the packing of their operands. See docs/gemm.md."""

from .microkernels.formats import WORD, Arithmetic, arithmetic
from .microkernels.outer_product import MAX_WIDTH, Microkernels, multiply, tiles
from .microkernels.packing import pack, packer

__all__ = [
    "MAX_WIDTH",
    "WORD",
    "Arithmetic",
    "Microkernels",
    "arithmetic",
    "multiply",
    "pack",
    "packer",
    "tiles",
]
