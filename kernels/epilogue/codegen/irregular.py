"""Move a group between the frame and a tensor whose layout is irregular, piece by piece."""

from collections.abc import Callable

from ...simd import (
    LANES,
    Ptr,
    compiled,
    convert,
    first,
    inline,
    iota,
    load,
    repeat,
    select,
    store,
    sum_lanes,
    switch,
    view,
)
from ...simd.threads import atomic_merge
from .actions import Access
from .subtile import COUNTS, OUTER, SHAPE, SIZE, STAGED, WHOLE, OpNode, Place

SHORTEST_RUN = 3  # fewer adjacent elements go faster one at a time than under a mask


@inline
def read_piece(step: OpNode, at: int, staged: Ptr, count: int | None, access: Access) -> None:
    source = view(step.base, access.dtype) + at
    store(staged, load(source, lanes=1) if count is None else load(source, count), count)


@inline
def write_piece(step: OpNode, at: int, staged: Ptr, count: int | None, access: Access) -> None:
    if access.dtype == "bit":
        live = 1 if count is None else count
        bits = sum_lanes(select(first(live), convert(load(staged, live), "s32") << iota(), 0))
        merge_bits(step.base, at, live, bits)
    else:
        value = load(staged, lanes=1) if count is None else load(staged, count)
        store(view(step.base, access.dtype) + at, value, count, access.down)


@inline
def merge_bits(base: Ptr, at: int, count: int, bits: int) -> None:
    """Set `count` bits from bit `at` on. Another thread may be setting others of the same byte."""
    mask, bits = ((1 << count) - 1) << at % 8, bits << at % 8

    def merge_byte(byte: int, _: None) -> None:
        target, own, value = base + at // 8 + byte, mask >> 8 * byte & 0xFF, bits >> 8 * byte & 0xFF
        switch(own == 0xFF, [lambda: atomic_merge(target, own, value), lambda: target.__setitem__(0, value)])

    repeat((at % 8 + count + 7) // 8, None, merge_byte)


@compiled
def each_piece(step: OpNode, place: Place, *, move: Callable[..., None], access: Access) -> None:
    frame, row, column = place
    facts, counts = view(frame, "s64"), view(frame, "s32") + COUNTS
    outer, shape, whole = facts[OUTER], facts[SHAPE], facts[WHOLE]
    for number in range(SIZE):
        count = LANES if whole else min(counts[number], LANES)
        if count <= 0:
            continue
        origin = step.outer[outer] + step.rows[row + (number >> shape) * step.row_step]
        start = column + (number & (1 << shape) - 1) * LANES
        columns, runs, staged = step.columns + start, step.runs + start, frame + (STAGED + number * LANES)
        if runs[0] >= count:
            move(step, origin + columns[0], staged, count, access)
        elif runs[runs[0]] < SHORTEST_RUN:
            for lane in range(count):
                move(step, origin + columns[lane], staged + lane, None, access)
        else:
            lane = 0
            while lane < count:
                run = min(runs[lane], count - lane)
                move(step, origin + columns[lane], staged + lane, run, access)
                lane += run
