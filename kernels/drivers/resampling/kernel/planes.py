"""Resample a stack of planes, a batch of lines and a segment of their length at a time, on all threads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels import simd, tuning
from opsweep.kernels.epilogue import Chain, Epilogue, Grid, Operand, OpNode, write
from opsweep.kernels.epilogue.program import assemble
from opsweep.kernels.simd import LANES, Ptr, Routine, Team, buffer, call, compiled, pointer, routine, view
from opsweep.kernels.spec.dtypes import Array

from .lines import WINDOW_LINES, LineTaps, PixelVariant, blend, by_pixels, by_windows
from .split import L1_ELEMENTS, Planes, Split

MAX_BATCH = 32  # lines
MAX_STARTS = 2 * MAX_BATCH  # entries in a batch's table of source lines
CYCLES_PER_ELEMENT = 0.1875  # read or written: a rough cost, for choosing the number of threads
PREFETCH_DISTANCE = 8192  # bytes. Blending reads in bursts that are too short for the hardware prefetcher


class OutputStage(NamedTuple):
    """How results get their post-ops and type: from an epilogue call, or from a chain fused in registers."""

    lines: int  # in one outer index of its grid
    pixel_rows: bool  # the grid's rows are pixels; otherwise they are whole lines
    epilogue: Epilogue | None = None
    fusion: tuple[Chain, OpNode] | None = None


class ResamplingPlan(NamedTuple):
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
    tables: LineTaps
    resize: Routine
    scratch: Ptr  # for each thread, the blended lines and then the resized ones
    blended_pitch: int
    scratch_elements: int
    non_temporal: bool
    has_epilogue: bool
    pixel_rows: bool
    epilogue: Epilogue


@compiled
def _locate(plan: ResamplingPlan, done: int, lines: int, segment: int, blended: Ptr, starts: Ptr) -> None:
    """Fill `starts` with the offset of each line in a batch. Lines that need it are blended into scratch."""
    plane, line = done // plan.plane_lines, done % plan.plane_lines
    low, high = plan.segments[2 * segment], plan.segments[2 * segment + 1]
    for i in range(lines):
        if plan.blends:
            image = plan.src + plane * plan.plane_elements * plan.element_bytes
            call(plan.blend, plan.tables.down, line, image, low, high - low, blended + i * plan.blended_pitch)
            starts[i] = i * plan.blended_pitch - low
        elif plan.pairs:
            starts[2 * i], starts[2 * i + 1] = plane * plan.plane_elements, line
        else:
            starts[i] = plane * plan.plane_elements + plan.tables.down.offsets[line]
        line += 1
        if line == plan.plane_lines:
            plane, line = plane + 1, 0


@compiled
def _resample(plan: ResamplingPlan, team: Team) -> None:
    blended, starts = plan.scratch + team.thread * plan.scratch_elements, simd.stack(MAX_STARTS, "s64")
    resized, size = blended + plan.batch * plan.blended_pitch, plan.output_elements
    batches, outputs = -(-plan.lines // plan.batch), plan.tables.outputs
    start, end = simd.share(team, plan.outers * batches * plan.segment_count)
    segment, batch = start % plan.segment_count, start // plan.segment_count
    outer, line = batch // batches, batch % batches * plan.batch
    for _ in range(start, end):
        done, lines = outer * plan.lines + line, min(plan.batch, plan.lines - line)
        _locate(plan, done, lines, segment, blended, starts)
        first = segment * plan.segment_outputs
        stop = min(first + plan.segment_outputs, outputs)
        out, pitch = plan.dst + done * plan.line_bytes, plan.line_elements
        if plan.has_epilogue:
            out, pitch = view(resized - first * size, "u8"), plan.segment_outputs * size
        base = view(blended, "u8") if plan.blends else plan.src
        call(plan.resize, plan.tables, (base, starts, lines), (first, stop), (out, pitch, outer, line))
        if plan.has_epilogue:
            stride, row, column = pitch, line, first * size
            rows, columns = lines, min(stop * size, plan.line_elements) - column
            if plan.pixel_rows:  # a batch of several lines is never cut into segments
                stride, row, column = size, line * outputs + first, 0
                rows, columns = lines * (stop - first), size
            write(plan.epilogue, resized, stride, outer, row, column, rows, columns)
        segment += 1
        if segment == plan.segment_count:
            segment, line = 0, line + plan.batch
            if line >= plan.lines:
                outer, line = outer + 1, 0
    if plan.non_temporal:
        simd.fence()


def _segment_outputs(split: Split, inner: int, outputs: int, *, has_epilogue: bool) -> int:
    read = outputs * (split.across.inputs.shape[1] * inner + 8 * LANES)
    if split.pixels and split.blends and split.source_line > read:
        return 1  # the pixels that no output reads are not worth blending
    elements = split.longer_line * (1 if split.pixels else 2)
    segments = -(-elements // (L1_ELEMENTS if split.blends or has_epilogue else 4 * L1_ELEMENTS))
    return -(-outputs // segments)


def _resizer(
    src: Planes, split: Split, samples: tuple[Any, ...], non_temporal: bool, chain: Chain | None
) -> Routine:
    if split.pixels:
        dtype, taps = "f32" if split.blends else src.dtype, split.across.fixed
        variant = PixelVariant.of(dtype, taps, src.inner, pairs=split.pairs, non_temporal=non_temporal)
        return routine(by_pixels, *samples, variant=variant, chain=chain)
    copies = split.across.weights.shape[1] == 1 and bool(np.isin(split.across.weights, (0, 1)).all())
    return routine(by_windows, *samples, copies=copies, non_temporal=non_temporal)


def resample(
    src: Planes, dst: Array, split: Split, stage: OutputStage | None, threads: int
) -> Callable[[], None]:
    """Without an output stage, the results are stored in `dst` as f32, or copied as raw bytes."""
    lines, size = src.planes * len(split.down.inputs), src.inner if split.pixels else LANES
    large = src.array.nbytes + dst.nbytes > tuning.NON_TEMPORAL_BYTES
    whole_vectors = (src.inner if split.pixels else split.line) % LANES == 0
    non_temporal = large and whole_vectors and not stage and src.dtype != "bytes"
    stage = stage or OutputStage(lines, pixel_rows=False)
    epilogue = stage.epilogue or assemble([], Operand.plain(buffer(1), [0]), Grid((), (), (0,)), "f32")
    chain, head = stage.fusion or (None, epilogue.head)

    outputs, together = -(-split.line // size), 1 if split.pixels else WINDOW_LINES
    segment_outputs = _segment_outputs(split, src.inner, outputs, has_epilogue=bool(stage.epilogue))
    across_size = size if split.pixels else 1  # the taps count pixels, or else elements
    reach = split.across.reach(segment_outputs * size // across_size) * across_size
    fitting = together * max(L1_ELEMENTS // (together * split.longer_line), 1)
    batch = together if len(reach) > 1 else min(fitting, MAX_BATCH)
    # A window may end after its line, or start before it.
    blended_pitch = (int(np.diff(reach).max()) // LANES + 2) * LANES * split.blends
    scratch_elements = (batch * (blended_pitch + segment_outputs * size) // LANES + 2 * LANES) * LANES
    threads = tuning.threads_for((lines * split.line + src.array.size) * CYCLES_PER_ELEMENT, threads)
    scratch = pointer(buffer(LANES + threads * scratch_elements)[LANES:])

    source, segments, down = pointer(src.array, "u8"), pointer(reach), split.down.terms(split.source_line)
    tables = LineTaps(split.terms, down, src.inner if split.pixels else split.line, outputs, head)
    samples = tables, (source, segments, 0), (0, 0), (source, 0, 0, 0)  # arguments, for their types only
    blending = PixelVariant("f32", 1)  # never called
    if split.blends:
        blending = PixelVariant(src.dtype, split.down.fixed, prefetch=PREFETCH_DISTANCE * src.exceeds_l2)
    plan = ResamplingPlan(
        src=source,
        plane_elements=math.prod(src.sizes) * src.inner,
        element_bytes=src.array.nbytes // (src.planes * math.prod(src.sizes) * src.inner),
        dst=pointer(dst, "u8"),
        line_bytes=dst.nbytes // lines,
        line_elements=split.line,
        plane_lines=len(split.down.inputs),
        outers=lines // stage.lines,
        lines=stage.lines,
        batch=batch,
        segments=segments,
        segment_count=len(reach),
        segment_outputs=segment_outputs,
        output_elements=size,
        pairs=split.pairs,
        blends=split.blends,
        blend=routine(blend, down, 0, source, 0, 0, scratch, variant=blending),
        tables=tables,
        resize=_resizer(src, split, samples, non_temporal, chain),
        scratch=scratch,
        blended_pitch=blended_pitch,
        scratch_elements=scratch_elements,
        non_temporal=non_temporal,
        has_epilogue=bool(stage.epilogue),
        pixel_rows=stage.pixel_rows,
        epilogue=epilogue,
    )
    return simd.launch(_resample, plan, threads)
