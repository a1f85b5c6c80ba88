"""All that follows a kernel's own maths: scales, bias, post-ops, conversion, store. See docs/epilogue.md."""

from .grid import Grid, Operand
from .program import Epilogue, destination, epilogue, output_of, write
from .whole import pointwise

__all__ = [
    "Epilogue",
    "Grid",
    "Operand",
    "destination",
    "epilogue",
    "output_of",
    "pointwise",
    "write",
]
