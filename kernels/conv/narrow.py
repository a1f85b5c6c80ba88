"""Tiles for depthwise convolutions and other narrow groups: a vector holds several groups side by side.

They stand in for those of `gemm.multiply`, with the same weights, but each lane reads its own group's word.
Whole vectors of the source are read, and the spare lanes are not stored.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import gemm
from ..gemm.tile import Depth, Left, Right, Rows, Target, tile_routine
from ..simd import (
    LANES,
    REGISTERS,
    Ptr,
    Vec,
    bitcast,
    buffer,
    compiled,
    inline,
    load,
    load_raw,
    minimum,
    pointer,
    prefetch,
    repeat,
    select,
    shuffle,
    store,
    switch,
    view,
    zeros,
)

HEIGHT = 8  # of the tallest tile; the others are its halves
WIDTH = 256  # columns in a panel: a long run of memory, with weights that stay in the first cache
GRADIENT_VECTORS, GRADIENT_TAPS = 4, 3  # of a tile, at most
ROWS_AHEAD = 16  # tiles jump from pixel to pixel, which the processor's own prefetching does not follow

Sums = tuple[Vec, ...]


@dataclass(frozen=True)
class Groups:
    arithmetic: gemm.Arithmetic
    source: str  # the type that is converted to a word; s32 takes words as they are
    words: int  # that a group reads
    results: int  # that it gives


@dataclass(frozen=True)
class Slide:
    """Rows whose taps have this many steps are neighbours on a line, and share what they load."""

    steps: int
    spacing: int  # from a row's source to the next one's, in steps


def fits(words: int, results: int) -> bool:
    """Whether a vector of results has whole groups, and they read no more than a vector."""
    return words <= results < LANES and LANES % results == 0


def _stand_in(function: Callable[..., None], width: int, height: int, **constants: object) -> gemm.Tiles:
    nothing = buffer(width, "s64")
    tile = tile_routine(function, **constants)
    return gemm.Tiles(width, height, tile, tile, pointer(nothing), pointer(nothing, "u8"))


def _at_column(groups: Groups, source: Ptr, column: int) -> Ptr:
    return view(view(source, groups.source) + column // groups.results * groups.words, "u8")


def _spread(groups: Groups, source: Ptr) -> list[Vec]:
    """For each word of a group, a vector in which every result's lane has that word of its own group."""
    words, results = groups.words, groups.results
    lanes = 1 << (LANES // results * words - 1).bit_length()
    wide = "f32" if groups.source in ("bf16", "f16") else "s32"
    value = bitcast(load(view(source, groups.source), None, lanes, wide), "s32")
    value = groups.arithmetic.shifted(value)
    picks = ([lane // results * words + word for lane in range(LANES)] for word in range(words))
    return [shuffle(value, value, pick) for pick in picks]


def _dot(groups: Groups, total: Vec, values: Sequence[Vec], weights: Sequence[Vec]) -> Vec:
    for value, weight in zip(values, weights, strict=True):
        total = groups.arithmetic.accumulate(total, value, weight)
    return total


def product_tiles(groups: Groups, slide: Slide | None, stored: str) -> gemm.Tiles:
    """Here a step is a whole tap of a line. Rows are scattered, and all start from one row."""
    return _stand_in(_convolve, WIDTH, HEIGHT, groups=groups, slide=slide, stored=stored)


@compiled
def _convolve(
    rows: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
    *,
    groups: Groups,
    slide: Slide | None,
    stored: str,
) -> None:
    row = 0
    while row < rows:
        row += _tallest_tile(groups, slide, rows - row, depth[2], stored, row, columns, a, b, depth, c, start)


@inline
def _tallest_tile(groups: Groups, slide: Slide | None, left: Any, steps: int, *rest: Any) -> int:
    def among(heights: Sequence[int], slide: Slide | None) -> int:
        choice = sum(select(left >= height, 1, 0) for height in heights[1:])
        return switch(choice, [partial(_tile, groups, slide, height, *rest) for height in heights])

    halves = [1 << bit for bit in range(HEIGHT.bit_length())]
    if not slide:
        return among(halves, None)
    return switch(steps == slide.steps, [partial(among, halves[::2], None), partial(among, halves, slide)])


def _tile(
    groups: Groups,
    slide: Slide | None,
    rows: int,
    stored: str,
    first_row: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
) -> int:
    total, (taps, tap_count, steps), a_step = groups.arithmetic.total, depth, a[2]
    origins = [a[1][first_row + row] for row in range(1 if slide else rows)]
    places = [c[1][first_row] + row if slide else c[1][first_row + row] for row in range(rows)]
    pitch = slide.spacing * a_step if slide else 0

    def convolve_vector(vector: int, _: None) -> None:
        column = vector * LANES
        source = _at_column(groups, a[0], column)

        def weights_of(tap: int, step: int) -> list[Vec]:
            words = view(view(b[0] + taps[2 * tap + 1], "s32") + column, "u8")
            return [
                load_raw(view(words + (step * groups.words + word) * b[1], "s32"))
                for word in range(groups.words)
            ]

        def add_scattered(tap: int, sums: Sums) -> Sums:
            def add_step(step: int, sums: Sums) -> Sums:
                weights, shifted = weights_of(tap, step), source + (taps[2 * tap] + step * a_step)
                pairs = zip(sums, origins, strict=True)
                return tuple(
                    _dot(groups, so_far, _spread(groups, shifted + at), weights) for so_far, at in pairs
                )

            return repeat(steps, sums, add_step)

        def add_sliding(tap: int, sums: Sums) -> Sums:
            assert slide
            weights, updated = [weights_of(tap, step) for step in range(slide.steps)], list(sums)
            uses = sorted(
                (row * slide.spacing + step, row, step) for row in range(rows) for step in range(slide.steps)
            )
            for position, users in itertools.groupby(uses, lambda use: use[0]):
                values = _spread(groups, source + (origins[0] + taps[2 * tap] + position * a_step))
                for _, row, step in users:
                    updated[row] = _dot(groups, updated[row], values, weights[step])
            return tuple(updated)

        initial = load_raw(view(start[0], total) + column, columns - column)
        sums = repeat(tap_count, (initial,) * rows, add_sliding if slide else add_scattered)
        for row, (value, place) in enumerate(zip(sums, places, strict=True)):
            target = view(c[0] + place * c[2], stored) + column
            store(target, value, columns - column)
            origin = origins[0] + row * pitch if slide else origins[row]
            prefetch(source + (origin + b[2]), 2)
            if stored != "s32":  # those are mostly on their way to the epilogue
                prefetch(view(target, "u8") + ROWS_AHEAD * c[2], 2)

    repeat((columns + (LANES - 1)) // LANES, None, convolve_vector)
    return rows


def gradient_tiles(groups: Groups, columns: int) -> gemm.Tiles:
    """For the gradient by weights. A tap has `groups.words` rows, one for each input of a group."""
    room, needed = max(REGISTERS // 2 // groups.words, 1), -(-columns // LANES)
    taps = min(GRADIENT_TAPS, room)
    vectors = -(-needed // -(-needed // min(GRADIENT_VECTORS, room // taps)))
    return _stand_in(_correlate, vectors * LANES, taps, groups=groups, vectors=vectors, most=taps)


@compiled
def _correlate(
    rows: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
    *,
    groups: Groups,
    vectors: int,
    most: int,
) -> None:
    row = 0
    while row < rows:
        row += _any_gradient_tile(groups, vectors, most, rows - row, row, columns, a, b, depth, c, start)


@inline
def _any_gradient_tile(groups: Groups, vectors: int, most: int, left: int, *rest: Any) -> int:
    tiles = [partial(_gradient_tile, groups, vectors, taps + 1, *rest) for taps in range(most)]
    return switch(minimum(left // groups.words, most) - 1, tiles)


def _gradient_tile(
    groups: Groups,
    vectors: int,
    taps: int,
    first_row: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
) -> int:
    (lines, line_count, steps), places, rows = depth, range(0, vectors * LANES, LANES), taps * groups.words
    sources = [a[0] + a[1][first_row + row] for row in range(0, rows, groups.words)]

    def add_step(_: int, carried: tuple[Any, int, Ptr]) -> tuple[Any, int, Ptr]:
        sums, offset, gradients = carried
        updated = []
        for column, totals in zip(places, sums, strict=True):
            gradient = load_raw(view(gradients, "s32") + column)
            values = [
                word for at in sources for word in _spread(groups, _at_column(groups, at + offset, column))
            ]
            prefetch(_at_column(groups, sources[-1] + (offset + b[2]), column), 2)
            pairs = zip(totals, values, strict=True)
            updated.append(tuple(_dot(groups, total, [value], [gradient]) for total, value in pairs))
        return tuple(updated), offset + a[2], gradients + b[1]

    def add_line(line: int, sums: Any) -> Any:
        return repeat(steps, (sums, lines[2 * line], b[0] + lines[2 * line + 1]), add_step)[0]

    sums = repeat(line_count, ((zeros(),) * rows,) * vectors, add_line)
    for column, totals in zip(places, sums, strict=True):
        for row, total in enumerate(totals):
            old = load(view(start[0] + (first_row + row) * start[1], "f32") + column, columns - column)
            store(view(c[0] + (first_row + row) * c[2], "f32") + column, old + total, columns - column)
    return rows
