"""Transposes between a planar tensor (a plane for each channel) and scratch with the channels innermost."""

from typing import Any, NamedTuple

from opsweep.kernels import simd
from opsweep.kernels.simd import LANES, Ptr, compiled, inline, load, minimum, store, transpose, view, when

PREFETCH_DISTANCE = 64  # pixels; the hardware prefetcher cannot track one stream for each lane


class PlaneStrides(NamedTuple):
    stride: int  # between planes
    pitch: int  # between the pixels of the scratch


@inline
def _gather_tile(planes: PlaneStrides, source: Ptr, scratch: Ptr, rows: Any, pixels: Any) -> None:
    starts = [source + minimum(row, rows - 1) * planes.stride for row in range(LANES)]
    for start in starts:
        simd.prefetch(start + PREFETCH_DISTANCE)
    for pixel, column in enumerate(transpose([load(start, pixels) for start in starts])):
        store(scratch + pixel * planes.pitch, column)


@inline
def _scatter_tile(
    planes: PlaneStrides, target: Ptr, scratch: Ptr, rows: Any, pixels: Any, non_temporal: bool
) -> None:
    for row, values in enumerate(transpose([load(scratch + pixel * planes.pitch) for pixel in range(LANES)])):
        with when(row < rows):
            if non_temporal:
                simd.stream(target + row * planes.stride, values)
            else:
                simd.prefetch(target + row * planes.stride + PREFETCH_DISTANCE)
                store(target + row * planes.stride, values, pixels)


@compiled
def transpose_planes(
    planes: PlaneStrides,
    tensor: Ptr,
    scratch: Ptr,
    channels: int,
    pixels: int,
    *,
    dtype: str,
    gathers: bool,
    non_temporal: bool,
) -> None:
    """The scratch must have room for whole vectors of pixels and of channels."""
    for channel in range(0, channels, LANES):
        for pixel in range(0, pixels, LANES):
            planar = view(tensor, dtype) + (channel * planes.stride + pixel)
            packed = view(scratch, "f32") + (pixel * planes.pitch + channel)
            if gathers:
                _gather_tile(planes, planar, packed, channels - channel, pixels - pixel)
            else:
                _scatter_tile(planes, planar, packed, channels - channel, pixels - pixel, non_temporal)
