"""The unit of the epilogue's work: eight vectors, which stay in registers from its first step to its last.

A group of shape k is 2^k vectors wide and 8 / 2^k rows high. Its vectors are numbered row by row.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...simd import ISA, LANES, Ptr, Vec, inline, iota, select, switch, view
from ...simd.links import follow, linked

T = TypeVar("T")

WIDEST = 3
SIZE = 1 << WIDEST  # as many vectors as the calling conventions pass in registers

# A frame is one call's scratch, in 32-bit words. It starts with three s64, which say this of the group:
OUTER, SHAPE, WHOLE = range(3)  # its outer index, its shape, and whether all of its lanes are live
COUNTS = SIZE  # if they are not, how many are in each vector
STAGED = 2 * SIZE  # a group on its way from or to an irregular layout
KEPT = STAGED + SIZE * LANES  # a group that one step leaves for the next
FRAME = KEPT + SIZE * LANES

Values = Sequence[Vec]
# The frame, and the group's first row and column. With more in registers, a step would have to save some.
Place = tuple[Ptr, int, int]


class OpNode(NamedTuple):
    """One operation, and where its operand lies. Offsets and strides count elements."""

    next_function: int
    next_step: int
    alpha: float
    beta: float
    base: Ptr
    outer: Ptr  # an offset for each index
    # For a regular layout:
    row_stride: int
    column_stride: int
    pitch: int  # from one row of a tile to its next
    twin: int  # from the operand to a second one of the same layout
    # For any other:
    row_step: int
    rows: Ptr
    columns: Ptr
    runs: Ptr


@inline
def proceed(step: OpNode, place: Place, values: Values) -> None:
    follow(step.next_function, linked(step.next_step, step), place, values)


def addresses(origin: Ptr, across: Any, down: Any, shape: Any) -> list[Ptr]:
    """Of each vector, given the elements from one to the next in a row, and from row to row."""
    pointers = [origin]
    for bit in range(WIDEST):
        move: Any = select(shape > bit, across << bit, (down << bit) >> shape)
        pointers += [pointer + move for pointer in pointers]
    return pointers


def with_lanes(frame: Ptr, use: Callable[[Sequence[Any]], T]) -> T:
    """`use` the live lanes of each vector: None for all, masks where they are cheap, and else counts."""

    def in_part() -> T:
        counts = [view(frame, "s32")[COUNTS + number] for number in range(SIZE)]
        return use([iota() < count for count in counts] if ISA == "avx512" else counts)

    return switch(view(frame, "s64")[WHOLE] != 0, [in_part, lambda: use([None] * SIZE)])
