"""All that follows a kernel's own maths: scales, bias, post-ops, conversion, store. See docs/epilogue.md."""

from .grid import Grid, Operand
from .program import Epilogue, destination, epilogue, output_of, write
from .whole import in_turn, pointwise

__all__ = [
    "Epilogue",
    "Grid",
    "Operand",
    "destination",
    "epilogue",
    "in_turn",
    "output_of",
    "pointwise",
    "write",
]
