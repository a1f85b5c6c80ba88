"""The gradient by weights and bias: for each tap, the transposed source times the gradient of the result.

Steps run along the pixels of a line. In bf16 a step takes two products, so two images are woven together.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .. import gemm
from ..dtypes import Array
from ..epilogue import Operand
from ..gemm import WORD
from ..simd import (
    LANES,
    Ptr,
    Team,
    barrier,
    buffer,
    compiled,
    launch,
    load,
    pointer,
    share,
    store,
    view,
    zeros,
)
from ..spatial import Spatial
from ..tags import LETTERS
from . import narrow
from .schedule import reads_of
from .staging import Images, Steps, in_place, scratch, staged

CHUNK = 192  # pixels between two visits to the sums
FEW_CHANNELS = 12  # up to here one tap has too few rows for a tile, so the taps of a line go together
FEW_CHUNK = 512  # for those, whose blocks are smaller
ONES = {"f32": 0x3F800000, "bf16": 0x3F803F80}  # as a word
SOURCE, GRADIENT, DEPTH, HEIGHT, COLUMN, PIXELS, LINE = range(7)  # the fields of a line, and their number
FIRST, COLUMNS, CHANNELS, PANEL = range(4)  # of a panel; CHANNELS is its group's offset in the source
# A block is rows that have the same taps. Each axis has the start and stop of the outputs that have those.
ROW, ROWS, D_START, D_STOP, H_START, H_STOP, W_START, W_STOP, BLOCK = range(9)


class Sums(NamedTuple):
    """The first part of the team adds to the result, and each other part to a copy of its own."""

    result: Ptr
    copies: Ptr
    size: int
    cleared: bool  # else each row is in one block, whose first chunk starts from zero


class Plan(NamedTuple):
    tiles: gemm.Tiles
    bias_tiles: gemm.Tiles
    source: Ptr
    source_step: int
    gradient: Ptr
    gradient_step: int
    ahead: int  # from a pixel of the source to the one that narrow tiles prefetch
    lines: Ptr
    line_count: int
    chunk_lines: int
    row_offsets: Ptr
    blocks: Ptr
    block_count: int
    panels: Ptr
    panel_count: int
    columns: int
    parts: int  # of the team, which share out the lines; the threads of one share out the panels
    weights: Sums
    bias: Sums
    ones: Ptr
    tap_pairs: Ptr


@compiled
def correlate(plan: Plan, team: Team) -> None:
    part, peers = team.thread % plan.parts, team.threads // plan.parts
    peer, pairs = team.thread // plan.parts, plan.tap_pairs + team.thread * (2 * plan.chunk_lines + LANES)
    weights, bias = _own(plan.weights, part), _own(plan.bias, part)
    start, stop = part * plan.line_count // plan.parts, (part + 1) * plan.line_count // plan.parts
    first, last = peer * plan.panel_count // peers, (peer + 1) * plan.panel_count // peers
    for number in range(first, last):
        _clear(plan.weights, weights, plan.columns, plan.panels + PANEL * number)
        _clear(plan.bias, bias, plan.columns, plan.panels + PANEL * number)
    line = start
    while line < stop:
        lines, count, fresh = plan.lines + line * LINE, 1, line == start and not plan.weights.cleared
        while count < min(plan.chunk_lines, stop - line) and lines[count * LINE + COLUMN] == lines[COLUMN]:
            count += 1
        for number in range(first, last):
            panel = plan.panels + PANEL * number
            if plan.bias.size:
                _add_bias(plan, lines, count, panel, pairs, bias)
            for block in range(plan.block_count):
                _add_block(plan, plan.blocks + BLOCK * block, lines, count, panel, pairs, weights, fresh)
        line += count
    if plan.parts > 1:
        barrier(team)
        _gather(plan.weights, plan.parts, team)
        _gather(plan.bias, plan.parts, team)


@compiled
def _own(sums: Sums, part: int) -> Ptr:
    return sums.copies + (part - 1) * sums.size if part else sums.result


@compiled
def _clear(sums: Sums, own: Ptr, pitch: int, panel: Ptr) -> None:
    for row in range(0, sums.size * sums.cleared, pitch):
        for column in range(0, panel[COLUMNS], LANES):
            store(own + (row + panel[FIRST] + column), zeros(), panel[COLUMNS] - column)


@compiled
def _add_bias(plan: Plan, lines: Ptr, count: int, panel: Ptr, pairs: Ptr, bias: Ptr) -> None:
    """A row of ones times the gradient."""
    for line in range(count):
        pairs[2 * line], pairs[2 * line + 1] = 0, lines[line * LINE + GRADIENT]
    ones, sums = (plan.ones, plan.tiles.one_tap, 0), (bias + panel[FIRST], 0)
    gradient = plan.gradient + panel[FIRST] * WORD, plan.gradient_step, 0
    gemm.multiply(
        plan.bias_tiles, 1, panel[COLUMNS], ones, gradient, (pairs, count, lines[PIXELS]), sums, sums
    )


@compiled
def _add_block(
    plan: Plan, block: Ptr, lines: Ptr, count: int, panel: Ptr, pairs: Ptr, weights: Ptr, fresh: bool
) -> None:
    listed = 0
    for number in range(count):
        line = lines + number * LINE
        if block[D_START] <= line[DEPTH] < block[D_STOP] and block[H_START] <= line[HEIGHT] < block[H_STOP]:
            pairs[2 * listed], pairs[2 * listed + 1] = line[SOURCE], line[GRADIENT]
            listed += 1
    first = max(block[W_START] - lines[COLUMN], 0)
    steps = min(block[W_STOP] - lines[COLUMN], lines[PIXELS]) - first
    sums, pitch = weights + (block[ROW] * plan.columns + panel[FIRST]), plan.columns * WORD
    if fresh or (listed and steps > 0):
        gemm.multiply(
            plan.tiles,
            block[ROWS],
            panel[COLUMNS],
            (
                plan.source + (panel[CHANNELS] + first * plan.source_step),
                plan.row_offsets + block[ROW],
                plan.source_step,
            ),
            (
                plan.gradient + (panel[FIRST] * WORD + first * plan.gradient_step),
                plan.gradient_step,
                plan.ahead,
            ),
            (pairs, listed, steps),
            (sums, pitch),
            (view(plan.tiles.zeros, "f32") if fresh else sums, 0 if fresh else pitch),
        )


@compiled
def _gather(sums: Sums, parts: int, team: Team) -> None:
    start, stop = share(team, -(-sums.size // LANES))
    for at in range(start * LANES, stop * LANES, LANES):
        total = load(sums.result + at, sums.size - at)
        for part in range(parts - 1):
            total += load(sums.copies + (part * sums.size + at), sums.size - at)
        store(sums.result + at, total, sums.size - at)


def sums_tag(shape: Spatial) -> str:
    """The layout that the sums have: taps, input channels, groups, output channels."""
    grouped = bool(shape.g)
    letters = LETTERS[: shape.rank + grouped]
    return letters[2 + grouped :] + letters[1 + grouped] + letters[: 1 + grouped]


def _lines(shape: Spatial, images: int, source: Images, gradient: Images, longest: int) -> Array:
    """Long lines are cut into pieces, and pieces that start at one column follow one another."""
    depth, height, width = shape.dhw
    pieces = -(-width.output // longest)
    edges = np.arange(pieces + 1) * width.output // pieces
    piece, image, d, h = np.indices((pieces, images, depth.output, height.output)).reshape(4, -1)
    place = np.stack([d, h, edges[piece]], 1)
    reads = place * [axis.stride for axis in shape.dhw] - [axis.pad for axis in shape.dhw]
    offsets = image * source.image + reads @ source.dhw, image * gradient.image + place @ gradient.dhw
    return np.column_stack([*offsets, place, np.diff(edges)[piece]])


def _blocks(shape: Spatial, channels: int, together: bool) -> Array:
    depth, height, width = shape.dhw
    if together:  # the outputs of a line, in runs that have the same taps
        runs = ((taps, list(outputs)) for taps, outputs in itertools.groupby(range(width.output), width.taps))
        across = [(taps, range(outputs[0], outputs[-1] + 1)) for taps, outputs in runs]
    else:
        across = [(range(tap, tap + 1), width.outputs(tap)) for tap in range(width.kernel)]
    blocks = []
    for line, (d, h) in enumerate(itertools.product(range(depth.kernel), range(height.kernel))):
        for taps, outputs in across:
            spans = depth.outputs(d), height.outputs(h), outputs
            rows = (line * width.kernel + taps.start) * channels, len(taps) * channels
            blocks.append([*rows, *(end for span in spans for end in (span.start, span.stop))])
    return np.array(blocks)


def _sums(target: Operand | None, tag: str, parts: int, cleared: bool) -> tuple[Sums, Operand | None]:
    """Also gives the buffer that stands in for a target of another layout or type."""
    if target is None:
        return Sums(pointer(buffer(0)), pointer(buffer(0)), 0, cleared), None
    own, size = scratch(target.layout.dims, "f32", tag), math.prod(target.layout.dims)
    serves = target.dtype == "f32" and target.layout.axes == own.layout.axes
    result = pointer((target if serves else own).array)
    return Sums(result, pointer(buffer((parts - 1) * size)), size, cleared), None if serves else own


def add_gradients(
    steps: Steps, shape: Spatial, src: Operand, diff_dst: Operand, diff_wei: Operand, diff_bia: Operand | None
) -> None:
    groups = shape.g or 1
    depth, columns, taps = shape.ic // groups, shape.oc // groups, math.prod(shape.each("kernel"))
    side_by_side = groups > 1 and narrow.fits(depth, columns)
    pairs_pay = shape.mb > 1 and not side_by_side
    arithmetic = gemm.arithmetic(src.dtype, diff_dst.dtype if pairs_pay else "f32")
    woven, dtype = arithmetic.group, arithmetic.b
    source = None if woven > 1 else in_place(src, dtype, side_by_side)
    source = source or staged(steps, src, dtype, woven=woven)
    gradient = None if woven > 1 else in_place(diff_dst, dtype, True)
    gradient = gradient or staged(steps, diff_dst, dtype, woven=woven)

    if side_by_side:
        tiles = narrow.gradient_tiles(narrow.Groups(arithmetic, "s32", depth, columns), shape.oc)
        bias_tiles = narrow.gradient_tiles(narrow.Groups(arithmetic, "s32", 1, 1), tiles.width)
        firsts = np.arange(0, shape.oc, tiles.width)
        widths = np.minimum(shape.oc - firsts, tiles.width)
    else:
        tiles = bias_tiles = gemm.tiles(arithmetic, columns)
        firsts = np.add.outer(np.arange(groups) * columns, np.arange(0, columns, tiles.width)).ravel()
        widths = np.minimum(columns - firsts % columns, tiles.width)
    panels = np.column_stack([firsts, widths, firsts // columns * depth * source.channel])

    few = depth <= FEW_CHANNELS
    chunk = FEW_CHUNK if few and not side_by_side else CHUNK
    images = -(-shape.mb // woven)
    pixels = images * math.prod(shape.each("output"))
    threads = steps.team(pixels * taps * depth * (-(-widths // LANES)).sum() / 2)
    lines = _lines(shape, images, source, gradient, chunk)
    # Threads that share out lines each need all the sums, and those that share out panels all the source.
    sums_are_larger = taps * shape.oc * 4 > pixels * groups
    parts = min(threads // math.gcd(threads, len(panels)) if sums_are_larger else threads, len(lines))
    threads -= threads % parts
    chunk_lines = max(chunk // int(lines[:, PIXELS].max()), 1)
    reads = reads_of(shape.dhw, source.dhw, backward=False)
    blocks = _blocks(shape, depth, few)
    weights, own_weights = _sums(diff_wei, sums_tag(shape), parts, few)
    bias, own_bias = _sums(diff_bia, "a", parts, True)
    plan = Plan(
        tiles=tiles,
        bias_tiles=bias_tiles,
        source=pointer(source.array, "u8"),
        source_step=source.dhw[-1] * shape.dhw[-1].stride,
        gradient=pointer(gradient.array, "u8"),
        gradient_step=gradient.dhw[-1],
        ahead=2 * source.dhw[1] * side_by_side,
        lines=pointer(lines),
        line_count=len(lines),
        chunk_lines=chunk_lines,
        row_offsets=pointer(np.add.outer(reads.shifts, np.arange(depth) * source.channel)),
        blocks=pointer(blocks),
        block_count=len(blocks),
        panels=pointer(panels),
        panel_count=len(panels),
        columns=shape.oc,
        parts=parts,
        weights=weights,
        bias=bias,
        ones=pointer(np.full(tiles.width, ONES[dtype], np.int32), "u8"),
        tap_pairs=pointer(buffer((threads, 2 * chunk_lines + LANES), "s64")),
    )
    steps.calls.append(launch(correlate, plan, threads))
    for own, target in ((own_weights, diff_wei), (own_bias, diff_bia)):
        if own and target:
            steps.copy(own, target)
