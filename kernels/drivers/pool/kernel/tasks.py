"""The kernel for windows of any shape. A task is a slab of channels and a band of pixels."""

from typing import Any, NamedTuple

from opsweep.kernels.epilogue import Epilogue, write
from opsweep.kernels.simd import Ptr, Routine, Team, call, compiled, fence, share

from .planes import Planes
from .sweep import Sweep

FLOAT = 4  # bytes


class Side(NamedTuple):
    """The source or the target."""

    base: Ptr
    itemsize: int
    slabs: Ptr  # the offset of each, in bytes
    bands: Ptr  # the first pixel of each, and the one after its last
    planes: Planes
    transpose: Routine | int  # if the tensor is planar


class Plan(NamedTuple):
    source: Side
    target: Side
    marks: Ptr
    # For each slab:
    mark_offsets: Ptr
    images: Ptr
    first_channels: Ptr
    channels: Ptr
    tasks: int
    bands: int
    band_runs: Ptr
    pitch: int  # between pixels that have their channels innermost
    sweep: Sweep
    sweep_runs: Routine
    epilogue: Epilogue | int
    scratch: Ptr  # three parts for each thread
    part_size: int


@compiled
def pool(plan: Any, team: Team, *, planar: bool, direct: bool, in_target: bool) -> None:
    gathered = plan.scratch + 3 * team.thread * plan.part_size
    pooled, tile = gathered + plan.part_size, gathered + 2 * plan.part_size
    source, target, pixel_size = plan.source, plan.target, plan.pitch * FLOAT
    start, stop = share(team, plan.tasks)
    for task in range(start, stop):
        slab, band = task // plan.bands, 2 * (task % plan.bands)
        channels, first = plan.channels[slab], target.bands[band]
        pixels = target.bands[band + 1] - first
        read, written = source.base + source.slabs[slab], target.base + target.slabs[slab]
        if planar:
            low, high = source.bands[band], source.bands[band + 1]
            call(
                source.transpose, source.planes, read + low * source.itemsize, gathered, channels, high - low
            )
            read = gathered - low * pixel_size
        into = written if in_target else pooled - first * pixel_size
        tensors = read, into, plan.marks + plan.mark_offsets[slab]
        call(plan.sweep_runs, plan.sweep, plan.band_runs[band], plan.band_runs[band + 1], tensors, plan.pitch)
        if planar:
            into = written + first * target.itemsize if direct else tile
            call(target.transpose, target.planes, into, pooled, channels, pixels)
        if not direct:
            image, channel = plan.images[slab], plan.first_channels[slab]
            if planar:
                write(plan.epilogue, tile, target.planes.stride, image, channel, first, channels, pixels)
            else:
                write(
                    plan.epilogue,
                    into + first * pixel_size,
                    plan.pitch,
                    image,
                    first,
                    channel,
                    pixels,
                    channels,
                )
    fence()
