"""What follows a kernel's accumulation: scales, bias, post-ops, conversion, store. See docs/epilogue.md."""

from .codegen.fused import Chain, Finisher
from .codegen.subtile import OpNode
from .elementwise import pointwise
from .grid import Grid, Operand
from .program import Epilogue, chain_of, destination, epilogue, output_of, write

__all__ = [
    "Chain",
    "Epilogue",
    "Finisher",
    "Grid",
    "OpNode",
    "Operand",
    "chain_of",
    "destination",
    "epilogue",
    "output_of",
    "pointwise",
    "write",
]
