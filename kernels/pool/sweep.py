"""Pooling with the channels in the lanes of a vector, so that every window of every size is one loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import simd
from ..simd import (
    LANES,
    Ptr,
    Vec,
    compiled,
    fma,
    inline,
    load,
    load_raw,
    maximum,
    repeat,
    select,
    splat,
    store,
    view,
)
from .windows import FIRST_TAP, ORIGIN, PIXELS, TAPS, TARGET

TOGETHER = 4  # vectors that go through the taps at once
RUN = TAPS + 1
NO_MAXIMUM = -1  # the mark of a window in which nothing exceeds the lowest value


@dataclass(frozen=True)
class Operation:
    """What a sweep is compiled for."""

    is_max: bool
    backward: bool
    source: str
    target: str
    marks: str  # the type that holds each maximum's place in its window, if that is noted
    short_sums: bool  # s16 holds the sum of a window
    streams: bool  # stores go past the caches

    @property
    def total(self) -> str:
        """The type to compute in. A maximum of integers needs no conversion."""
        if self.source[0] not in "su" or self.marks:
            return "f32"
        if self.is_max:
            return self.source if self.source == self.target else "f32"
        return "f32" if self.source == "s32" else "s16" if self.short_sums else "s32"

    @property
    def lanes(self) -> int:
        return LANES * 32 // int(self.total[1:])


class Sweep(NamedTuple):
    """The tables of `Windows`, with every distance in elements."""

    runs: Ptr
    target_step: int
    origin_step: int
    offsets: Ptr
    numbers: Ptr
    weights: Ptr
    lowest: float


@inline
def _pool(
    sweep: Sweep,
    run: Ptr,
    tensors: Sequence[Ptr],
    places: Sequence[tuple[Any, Any]],
    count: Any,
    operation: Operation,
) -> None:
    """One vector of the target for each place, which is a pixel of the run and a channel."""
    source, target = view(tensors[0], operation.source), view(tensors[1], operation.target)
    marks, lanes, first_tap = view(tensors[2], operation.marks or "u8"), operation.lanes, run[FIRST_TAP]
    origins = [run[ORIGIN] + pixel * sweep.origin_step + channel for pixel, channel in places]
    targets = [run[TARGET] + pixel * sweep.target_step + channel for pixel, channel in places]

    def take(tap: Any, at: Any, total: Vec, mark: Vec) -> tuple[Vec, Vec]:
        x, number = load(source + at, count, lanes, operation.total), splat(sweep.numbers[tap])
        if operation.backward and operation.is_max:
            wins = load_raw(marks + at, count) == simd.convert(number, marks.dtype)
            return select(wins, total + x, total), mark
        if operation.backward:
            return fma(x, sweep.weights[tap], total), mark
        if not operation.is_max:
            return total + x, mark
        return maximum(x, total), select(x > total, number, mark) if operation.marks else mark

    def take_all(turn: Any, states: tuple[tuple[Vec, Vec], ...]) -> tuple[tuple[Vec, Vec], ...]:
        offset = sweep.offsets[tap := first_tap + turn]
        return tuple(
            take(tap, origin + offset, *state) for origin, state in zip(origins, states, strict=True)
        )

    finds_maxima = operation.is_max and not operation.backward
    start = splat(sweep.lowest if finds_maxima else 0, "f32", lanes), splat(NO_MAXIMUM)
    states = repeat(run[TAPS], ((simd.convert(start[0], operation.total), start[1]),) * len(places), take_all)
    weight = sweep.weights[first_tap]
    for at, (total, mark) in zip(targets, states, strict=True):
        averages = not (operation.is_max or operation.backward)
        result = simd.widen(total) * weight if averages else total
        if operation.streams:
            simd.stream(target + at, result)
        else:
            store(target + at, result, count)
        if finds_maxima and operation.marks:
            store(marks + at, simd.convert(mark, marks.dtype), count)


@inline
def _across_channels(
    sweep: Sweep, run: Ptr, tensors: Any, pixel: int, channel: int, operation: Operation
) -> None:
    _pool(
        sweep,
        run,
        tensors,
        [(pixel, channel + i * operation.lanes) for i in range(TOGETHER)],
        None,
        operation,
    )


@inline
def _across_pixels(
    sweep: Sweep,
    run: Ptr,
    tensors: Any,
    pixel: int,
    pixels: int,
    channel: int,
    count: int,
    operation: Operation,
) -> None:
    _pool(sweep, run, tensors, [(pixel + i, channel) for i in range(pixels)], count, operation)


@compiled
def sweep_runs(
    sweep: Sweep, start: int, stop: int, tensors: tuple[Ptr, Ptr, Ptr], channels: int, *, operation: Operation
) -> None:
    """`tensors` are the source, the target and the marks, each at pixel 0."""
    lanes = operation.lanes
    wide = channels - channels % (TOGETHER * lanes)
    for number in range(start, stop):
        run = sweep.runs + number * RUN
        pixels = run[PIXELS]
        for pixel in range(pixels if wide else 0):
            for channel in range(0, wide, TOGETHER * lanes):
                _across_channels(sweep, run, tensors, pixel, channel, operation)
        for channel in range(wide, channels, lanes):
            for pixel in range(0, pixels - TOGETHER + 1, TOGETHER):
                _across_pixels(sweep, run, tensors, pixel, TOGETHER, channel, channels - channel, operation)
            for pixel in range(pixels & -TOGETHER, pixels):
                _across_pixels(sweep, run, tensors, pixel, 1, channel, channels - channel, operation)
