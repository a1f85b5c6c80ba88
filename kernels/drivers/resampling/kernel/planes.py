"""Resample a stack of planes, a batch of lines and a segment of their length at a time, on all threads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels.epilogue import Chain, Epilogue, Grid, Operand, OpNode, write
from opsweep.kernels.epilogue.program import assemble
from opsweep.kernels.simd import (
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
from opsweep.kernels.spec.dtypes import Array

from .lines import TOGETHER, Across, PixelForm, blend, by_pixels, by_windows
from .split import TILE, Planes, Split

MAX_BATCH = 32
STARTS = 2 * MAX_BATCH
PARALLEL_ELEMENTS = 8192  # for each thread, to be worth waking it
STREAMED_BYTES = 32 << 20
AHEAD = 4 * TILE  # bytes. Blending comes in bursts, too short for the processor to learn to fetch ahead


class Ending(NamedTuple):
    """For results that cannot go straight to their place. They take an epilogue, or a chain in registers."""

    lines: int  # in one outer index of its grid
    pixel_rows: bool  # the grid's rows are pixels, and else whole lines
    epilogue: Epilogue | None = None
    fusion: tuple[Chain, OpNode] | None = None


class Plan(NamedTuple):
    src: Ptr
    plane_elements: int
    element_bytes: int
    dst: Ptr
    line_bytes: int
    line_elements: int
    plane_lines: int
    outers: int
    lines: int  # in one outer index
    batch: int
    segments: Ptr  # for each, the first element of a source line that it reads and the one after the last
    segment_count: int
    segment_outputs: int
    output_elements: int  # of a pixel or a vector
    blends: bool
    pairs: bool
    blend: Routine
    across: Across
    resize: Routine
    scratch: Ptr  # for each thread, the blended lines and then the resized ones
    blended_pitch: int
    scratch_elements: int
    streams: bool
    finishes: bool
    pixel_rows: bool
    epilogue: Epilogue


@compiled
def _locate(plan: Plan, done: int, lines: int, segment: int, blended: Ptr, starts: Ptr) -> None:
    """Note where each line of a batch starts, and blend it if need be."""
    plane, line = done // plan.plane_lines, done % plan.plane_lines
    low, high = plan.segments[2 * segment], plan.segments[2 * segment + 1]
    for i in range(lines):
        if plan.blends:
            image = plan.src + plane * plan.plane_elements * plan.element_bytes
            call(plan.blend, plan.across.down, line, image, low, high - low, blended + i * plan.blended_pitch)
            starts[i] = i * plan.blended_pitch - low
        elif plan.pairs:
            starts[2 * i], starts[2 * i + 1] = plane * plan.plane_elements, line
        else:
            starts[i] = plane * plan.plane_elements + plan.across.down.offsets[line]
        line += 1
        if line == plan.plane_lines:
            plane, line = plane + 1, 0


@compiled
def _resample(plan: Plan, team: Team) -> None:
    blended, starts = plan.scratch + team.thread * plan.scratch_elements, stack(STARTS, "s64")
    resized, size = blended + plan.batch * plan.blended_pitch, plan.output_elements
    batches, outputs = -(-plan.lines // plan.batch), plan.across.outputs
    start, end = share(team, plan.outers * batches * plan.segment_count)
    segment, batch = start % plan.segment_count, start // plan.segment_count
    outer, line = batch // batches, batch % batches * plan.batch
    for _ in range(start, end):
        done, lines = outer * plan.lines + line, min(plan.batch, plan.lines - line)
        _locate(plan, done, lines, segment, blended, starts)
        first = segment * plan.segment_outputs
        stop = min(first + plan.segment_outputs, outputs)
        out, pitch = plan.dst + done * plan.line_bytes, plan.line_elements
        if plan.finishes:
            out, pitch = view(resized - first * size, "u8"), plan.segment_outputs * size
        base = view(blended, "u8") if plan.blends else plan.src
        call(plan.resize, plan.across, (base, starts, lines), first, stop, (out, pitch, outer, line))
        if plan.finishes:
            stride, row, column = pitch, line, first * size
            rows, columns = lines, min(stop * size, plan.line_elements) - column
            if plan.pixel_rows:  # several lines come only whole
                stride, row, column, rows, columns = (
                    size,
                    line * outputs + first,
                    0,
                    lines * (stop - first),
                    size,
                )
            write(plan.epilogue, resized, stride, outer, row, column, rows, columns)
        segment += 1
        if segment == plan.segment_count:
            segment, line = 0, line + plan.batch
            if line >= plan.lines:
                outer, line = outer + 1, 0
    if plan.streams:
        fence()


def _segment_outputs(split: Split, inner: int, outputs: int, *, finishes: bool) -> int:
    read = outputs * (split.across.inputs.shape[1] * inner + 8 * LANES)
    if split.pixels and split.blends and split.source_line > read:
        return 1  # the pixels that no output reads are not worth blending
    elements = split.longer_line * (1 if split.pixels else 2)
    segments = -(-elements // (TILE if split.blends or finishes else 4 * TILE))
    return -(-outputs // segments)


def _resizer(
    src: Planes, split: Split, samples: tuple[Any, ...], streams: bool, chain: Chain | None
) -> Routine:
    if split.pixels:
        dtype = "f32" if split.blends else src.dtype
        form = PixelForm.of(dtype, split.across.fixed, src.inner, pairs=split.pairs)
        return routine(by_pixels, *samples, form=form, streams=streams, chain=chain)
    copies = split.across.weights.shape[1] == 1 and bool(np.isin(split.across.weights, (0, 1)).all())
    return routine(by_windows, *samples, copies=copies, streams=streams)


def resample(
    src: Planes, dst: Array, split: Split, ending: Ending | None, threads: int
) -> Callable[[], None]:
    """Without an ending, the results go to `dst` as f32, or as the bytes that they are."""
    lines, size = src.planes * len(split.down.inputs), src.inner if split.pixels else LANES
    streams = not ending and src.array.nbytes + dst.nbytes > STREAMED_BYTES and src.dtype != "bytes"
    streams &= (src.inner if split.pixels else split.line) % LANES == 0
    ending = ending or Ending(lines, pixel_rows=False)
    epilogue = ending.epilogue or assemble([], Operand.plain(buffer(1), [0]), Grid((), (), (0,)), "f32")
    chain, head = ending.fusion or (None, epilogue.head)

    outputs, together = -(-split.line // size), 1 if split.pixels else TOGETHER
    segment_outputs = _segment_outputs(split, src.inner, outputs, finishes=bool(ending.epilogue))
    across_size = size if split.pixels else 1  # the taps count pixels, or else elements
    reach = split.across.reach(segment_outputs * size // across_size) * across_size
    fitting = together * max(TILE // (together * split.longer_line), 1)
    batch = together if len(reach) > 1 else min(fitting, MAX_BATCH)
    # A window may end after its line, or start before it.
    blended_pitch = (int(np.diff(reach).max()) // LANES + 2) * LANES * split.blends
    scratch_elements = (batch * (blended_pitch + segment_outputs * size) // LANES + 2 * LANES) * LANES
    threads = max(1, min(threads, (lines * split.line + src.array.size) // (2 * PARALLEL_ELEMENTS)))
    scratch = pointer(buffer(LANES + threads * scratch_elements)[LANES:])

    source, segments, down = pointer(src.array, "u8"), pointer(reach), split.down.terms(split.source_line)
    across = Across(split.terms, down, src.inner if split.pixels else split.line, outputs, head)
    resize = _resizer(src, split, (across, (source, segments, 0), 0, 0, (source, 0, 0, 0)), streams, chain)
    ahead = AHEAD * src.is_far
    blending = PixelForm(src.dtype, split.down.fixed, ahead=ahead) if split.blends else PixelForm("f32", 1)
    plan = Plan(
        src=source,
        plane_elements=math.prod(src.sizes) * src.inner,
        element_bytes=src.array.nbytes // (src.planes * math.prod(src.sizes) * src.inner),
        dst=pointer(dst, "u8"),
        line_bytes=dst.nbytes // lines,
        line_elements=split.line,
        plane_lines=len(split.down.inputs),
        outers=lines // ending.lines,
        lines=ending.lines,
        batch=batch,
        segments=segments,
        segment_count=len(reach),
        segment_outputs=segment_outputs,
        output_elements=size,
        pairs=split.pairs,
        blends=split.blends,
        blend=routine(blend, down, 0, source, 0, 0, scratch, form=blending),
        across=across,
        resize=resize,
        scratch=scratch,
        blended_pitch=blended_pitch,
        scratch_elements=scratch_elements,
        streams=streams,
        finishes=bool(ending.epilogue),
        pixel_rows=ending.pixel_rows,
        epilogue=epilogue,
    )
    return launch(_resample, plan, threads)
