"""Resample a stack of planes, a batch of lines and a segment of their length at a time, on all threads."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..dtypes import NUMPY, Array
from ..epilogue import Epilogue, Grid, Operand, write
from ..epilogue.program import assemble
from ..simd import (
    LANES,
    Ptr,
    Routine,
    Team,
    buffer,
    call,
    compiled,
    fence,
    launch,
    pointer,
    routine,
    share,
    stack,
    view,
)
from .lines import TOGETHER, PixelForm, blend, by_pixels, by_windows
from .taps import Taps, Terms

TILE = 2048  # elements of a batch, before and after resizing: both then stay in the first cache
MAX_BATCH = 32
PARALLEL_ELEMENTS = 8192  # for each thread, to be worth waking it
STREAMED_BYTES = 32 << 20


class Planes(NamedTuple):
    """A tensor as [plane][depth][height][width][inner]."""

    array: Array
    dtype: str
    planes: int
    sizes: tuple[int, ...]
    inner: int


class Ending(NamedTuple):
    """The epilogue, for results that cannot go straight to their place, and how lines lie in its grid."""

    epilogue: Epilogue
    lines: int  # in one outer index
    pixel_rows: bool  # its rows are pixels, and else whole lines


class Plan(NamedTuple):
    src: Ptr
    plane_elements: int
    element_bytes: int
    dst: Ptr
    line_elements: int
    lines: int  # of all planes
    plane_lines: int
    batch: int
    segments: Ptr  # for each, the first element of a source line that it reads and the one after the last
    segment_count: int
    # An output is a pixel or a vector.
    outputs: int
    segment_outputs: int
    output_elements: int
    by_pixels: bool
    down: Terms
    blends: bool  # else each output line draws on one source line, which is read where it lies
    blend: Routine
    across: Terms
    resize: Routine
    scratch: Ptr  # for each thread, the blended lines and then the resized ones
    blended_pitch: int
    scratch_elements: int
    direct: bool
    streams: bool
    ending: Ending


@compiled
def _finish(plan: Plan, tile: Ptr, pitch: int, done: int, lines: int, first: int, stop: int) -> None:
    ending, size = plan.ending, plan.output_elements
    outer, line = done // ending.lines, done % ending.lines
    while lines:
        count = min(lines, ending.lines - line)
        if ending.pixel_rows:  # several lines come only whole
            write(
                ending.epilogue,
                tile,
                size,
                outer,
                line * plan.outputs + first,
                0,
                count * (stop - first),
                size,
            )
        else:
            columns = min(stop * size, plan.line_elements) - first * size
            write(ending.epilogue, tile, pitch, outer, line, first * size, count, columns)
        tile, outer, line, lines = tile + count * pitch, outer + 1, 0, lines - count


@compiled
def _resample(plan: Plan, team: Team) -> None:
    blended = plan.scratch + (
        team.thread * plan.scratch_elements + LANES
    )  # a window may start before its line
    resized, sources = blended + plan.batch * plan.blended_pitch, stack(MAX_BATCH, "s64")
    start, end = share(team, -(-plan.lines // plan.batch) * plan.segment_count)
    for item in range(start, end):
        done, segment = item // plan.segment_count * plan.batch, item % plan.segment_count
        lines, plane, line = (
            min(plan.batch, plan.lines - done),
            done // plan.plane_lines,
            done % plan.plane_lines,
        )
        low, high = plan.segments[2 * segment], plan.segments[2 * segment + 1]
        for i in range(lines):
            if plan.blends:
                image = plan.src + plane * plan.plane_elements * plan.element_bytes
                call(plan.blend, plan.down, line, image, low, high - low, blended + i * plan.blended_pitch)
                sources[i] = i * plan.blended_pitch - low
            else:
                sources[i] = plane * plan.plane_elements + plan.down.offsets[line]
            line += 1
            if line == plan.plane_lines:
                plane, line = plane + 1, 0

        first = segment * plan.segment_outputs
        stop = min(first + plan.segment_outputs, plan.outputs)
        out, pitch = plan.dst + done * plan.line_elements, plan.line_elements
        if not plan.direct:
            out, pitch = resized - first * plan.output_elements, plan.segment_outputs * plan.output_elements
        base = blended if plan.blends else view(plan.src, "f32")
        width = plan.output_elements if plan.by_pixels else plan.line_elements
        call(plan.resize, plan.across, base, sources, lines, first, stop, out, pitch, width)
        if not plan.direct:
            _finish(plan, resized, pitch, done, lines, first, stop)
    if plan.streams:
        fence()


def _fixed_taps(taps: Taps) -> int:
    """The taps in each row, where that is 1 with no weight or 2; else 0."""
    return 1 if taps.copies else 2 * (taps.weights.shape[1] == 2 and bool(taps.weights.all()))


def _unused_ending() -> Ending:
    return Ending(assemble([], Operand.plain(buffer(1), [0]), Grid((), (), (0,)), "f32"), 1, False)


def resample(
    src: Planes, dst: Array, taps: Sequence[Taps], ending: Ending | None, threads: int
) -> Callable[[], None]:
    """Without an ending, the results go to `dst` as f32."""
    direct, pixels = ending is None, src.inner >= LANES or bool(ending and ending.pixel_rows)
    (depth, height, width), inner = taps, src.inner
    source_line, line = src.sizes[2] * inner, len(width.inputs) * inner
    down = depth.times(height, src.sizes[1]).paired()
    lines = src.planes * len(down.inputs)
    streams = (
        direct and src.array.nbytes + dst.nbytes > STREAMED_BYTES and not (inner if pixels else line) % LANES
    )
    resizer: Callable[..., None]
    if pixels:
        width = width.paired()
        across, size, together = width.terms(inner), inner, 1
        resizer, constants = by_pixels, {"taps": _fixed_taps(width), "form": PixelForm.of(inner)}
    else:
        width = width.times(Taps.identity(inner), inner)
        across, size, together = width.windows(source_line), LANES, TOGETHER
        resizer, constants = (
            by_windows,
            {"copies": bool(np.isin(width.weights, (0, 1)).all() and width.weights.shape[1] == 1)},
        )

    outputs, longer = -(-line // size), max(line, source_line)
    segment_outputs = -(-outputs // -(-longer * min(together, 2) // TILE))
    if pixels and source_line > (width.inputs.shape[1] * inner + 8 * LANES) * outputs:
        segment_outputs = 1  # the pixels that no output reads are not worth blending
    reach = width.reach(segment_outputs) * inner if pixels else width.reach(segment_outputs * LANES)
    batch = together if len(reach) > 1 else min(together * max(TILE // (together * longer), 1), MAX_BATCH)
    blended_pitch = (int(np.diff(reach).max()) // LANES + 2) * LANES  # a window may end after its line
    scratch_elements = (batch * (blended_pitch + segment_outputs * size) // LANES + 2 * LANES) * LANES
    threads = max(1, min(threads, (lines * line + src.array.size) // (2 * PARALLEL_ELEMENTS)))

    source, target, offsets = pointer(src.array, "u8"), pointer(dst, "f32"), pointer(reach)
    down_terms = down.terms(source_line)
    plan = Plan(
        src=source,
        plane_elements=math.prod(src.sizes) * inner,
        element_bytes=NUMPY[src.dtype].itemsize,
        dst=target,
        line_elements=line,
        lines=lines,
        plane_lines=len(down.inputs),
        batch=batch,
        segments=offsets,
        segment_count=len(reach),
        outputs=outputs,
        segment_outputs=segment_outputs,
        output_elements=size,
        by_pixels=pixels,
        down=down_terms,
        blends=not (down.copies and src.dtype == "f32" and (pixels or source_line >= LANES)),
        blend=routine(blend, down_terms, 0, source, 0, 0, target, dtype=src.dtype, taps=_fixed_taps(down)),
        across=across,
        resize=routine(resizer, across, target, offsets, 0, 0, 0, target, 0, 0, streams=streams, **constants),
        scratch=pointer(buffer((threads, scratch_elements))),
        blended_pitch=blended_pitch,
        scratch_elements=scratch_elements,
        direct=direct,
        streams=streams,
        ending=ending or _unused_ending(),
    )
    return launch(_resample, plan, threads)
