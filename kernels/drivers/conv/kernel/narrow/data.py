"""Narrow groups forward, and their gradient by data.

A tile finishes its results in registers. Where the chain is not worth compiling, or the output's layout is
irregular, it leaves them for the epilogue.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels.epilogue import Chain, Finisher, Grid, Operand, OpNode, write
from opsweep.kernels.epilogue.program import FUSED_ELEMENTS, fused
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Routine,
    Team,
    Vec,
    buffer,
    call,
    compiled,
    inline,
    launch,
    load_raw,
    loop,
    minimum,
    pointer,
    prefetch,
    repeat,
    routine,
    share,
    switch,
    view,
    when,
    widen,
)
from opsweep.kernels.spec.dtypes import Array

from ..common.images import Steps, in_place, in_runs
from ..common.passes import STEPS_TO_STORE, Pass, Target
from ..common.schedule import reads_of
from ..common.weights import compensation, pack_as, packing_letters
from .groups import Groups, groups_of, panel_edges
from .tiling import (
    HEIGHT,
    Piece,
    Slide,
    Sums,
    Tile,
    Tiling,
    piece_of,
    prefetch_source,
    slide_of,
    through_piece,
    tile_of,
    tiling_of,
)

CHUNK_VECTORS = 192  # of results, which stay in the first cache
BAND_VECTORS = 4096  # of the source, which stay in the second
FIRST_TILE, TILES, FIRST_PIXEL, PIXELS, CHUNK = range(5)  # the fields of a chunk, and their number
COLUMN, COLUMNS, IN_SOURCE, PANEL = range(4)  # those of a panel

Place = tuple[int, int, int]  # in the epilogue's grid


class Inputs(NamedTuple):
    tiling: Tiling
    weights: Ptr
    column_size: int  # words of the weights
    starts: Ptr  # what sums start from: the bias, or each class's compensation
    starts_pitch: int
    classes: Ptr  # of each pixel of an image
    head: OpNode


class Plan(NamedTuple):
    run_tiles: Routine
    inputs: Inputs
    source: Ptr
    image_pitch: int
    first_image: int
    images: int
    panels: Ptr
    panel_count: int
    chunks: Ptr
    chunk_count: int
    epilogue: Any  # an `Epilogue`, unless tiles finish their results
    sums: Ptr
    sums_pitch: int
    sums_size: int


@compiled
def convolve(plan: Plan, team: Team, *, finishes: bool) -> None:
    """Threads share out the chunks of all panels of all images."""
    start, stop = share(team, plan.images * plan.panel_count * plan.chunk_count)
    for unit in range(start, stop):
        plane, chunk = unit // plan.chunk_count, plan.chunks + CHUNK * (unit % plan.chunk_count)
        image = plan.first_image + plane // plan.panel_count
        panel = plan.panels + PANEL * (plane % plan.panel_count)
        source = plan.source + (image * plan.image_pitch + panel[IN_SOURCE])
        if finishes:
            call(plan.run_tiles, plan.inputs, chunk, panel, source, (image, 0, panel[COLUMN]))
        else:
            call(plan.run_tiles, plan.inputs, chunk, panel, source, (team.thread, -chunk[FIRST_PIXEL], 0))
            sums, row = plan.sums + team.thread * plan.sums_size, chunk[FIRST_PIXEL]
            write(
                plan.epilogue, sums, plan.sums_pitch, image, row, panel[COLUMN], chunk[PIXELS], panel[COLUMNS]
            )


@dataclass(frozen=True)
class _Kind:
    """Of tiles: all that makes a variant."""

    groups: Groups
    slide: Slide
    chain: Chain
    one_vector: bool  # in a panel, so that nothing is set up for a loop over them


@compiled
def _run_tiles(inputs: Inputs, chunk: Ptr, panel: Ptr, source: Ptr, place: Place, *, kind: _Kind) -> None:
    _tiles(kind, inputs, chunk, panel, source, place)


@inline
def _tiles(kind: _Kind, inputs: Inputs, chunk: Ptr, panel: Ptr, sources: Ptr, place: Place) -> None:
    groups = kind.groups
    slide = kind.slide
    tiling = inputs.tiling
    finish = Finisher(inputs.head, kind.chain, place)
    first_tile, first_column, columns = chunk[FIRST_TILE], panel[COLUMN], panel[COLUMNS]

    def run_tile(number: Any) -> None:
        tile = tile_of(tiling, first_tile + number)
        loop(1 if kind.one_vector else (columns + (LANES - 1)) // LANES, partial(run_vector, tile))

    def run_vector(tile: Tile, vector: Any) -> None:
        source = sources + (tile.source + vector * groups.vector_bytes)
        column = first_column + vector * LANES
        weights = inputs.weights + column * inputs.column_size
        sums = repeat(
            tile.pieces,
            _starts(groups, inputs, tile, column),
            lambda i, sums: _add_piece(
                groups, slide, tiling, piece_of(tiling, tile, i), source, weights, sums
            ),
        )
        places = [(tile.pixel + row * tiling.row_step, vector * LANES) for row in range(HEIGHT)]
        with when(tiling.prefetching.lines):
            for coming in finish.moved(tiling.prefetching.pixels, 0).output.pointers(places):
                prefetch(coming, 2)
            prefetch_source(slide, tiling, source)
        for row, total in enumerate(sums):
            with when(row < tile.rows):
                finish([widen(total)], [places[row]], columns - vector * LANES)

    loop(chunk[TILES], run_tile)


def _starts(groups: Groups, inputs: Inputs, tile: Tile, column: Any) -> Sums:
    starts = view(inputs.starts, groups.arithmetic.accumulator) + column
    if groups.arithmetic.accumulator == "f32":
        return (load_raw(starts),) * HEIGHT

    def by_class() -> Sums:
        pixels = (tile.pixel + minimum(row, tile.rows - 1) for row in range(HEIGHT))
        return tuple(load_raw(starts + inputs.classes[pixel] * inputs.starts_pitch) for pixel in pixels)

    return switch(inputs.starts_pitch != 0, [lambda: (load_raw(starts),) * HEIGHT, by_class])


def _add_piece(
    groups: Groups, slide: Slide, tiling: Tiling, piece: Piece, source: Ptr, weights: Ptr, sums: Sums
) -> Sums:
    taps = (weights + (piece.tap + tap * tiling.tap_step) * groups.words * LANES for tap in range(slide.taps))
    factors = [[load_raw(tap + word * LANES) for word in range(groups.words)] for tap in taps]

    def use(totals: list[Vec], row: int, tap: int, words: Sequence[Vec]) -> None:
        for word, factor in zip(words, factors[tap], strict=True):
            totals[row] = groups.arithmetic.accumulate(totals[row], word, factor)

    return through_piece(groups, slide, tiling, piece, source, sums, use)


def _chunks(work: Pass, tiles: Array, row_step: int, dims: Sequence[int], vectors: int) -> Array:
    """Runs of tiles (given as first pixels) that cover runs of pixels. Each starts with phase 0."""
    allowed = np.flatnonzero(tiles % dims[-1] % row_step == 0)
    firsts = allowed[:: max(CHUNK_VECTORS // (vectors * HEIGHT * row_step), 1)]
    starts, pixels = tiles[firsts], math.prod(dims[2:])
    chunks = np.column_stack(
        [firsts, np.diff(firsts, append=len(tiles)), starts, np.diff(starts, append=pixels)]
    )
    depth, height, width = work.shape.dhw
    if depth.kernel == 1:
        return chunks
    # Several planes read each line, so a band of lines goes through all of them while it is in the cache.
    band = BAND_VECTORS // (depth.kernel * height.stride * width.stride * vectors) + 1
    return chunks[np.argsort(starts % math.prod(dims[3:]) // band, kind="stable")]


def add_narrow(steps: Steps, work: Pass, target: Target) -> None:
    groups, shape, output = groups_of(work), work.shape, target.output
    assert groups
    columns, dims = work.groups * work.columns, output.layout.dims
    source = in_runs(steps, work.source, groups.channels)
    slide = slide_of(shape.dhw[-1], groups, work.backward)
    tiling, tiles = tiling_of(shape.dhw, source, output.array, slide, work.backward)
    tag, firsts = groups.weights_tag(*packing_letters(work)[1:]), np.arange(0, columns, LANES)
    packed = pack_as(steps, work, groups.arithmetic, tag, firsts, LANES, groups.words)
    starts, classes = target.bias, np.zeros(0, np.int64)
    if groups.arithmetic.shift or work.zero_points is not None:
        reads = reads_of(shape.dhw, source.dhw, backward=False)
        starts, classes = compensation(steps, work, packed, reads.has_tap), reads.classes

    edges = panel_edges(groups, columns, source, in_place(output))
    vectors = -(-int(edges[1]) // LANES)
    chunks = _chunks(work, tiles, tiling.row_step, dims, vectors)
    results = len(work.slabs[0]) * math.prod(dims[2:]) * -(-columns // LANES)
    threads = steps.team(results * (work.taps * groups.words + STEPS_TO_STORE) / 2)
    sums = buffer((threads, chunks[:, PIXELS].max(), vectors * LANES))
    worth_compiling = not target.operations or math.prod(dims) >= FUSED_ELEMENTS
    finishing = fused(target.operations, output, target.grid, target.down) if worth_compiling else None
    fusion = finishing or fused([], Operand.plain(sums, range(3)), Grid((0,), (1,), (2,)))
    assert fusion
    inputs = Inputs(
        tiling=tiling,
        weights=pointer(packed.array, "s32"),
        column_size=work.taps * groups.words,
        starts=pointer(starts, "s32"),
        starts_pitch=starts.shape[-1] if len(classes) else 0,
        classes=pointer(classes),
        head=fusion[1],
    )
    in_source = source.at_channels(edges[:-1] // LANES * groups.channels)
    panels = pointer(np.column_stack([edges[:-1], np.diff(edges), in_source]))
    data = pointer(source.array, "u8")
    kind = _Kind(groups, slide, fusion[0], one_vector=vectors == 1)
    plan = partial(
        Plan,
        run_tiles=routine(_run_tiles, inputs, panels, panels, data, (0, 0, 0), kind=kind),
        inputs=inputs,
        source=data,
        image_pitch=source.image,
        panels=panels,
        panel_count=len(in_source),
        chunks=pointer(chunks),
        chunk_count=len(chunks),
        epilogue=0 if finishing else target.epilogue("f32"),
        sums=pointer(sums),
        sums_pitch=sums.shape[-1],
        sums_size=sums[0].size,
    )
    for slab in work.slabs:
        steps.calls.append(
            launch(
                convolve, plan(first_image=slab.start, images=len(slab)), threads, finishes=bool(finishing)
            )
        )
