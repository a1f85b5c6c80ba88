"""Between tensors that hold a plane for each channel, and scratch that has the channels innermost."""

from typing import Any, NamedTuple

from opsweep.kernels import simd
from opsweep.kernels.simd import LANES, Ptr, compiled, inline, load, minimum, store, transpose, view, when

LOOKAHEAD = 64  # pixels; the processor does not follow so many streams by itself


class Planes(NamedTuple):
    stride: int  # between planes
    pitch: int  # between the pixels of the scratch


@inline
def _gather_square(planes: Planes, source: Ptr, scratch: Ptr, rows: Any, pixels: Any) -> None:
    starts = [source + minimum(row, rows - 1) * planes.stride for row in range(LANES)]
    for start in starts:
        simd.prefetch(start + LOOKAHEAD)
    for pixel, column in enumerate(transpose([load(start, pixels) for start in starts])):
        store(scratch + pixel * planes.pitch, column)


@inline
def _scatter_square(planes: Planes, target: Ptr, scratch: Ptr, rows: Any, pixels: Any, streams: bool) -> None:
    for row, values in enumerate(transpose([load(scratch + pixel * planes.pitch) for pixel in range(LANES)])):
        with when(row < rows):
            if streams:
                simd.stream(target + row * planes.stride, values)
            else:
                simd.prefetch(target + row * planes.stride + LOOKAHEAD)
                store(target + row * planes.stride, values, pixels)


@compiled
def move(
    planes: Planes,
    tensor: Ptr,
    scratch: Ptr,
    channels: int,
    pixels: int,
    *,
    dtype: str,
    gathers: bool,
    streams: bool,
) -> None:
    """The scratch must have room for whole vectors of pixels and of channels."""
    for channel in range(0, channels, LANES):
        for pixel in range(0, pixels, LANES):
            there = view(tensor, dtype) + (channel * planes.stride + pixel)
            here = view(scratch, "f32") + (pixel * planes.pitch + channel)
            if gathers:
                _gather_square(planes, there, here, channels - channel, pixels - pixel)
            else:
                _scatter_square(planes, there, here, channels - channel, pixels - pixel, streams)
