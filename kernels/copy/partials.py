"""Sums to which several threads contribute. Each adds to a row of its own, and the rows are added up last."""

from operator import add
from typing import Any, NamedTuple

from .. import simd
from ..simd import CACHE_LINE, LANES, Ptr, Routine, Team, Vec, compiled, inline, load_raw, pointer, store
from ..spec.dtypes import Array, type_name

ROW_GAP = 1024  # elements: a page, or one core's hardware prefetcher would take lines from the next one's row


class PartialSums(NamedTuple):
    rows: Ptr
    row_count: int
    length: int
    pitch: int  # elements between rows
    result: Ptr  # untyped, so that its type makes no variant of the kernel
    size: int  # of the result
    add_rows: Routine


def partial_sums(result: Array, rows: int, dtype: str = "f32", *, per_lane: bool = False) -> PartialSums:
    """With `per_lane`, a row has a whole vector for each element of the result, whose lanes are added too."""
    length = result.size + LANES  # a vector may start at a row's last element
    length = (length + -length % (CACHE_LINE // 4)) * (LANES if per_lane else 1)
    pitch = length + ROW_GAP
    sums, target = pointer(simd.buffer((rows, pitch), dtype)), pointer(result, "u8")
    stored = type_name(result.dtype)
    add_rows = simd.routine(_add_rows, sums, 0, 0, target, 0, 0, stored=stored, per_lane=per_lane)
    return PartialSums(sums, rows, length, pitch, target, result.size, add_rows)


@inline
def own_row(sums: PartialSums, thread: int) -> Ptr:
    return sums.rows + thread * sums.pitch


@inline
def clear_row(sums: PartialSums, thread: int) -> None:
    row = own_row(sums, thread)
    simd.loop(sums.length // LANES, lambda vector: store(row + vector * LANES, simd.zeros(row.dtype)))


@inline
def collect(sums: PartialSums, team: Team) -> None:
    """Write this thread's share of the result. A barrier must come first, so that all rows are complete."""
    start, stop = simd.share(team, (sums.size + (LANES - 1)) // LANES)
    end = simd.minimum(stop * LANES, sums.size)
    simd.call(sums.add_rows, sums.rows, sums.row_count, sums.pitch, sums.result, start * LANES, end)


@compiled
def _add_rows(
    rows: Ptr, count: int, pitch: int, result: Ptr, start: int, stop: int, *, stored: str, per_lane: bool
) -> None:
    for at in range(start, stop, LANES):
        total = _load_sums(rows, at, per_lane)
        for row in range(1, count):
            total += _load_sums(rows + row * pitch, at, per_lane)
        store(simd.view(result, stored) + at, total, stop - at)


@inline
def _load_sums(row: Ptr, at: Any, per_lane: bool) -> Vec:
    if per_lane:
        return simd.fold_each([load_raw(row + (at + i) * LANES) for i in range(LANES)], add)
    return load_raw(row + at)
