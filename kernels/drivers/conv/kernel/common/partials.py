"""Gradients that several threads each sum a part of."""

from typing import NamedTuple

from opsweep.kernels.epilogue import Operand
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Routine,
    Team,
    buffer,
    call,
    compiled,
    inline,
    load,
    minimum,
    pointer,
    routine,
    share,
    store,
    view,
)

from .images import scratch


class Partials(NamedTuple):
    parts: Ptr  # in f32, one after the other
    part_count: int
    pitch: int
    result: Ptr
    size: int
    add_up: Routine


def partials(result: Operand | None, count: int) -> Partials:
    """With no result, they have no size."""
    result = result or scratch((0,), "f32", "a")
    size = result.array.size
    pitch = size + -size % LANES
    parts, target = pointer(buffer((count, pitch))), pointer(result.array, "u8")
    add_up = routine(_add_up, parts, 0, 0, target, 0, 0, dtype=result.dtype)
    return Partials(parts, count, pitch, target, size, add_up)


@inline
def collect(sums: Partials, team: Team) -> None:
    """This thread's share of the result, once all parts are complete."""
    start, stop = share(team, sums.pitch // LANES)
    call(
        sums.add_up,
        sums.parts,
        sums.part_count,
        sums.pitch,
        sums.result,
        start * LANES,
        minimum(stop * LANES, sums.size),
    )


@compiled
def _add_up(parts: Ptr, count: int, pitch: int, result: Ptr, start: int, stop: int, *, dtype: str) -> None:
    for at in range(start, stop, LANES):
        total = load(parts + at)
        for part in range(1, count):
            total += load(parts + (part * pitch + at))
        store(view(result, dtype) + at, total, stop - at)
