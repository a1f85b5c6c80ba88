"""The unit of the epilogue's work: eight vectors, which stay in registers from its first step to its last.

A group of shape k is 2^k vectors wide and 8 / 2^k rows high. Its vectors are numbered row by row.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..simd import LANES, Ptr, Vec, inline, switch, view
from ..simd.links import follow

T = TypeVar("T")

WIDEST = 3
SIZE = 1 << WIDEST  # as many vectors as the calling conventions pass in registers

# A frame is one call's scratch, in 32-bit words. It starts with the number of live lanes in each vector.
WHOLE = SIZE  # nonzero if all lanes are live, and then the numbers are not set
STAGED = 2 * SIZE  # a group on its way from or to an irregular layout
KEPT = STAGED + SIZE * LANES  # a group that one step leaves for the next
FRAME = KEPT + SIZE * LANES

Values = Sequence[Vec]
Place = tuple[Ptr, int, int, int, int]  # the frame; the group's outer index, first row and column; its shape


class Step(NamedTuple):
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
    moves: Ptr  # for each shape, the offset that each bit of a vector's number stands for
    twin: int  # from the operand to a second one of the same layout
    # For any other:
    row_step: int
    rows: Ptr
    columns: Ptr
    runs: Ptr


@inline
def proceed(step: Step, place: Place, values: Values) -> None:
    follow(step.next_function, step.next_step, step, place, values)


def addresses(origin: Ptr, moves: Sequence[int]) -> list[Ptr]:
    pointers = [origin]
    for move in moves:
        pointers += [pointer + move for pointer in pointers]
    return pointers


def with_counts(frame: Ptr, use: Callable[[Sequence[Any]], T]) -> T:
    """`use` the number of live lanes in each vector. In a whole group, which is quicker, each is None."""
    counts = view(frame, "s32")
    return switch(
        counts[WHOLE] != 0, [lambda: use([counts[i] for i in range(SIZE)]), lambda: use([None] * SIZE)]
    )
