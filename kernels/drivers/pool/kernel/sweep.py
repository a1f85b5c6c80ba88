"""Pooling with the channels in the lanes of a vector, so that every window of every size is one loop.

Masks are slow, and hide a stream from the processor's prefetching. So a vector is no wider than the
channels if that can be helped, and a pixel's last one overlaps the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opsweep.kernels import simd
from opsweep.kernels.simd import (
    CACHE_LINE,
    Ptr,
    Vec,
    compiled,
    fma,
    inline,
    load,
    loop,
    maximum,
    select,
    splat,
    view,
)

from .windows import FIRST_PLACE, FIRST_TAP, ORIGIN, PIXELS, PLACE, RUN, TAPS, TARGET

TALLEST = 4  # pixels in a tile; more would leave too many over in each run
LOOKAHEAD = 8192  # bytes by which lines are fetched early
NO_MAXIMUM = -1  # the mark of a window in which nothing exceeds the lowest value


@dataclass(frozen=True)
class Tile:
    """The vectors that go through the taps at once."""

    lanes: int
    width: int  # vectors of each pixel
    height: int  # pixels
    repeats: bool  # a pixel takes several tiles
    masked: bool = False  # its one vector is wider than a pixel


def tile_for(channels: int, total: str, has_marks: bool) -> Tile:
    most = simd.LANES * 32 // int(total[1:])
    lanes = min(most, 1 << channels.bit_length() - 1)
    if lanes < channels < most and simd.ISA == "avx512":  # where one mask costs less than a second vector
        return Tile(2 * lanes, 1, TALLEST, repeats=False, masked=True)
    vectors = -(-channels // lanes)
    totals = 4 if has_marks and simd.REGISTERS < 32 else 8
    tiles = -(-vectors // totals)
    width = -(-vectors // tiles)
    return Tile(lanes, width, min(TALLEST, totals // width), repeats=tiles > 1)


@dataclass(frozen=True)
class Operation:
    """What a sweep is compiled for."""

    is_max: bool
    backward: bool
    source: str
    total: str  # the type to compute in
    target: str
    marks: str  # the type that holds each maximum's place in its window, if that is noted
    tile: Tile
    streams: bool  # stores go past the caches


class Sweep(NamedTuple):
    """The tables of `Windows`, with every distance in elements."""

    runs: Ptr
    places: Ptr
    offsets: Ptr
    numbers: Ptr
    weights: Ptr
    lowest: float
    # For a source that comes from memory, in bytes: how much each target pixel fetches, and how far ahead.
    appetite: int
    lead: int


class _Run(NamedTuple):
    """Read once, since any store might change a table for all that LLVM knows."""

    sweep: Sweep
    first_tap: Any
    taps: Any
    source: Ptr
    target: Ptr
    marks: Ptr
    count: Any  # of the live lanes, unless all are


def _pool(run: _Run, places: Sequence[tuple[Any, Any]], operation: Operation) -> None:
    """One vector for each place, which is an offset in the target and one in the source."""
    sweep, lanes = run.sweep, operation.tile.lanes
    finds_maxima = operation.is_max and not operation.backward

    def take(tap: Any, at: Any, total: Vec, mark: Vec) -> tuple[Vec, Vec]:
        x = load(run.source + at, run.count, lanes, operation.total)
        number = splat(sweep.numbers[tap], "s32", lanes)
        if operation.backward and operation.is_max:
            wins = simd.load_raw(run.marks + at, run.count, lanes) == simd.convert(number, run.marks.dtype)
            return select(wins, total + x, total), mark
        if operation.backward:
            return fma(x, sweep.weights[tap], total), mark
        if not operation.is_max:
            return total + x, mark
        return maximum(x, total), select(x > total, number, mark) if operation.marks else mark

    def take_all(turn: Any, states: tuple[tuple[Vec, Vec], ...]) -> tuple[tuple[Vec, Vec], ...]:
        offset = sweep.offsets[tap := run.first_tap + turn]
        pairs = zip(places, states, strict=True)
        return tuple(take(tap, origin + offset, *state) for (_, origin), state in pairs)

    start = simd.convert(splat(sweep.lowest if finds_maxima else 0, "f32", lanes), operation.total)
    nothing = start, splat(NO_MAXIMUM, "s32", lanes)
    states = simd.repeat(run.taps, (nothing,) * len(places), take_all)
    weight = sweep.weights[run.first_tap]
    for (at, _), (total, mark) in zip(places, states, strict=True):
        result = total if operation.is_max or operation.backward else simd.widen(total) * weight
        if operation.streams:
            simd.stream(run.target + at, result)
        else:
            simd.prefetch(run.target + at + LOOKAHEAD // run.target.itemsize)
            simd.store(run.target + at, result, run.count)
        if finds_maxima and operation.marks:
            simd.store(run.marks + at, simd.convert(mark, run.marks.dtype), run.count)


def _fetch_source(run: _Run, first: Any, pixels: int) -> None:
    appetite = run.sweep.appetite
    ahead = view(run.source, "u8") + (first * appetite + run.sweep.lead)
    lines = (pixels * appetite + CACHE_LINE - 1) // CACHE_LINE
    loop(lines, lambda line: simd.prefetch(ahead + line * CACHE_LINE, level=2))


def _pool_pixels(run: _Run, first: Any, pixels: int, channels: Any, operation: Operation) -> None:
    """All channels of some pixels, from the row `first` of the places."""
    _fetch_source(run, first, pixels)
    rows = [run.sweep.places + (first + i) * PLACE for i in range(pixels)]
    places, tile = [(row[TARGET], row[ORIGIN]) for row in rows], operation.tile
    span = tile.width * tile.lanes
    shifts = range(0, span, tile.lanes)

    def across(starts: Sequence[Any]) -> None:
        _pool(run, [(at + start, origin + start) for at, origin in places for start in starts], operation)

    def one_tile(number: Any) -> None:
        channel = simd.minimum(number * span, channels - span)
        across([channel + shift for shift in shifts])

    if tile.repeats:
        loop((channels + span - 1) // span, one_tile)
    else:
        across([*shifts[:-1], channels - tile.lanes] if tile.width > 1 else [0])


@inline
def _sweep_run(sweep: Sweep, row: Ptr, tensors: Sequence[Ptr], channels: Any, operation: Operation) -> None:
    source, target, marks = map(view, tensors, (operation.source, operation.target, operation.marks or "u8"))
    run = _Run(
        sweep, row[FIRST_TAP], row[TAPS], source, target, marks, channels if operation.tile.masked else None
    )
    first, pixels, height = row[FIRST_PLACE], row[PIXELS], operation.tile.height
    loop(pixels // height, lambda i: _pool_pixels(run, first + i * height, height, channels, operation))
    if height > 1:
        loop(pixels % height, lambda i: _pool_pixels(run, first + pixels - 1 - i, 1, channels, operation))


@compiled
def sweep_runs(
    sweep: Sweep, start: int, stop: int, tensors: tuple[Ptr, Ptr, Ptr], channels: int, *, operation: Operation
) -> None:
    """`tensors` are the source, the target and the marks, each at pixel 0."""
    for number in range(start, stop):
        _sweep_run(sweep, sweep.runs + number * RUN, tensors, channels, operation)
