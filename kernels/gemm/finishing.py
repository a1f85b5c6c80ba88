"""Tiles with an epilogue's chain compiled in, so that results go from the registers to the output.

A pass of the epilogue cannot overlap its stores with the multiplying, which costs short sums dearly.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..epilogue import Chain, Epilogue, Finisher, OpNode, chain_of
from ..simd import (
    CACHE_LINE,
    LANES,
    Ptr,
    compiled,
    inline,
    load_raw,
    loop,
    pointer,
    prefetch,
    routine,
    select,
    view,
    when,
    widen,
)
from ..simd.links import follow, link
from .microkernels.formats import Arithmetic
from .microkernels.outer_product import (
    Depth,
    Left,
    Panel,
    PanelB,
    as_bytes,
    as_right,
    height_of,
    line_ahead,
    tile_sums,
)

MAX_STEPS = 256  # with more, the pass costs too little to be worth a variant of the tiles
# Longer formulas hide their own stores, and would spill the sums.
SHORT_FORMULAS = ("", "relu", "clip", "clip_v2", "linear", "abs", "square", "round")

Place = tuple[int, int, int]  # in the epilogue's grid: the outer index, the row and the column


class Finishing(NamedTuple):
    """For a plan: links to the tiles for a whole panel and for the last one, which is 0 if there are none."""

    head: OpNode
    width: int = 0
    whole: int = 0
    last: int = 0
    spans: bool = False


def finishing_tiles(
    arithmetic: Arithmetic,
    columns: int,
    width: int,
    steps: int,
    epilogue: Epilogue,
    scatters: bool = False,
    spans: bool = False,
) -> Finishing:
    """For panels of this width, unless the epilogue is better left to a pass of its own.

    A tile that `spans` goes along its rows through any number of whole panels, which suits the shortest sums.
    """
    chain = chain_of(epilogue)
    if not chain or steps > MAX_STEPS or any(link[0].algorithm not in SHORT_FORMULAS for link in chain.links):
        return Finishing(epilogue.head)
    data, table = pointer(np.empty(0, np.uint8)), pointer(np.empty(0, np.int64))
    operands = (data, table, 0), (data, 0, 0, 0), (table, 0, 0), data
    samples = 0, 0, *operands, epilogue.head, (0, 0, 0), table, 0, 0

    def strip(count: int) -> int:
        shape = _Shape(
            arithmetic, -(-count // LANES), count % LANES != 0, scatters, spans and count == width, chain
        )
        return link(routine(_strip, *samples, shape=shape))

    return Finishing(
        epilogue.head, width, strip(min(width, columns)), strip((columns - 1) % width + 1), spans
    )


@inline
def finish(
    tiles: Finishing,
    rows: int,
    columns: int,
    a: Left,
    b: Panel,
    depth: Depth,
    start: Ptr,
    place: Place,
    row_numbers: Ptr | None = None,
    ahead: int = 0,
    panel_pitch: int = 0,
) -> None:
    """As `multiply` from one row `start`, and then `write`.

    If the tiles scatter, row i goes `row_numbers[i]` rows below `place`. They prefetch the output so many
    columns `ahead`, unless that is 0. If they span, B's panels are `panel_pitch` bytes apart.
    """
    code: Any = select(columns >= tiles.width, tiles.whole, tiles.last)
    operands = as_bytes(a), as_right(b), depth, view(start, "u8")
    table = a[1] if row_numbers is None else row_numbers
    follow(code, rows, columns, *operands, tiles.head, place, table, ahead, panel_pitch)


@dataclass(frozen=True)
class _Shape:
    arithmetic: Arithmetic
    vectors: int
    is_ragged: bool
    scatters: bool
    spans: bool
    chain: Chain


@compiled
def _strip(
    rows: int,
    columns: int,
    a: Left,
    b: PanelB,
    depth: Depth,
    start: Ptr,
    head: OpNode,
    place: Place,
    row_numbers: Ptr,
    ahead: int,
    panel_pitch: int,
    *,
    shape: _Shape,
) -> None:
    _each_tile(shape, rows, columns, (a, b, depth, start, panel_pitch), (head, place, row_numbers, ahead))


@inline
def _each_tile(shape: _Shape, rows: Any, columns: Any, operands: Any, target: Any) -> None:
    (a, b, depth, start, panel_pitch), (head, place, row_numbers, ahead) = operands, target
    arithmetic, vectors, width = shape.arithmetic, shape.vectors, shape.vectors * LANES
    finisher, whole = Finisher(head, shape.chain, place), vectors - shape.is_ragged
    counts = [None] * whole + [columns - whole * LANES] * shape.is_ragged
    places = [(0, vector * LANES) for vector in range(vectors)]

    def tile(height: int, top: Any, weights: Any, panel: Any) -> None:
        def at_row(row: int) -> Finisher:
            return finisher.moved(row_numbers[top + row] if shape.scatters else top + row, panel * width)

        with when(ahead):
            for row in range(height):
                pointers = at_row(row).output.pointers(places)
                for coming in pointers[:: max(CACHE_LINE // (LANES * pointers[0].itemsize), 1)]:
                    prefetch(coming + ahead, 1, True)
        row_start = view(start, arithmetic.accumulator) + panel * width
        firsts = tuple(load_raw(row_start + i * LANES, count) for i, count in enumerate(counts))
        weights = weights[0] + panel * panel_pitch, *weights[1:]
        sums = tile_sums(arithmetic, (firsts,) * height, top, a, weights, depth)
        # Row by row, a `sum` post-op would wait for the masked store that reaches over from the row before.
        for part, count in ((slice(whole), None), (slice(whole, None), counts[-1])):
            for row, totals in enumerate(sums if places[part] else ()):
                at_row(row)(list(map(widen, totals[part])), places[part], count)

    def across(height: int, done: Any, number: Any) -> None:
        one = partial(tile, height, done + number * height, line_ahead(b, vectors, done + number))
        loop(columns // width if shape.spans else 1, one)

    done = 0
    tallest = height_of(arithmetic, vectors)
    for height in dict.fromkeys((tallest, min(tallest, 2), 1)):  # all would take twice as long to compile
        count = (rows - done) // height
        loop(count, partial(across, height, done))
        done += count * height
