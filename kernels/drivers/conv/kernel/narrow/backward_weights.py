"""The gradient by weights and bias of narrow groups. Each thread adds its tiles to sums of its own."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels.epilogue import Operand
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Routine,
    Team,
    Vec,
    barrier,
    bitcast,
    call,
    compiled,
    first,
    fma,
    inline,
    launch,
    load,
    loop,
    pointer,
    prefetch,
    routine,
    select,
    share,
    store,
    switch,
    view,
    when,
    zeros,
)
from opsweep.kernels.spec.spatial import Spatial

from ..common.images import Steps, in_runs, staged
from ..common.partials import Partials, collect, partials
from ..common.passes import weights_letters
from .groups import F32, Groups, panel_edges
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

COLUMN, COLUMNS, IN_SOURCE, IN_GRADIENT, PANEL = range(5)  # the fields of a panel, and their number


class Inputs(NamedTuple):
    tiling: Tiling
    source: Ptr
    source_pitch: int  # between images, as the next
    gradient: Ptr
    gradient_pitch: int
    pixel_pitch: int  # in the gradient
    column_size: int  # of the weights
    has_bias: bool


class Plan(NamedTuple):
    add_tiles: Routine
    inputs: Inputs
    tile_count: int
    images: int
    panels: Ptr
    panel_count: int
    weights: Partials
    bias: Partials


@compiled
def correlate(plan: Plan, team: Team) -> None:
    """Threads share out the tiles of all images of all panels."""
    weights, bias = _cleared(plan.weights, team), _cleared(plan.bias, team)
    start, stop = share(team, plan.panel_count * plan.images * plan.tile_count)
    while start < stop:
        plane, tile = start // plan.tile_count, start % plan.tile_count
        panel, count = plan.panels + PANEL * (plane // plan.images), min(plan.tile_count - tile, stop - start)
        call(plan.add_tiles, plan.inputs, panel, plane % plan.images, tile, count, weights, bias)
        start += count
    barrier(team)
    collect(plan.weights, team)
    collect(plan.bias, team)


@inline
def _cleared(sums: Partials, team: Team) -> Ptr:
    own: Ptr = sums.parts + team.thread * sums.pitch
    loop(sums.pitch // LANES, lambda vector: store(own + vector * LANES, zeros()))
    return own


@dataclass(frozen=True)
class _Kind:
    """Of tiles: all that makes a variant."""

    groups: Groups
    slide: Slide
    gradient: str  # its type
    one_vector: bool  # in a panel, so that nothing is set up for a loop over them


@compiled
def _add_tiles(
    inputs: Inputs, panel: Ptr, image: int, tile: int, count: int, weights: Ptr, bias: Ptr, *, kind: _Kind
) -> None:
    _tiles(kind, inputs, panel, image, tile, count, weights, bias)


@inline
def _tiles(
    kind: _Kind, inputs: Inputs, panel: Ptr, image: int, first_tile: int, count: int, weights: Ptr, bias: Ptr
) -> None:
    sources = inputs.source + (image * inputs.source_pitch + panel[IN_SOURCE])
    gradients = inputs.gradient + (image * inputs.gradient_pitch + panel[IN_GRADIENT])
    tiling, first_column, columns = inputs.tiling, panel[COLUMN], panel[COLUMNS]

    def add_vector(tile: Tile, vector: Any) -> None:
        def at(row: int) -> Any:
            return view(gradients + (tile.pixel + row) * inputs.pixel_pitch, kind.gradient) + vector * LANES

        def row_of(row: int) -> Vec:
            return switch(row < tile.rows, [zeros, lambda: load(at(row))])

        rows, column = tuple(map(row_of, range(HEIGHT))), first_column + vector * LANES
        with when(inputs.has_bias):
            store(bias + column, load(bias + column) + reduce(operator.add, rows))
        source = sources + (tile.source + vector * kind.groups.vector_bytes)
        live = first(columns - vector * LANES)
        with when(tiling.prefetching.lines):
            prefetch_source(kind.slide, tiling, source)
            for row in range(HEIGHT):
                prefetch(at(tiling.prefetching.pixels + row), 2)
        sums = weights + column * inputs.column_size
        loop(
            tile.pieces,
            lambda i: _add_piece(kind, tiling, piece_of(tiling, tile, i), source, rows, sums, live),
        )

    vectors = 1 if kind.one_vector else (columns + (LANES - 1)) // LANES
    loop(count, lambda tile: loop(vectors, partial(add_vector, tile_of(tiling, first_tile + tile))))


def _add_piece(
    kind: _Kind, tiling: Tiling, piece: Piece, source: Ptr, rows: Sums, sums: Ptr, live: Vec
) -> None:
    groups, slide = kind.groups, kind.slide

    def use(totals: list[Vec], row: int, tap: int, words: Sequence[Vec]) -> None:
        for place, word in enumerate(words, tap * groups.words):
            totals[place] = fma(bitcast(word, "f32"), rows[row], totals[place])

    nothing, sums = (zeros(),) * (slide.taps * groups.words), sums + piece.tap * groups.words * LANES
    totals = through_piece(groups, slide, tiling, piece, source, nothing, use)
    for place, total in enumerate(totals):
        store(sums + place * LANES, load(sums + place * LANES) + select(live, total, 0.0))


def groups_of(shape: Spatial, src: str) -> Groups | None:
    """None unless the groups are narrow."""
    groups = Groups(F32, src, shape.ic // (shape.g or 1), shape.oc // (shape.g or 1))
    return groups if shape.g > 1 and groups.fit else None


def sums_tag(shape: Spatial, groups: Groups) -> str:
    return groups.weights_tag(*weights_letters(shape)[1:])


def add_gradients(
    groups: Groups,
    steps: Steps,
    shape: Spatial,
    src: Operand,
    diff_dst: Operand,
    diff_wei: Operand,
    diff_bia: Operand | None,
) -> None:
    """`diff_wei` has the layout of the sums."""
    source, gradient = in_runs(steps, src, groups.channels), in_runs(steps, diff_dst, LANES)
    if gradient.pixel is None:
        gradient = staged(steps, diff_dst, diff_dst.dtype)
    slide = slide_of(shape.dhw[-1], groups, backward=False)
    tiling, tiles = tiling_of(shape.dhw, source, gradient.array, slide, backward=False)
    edges = panel_edges(groups, shape.oc, source, gradient)
    firsts, column_size = edges[:-1], math.prod(shape.each("kernel")) * groups.depth
    offsets = source.at_channels(firsts // LANES * groups.channels), gradient.at_channels(firsts)
    threads = steps.team(shape.mb * len(tiles) * -(-shape.oc // LANES) * column_size * HEIGHT / 2)
    weights = partials(diff_wei, threads)
    panels = pointer(np.column_stack([firsts, np.diff(edges), *offsets]))
    inputs = Inputs(
        tiling=tiling,
        source=pointer(source.array, "u8"),
        source_pitch=source.image,
        gradient=pointer(gradient.array, "u8"),
        gradient_pitch=gradient.image,
        pixel_pitch=gradient.pixel or 0,
        column_size=column_size,
        has_bias=bool(diff_bia),
    )
    kind = _Kind(groups, slide, gradient.dtype, one_vector=int(edges[1]) <= LANES)
    add_tiles = routine(_add_tiles, inputs, panels, 0, 0, 0, weights.parts, weights.parts, kind=kind)
    plan = Plan(
        add_tiles, inputs, len(tiles), shape.mb, panels, len(firsts), weights, partials(diff_bia, threads)
    )
    steps.calls.append(launch(correlate, plan, threads))
