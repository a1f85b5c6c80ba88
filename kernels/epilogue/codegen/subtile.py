"""The interpreter's unit of work, the subtile: eight vectors that stay in registers through a whole chain.

A subtile is 2^k vectors wide and 8 / 2^k rows high, where k is its `log_width`. Its vectors are numbered row
by row.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...simd import ISA, LANES, Ptr, iota, select, switch, view

T = TypeVar("T")

MAX_LOG_WIDTH = 3
VECTORS = 1 << MAX_LOG_WIDTH  # as many as the calling conventions pass in registers

# The frame is one call's scratch on the stack. It starts with three s64 that describe the current subtile:
OUTER, LOG_WIDTH, FULL = range(3)  # its outer index, its shape, and whether all of its lanes are active
# The rest of the frame, as offsets in 32-bit words:
COUNTS = VECTORS  # the number of active lanes in each vector, unless FULL
STAGED = 2 * VECTORS  # a subtile that was gathered from an irregular layout, or is to be scattered to one
KEPT = STAGED + VECTORS * LANES  # the subtile that `keep` saves for `select`
FRAME = KEPT + VECTORS * LANES

Corner = tuple[int, int, int]  # where a tile starts in the output: its outer index, row and column
# The frame, and the subtile's first row and column. More arguments would make the ops spill registers.
Place = tuple[Ptr, int, int]


class OpNode(NamedTuple):
    """One op in a chain's linked list, and where its operand lies. Offsets and strides count elements."""

    next_function: int
    next_node: int
    alpha: float
    beta: float
    base: Ptr
    outer: Ptr  # the offset of each outer index
    # For a regular layout:
    row_stride: int
    column_stride: int
    tile_row_stride: int  # row_stride * row_step
    addend_offset: int  # for `affine`: from its factors to its addends, which have the same layout
    # For an irregular one:
    row_step: int
    rows: Ptr  # the offset of each row
    columns: Ptr  # the offset of each column
    runs: Ptr  # for each column, how many from there on are contiguous


def addresses(origin: Ptr, vector_stride: Any, row_stride: Any, log_width: Any) -> list[Ptr]:
    """The address of each vector of a subtile. Each bit of a vector's number moves either across or down."""
    pointers = [origin]
    for bit in range(MAX_LOG_WIDTH):
        move: Any = select(log_width > bit, vector_stride << bit, (row_stride << bit) >> log_width)
        pointers += [pointer + move for pointer in pointers]
    return pointers


def with_lanes(frame: Ptr, use: Callable[[Sequence[Any]], T]) -> T:
    """Call `use` with each vector's active lanes: None for all, else a mask (on AVX-512) or a count."""

    def in_part() -> T:
        counts = [view(frame, "s32")[COUNTS + number] for number in range(VECTORS)]
        return use([iota() < count for count in counts] if ISA == "avx512" else counts)

    return switch(view(frame, "s64")[FULL] != 0, [in_part, lambda: use([None] * VECTORS)])
