"""Gather a subtile from an irregular layout into the frame, or scatter it, in runs of contiguous elements."""

from collections.abc import Callable

from ... import simd
from ...simd import LANES, Ptr, compiled, inline, load, store, switch, view
from ...simd.threads import atomic_merge
from .actions import Access
from .subtile import COUNTS, FULL, LOG_WIDTH, OUTER, STAGED, VECTORS, OpNode, Place

SHORTEST_RUN = 3  # shorter runs are faster element by element than with a masked move


@inline
def read_run(node: OpNode, at: int, staged: Ptr, count: int | None, access: Access) -> None:
    source = view(node.base, access.dtype) + at
    store(staged, load(source, lanes=1) if count is None else load(source, count), count)


@inline
def write_run(node: OpNode, at: int, staged: Ptr, count: int | None, access: Access) -> None:
    if access.dtype == "bit":
        active = 1 if count is None else count
        bits = simd.convert(load(staged, active), "s32") << simd.iota()
        merge_bits(node.base, at, active, simd.sum_lanes(simd.select(simd.first(active), bits, 0)))
    else:
        value = load(staged, lanes=1) if count is None else load(staged, count)
        store(view(node.base, access.dtype) + at, value, count, access.rounds_down)


@inline
def merge_bits(base: Ptr, at: int, count: int, bits: int) -> None:
    """Set `count` bits from bit `at` on. Another thread may be setting others of the same byte."""
    mask, bits = ((1 << count) - 1) << at % 8, bits << at % 8

    def merge_byte(byte: int, _: None) -> None:
        target, own, value = base + at // 8 + byte, mask >> 8 * byte & 0xFF, bits >> 8 * byte & 0xFF
        switch(own == 0xFF, [lambda: atomic_merge(target, own, value), lambda: target.__setitem__(0, value)])

    simd.repeat((at % 8 + count + 7) // 8, None, merge_byte)


@compiled
def each_run(node: OpNode, place: Place, *, move: Callable[..., None], access: Access) -> None:
    """Call `move` for each run of the subtile. A count of None means a single element."""
    frame, row, column = place
    header, counts = view(frame, "s64"), view(frame, "s32") + COUNTS
    outer, log_width, full = header[OUTER], header[LOG_WIDTH], header[FULL]
    for number in range(VECTORS):
        count = LANES if full else min(counts[number], LANES)
        if count <= 0:
            continue
        origin = node.outer[outer] + node.rows[row + (number >> log_width) * node.row_step]
        start = column + (number & (1 << log_width) - 1) * LANES
        columns, runs, staged = node.columns + start, node.runs + start, frame + (STAGED + number * LANES)
        if runs[0] >= count:
            move(node, origin + columns[0], staged, count, access)
        elif runs[runs[0]] < SHORTEST_RUN:
            for lane in range(count):
                move(node, origin + columns[lane], staged + lane, None, access)
        else:
            lane = 0
            while lane < count:
                run = min(runs[lane], count - lane)
                move(node, origin + columns[lane], staged + lane, run, access)
                lane += run
