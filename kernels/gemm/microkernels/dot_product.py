"""Tiles whose vectors run along the depth, for products with only a few rows or a few columns.

They read both operands where they lie, in their own types, so nothing is packed and no lane is idle.
"""

import operator

from ...simd import (
    LANES,
    Number,
    Ptr,
    Vec,
    compiled,
    fold_each,
    inline,
    load_raw,
    minimum,
    repeat,
    shuffle,
    split,
    store,
    switch,
    view,
    when,
    zeros,
)
from .formats import Arithmetic
from .outer_product import Depth, Left, Microkernels, PanelB, Rows, Target, tile_routine, with_routines
from .packing import load_words

LONG_SIDE = 4  # of a tile: four sums hide the latency of each
SHORT_SIDE = LANES // LONG_SIDE  # at most, so that a tile's results fit in one vector
WIDTH = 64  # columns for one call


def dot_tiles(arithmetic: Arithmetic, types: tuple[str, str], rows: int, columns: int) -> Microkernels:
    """Tiles for an A and a B of these types, both contiguous along the depth.

    For `multiply`, a step is then one element and `b_step` lies between columns. There are no taps, and
    the rows of C are not scattered.
    """
    short = min(1 << (min(rows, columns) - 1).bit_length(), SHORT_SIDE)
    height, width = (short, LONG_SIDE) if rows < columns else (LONG_SIDE, short)
    strip = tile_routine(
        _strip, arithmetic=arithmetic, a_type=types[0], b_type=types[1], height=height, width=width
    )
    return with_routines(WIDTH, height, strip, strip)


@compiled
def _strip(
    rows: int,
    columns: int,
    a: Left,
    b: PanelB,
    depth: Depth,
    c: Target,
    start: Rows,
    *,
    arithmetic: Arithmetic,
    a_type: str,
    b_type: str,
    height: int,
    width: int,
) -> None:
    for column in range(0, columns, width):
        for row in range(0, rows, height):
            size, corner, ends = (height, width), (row, column), (rows, columns)
            sums = _tile(arithmetic, (a_type, b_type), size, corner, ends, a, b, depth[2])
            _store(sums, size, corner, ends, c, start)


@inline
def _tile(
    arithmetic: Arithmetic,
    types: tuple[str, str],
    size: tuple[int, int],
    corner: tuple[int, int],
    ends: tuple[int, int],
    a: Left,
    b: PanelB,
    depth: int,
) -> Vec:
    """The sums of a tile, row by row in one vector. Past the ends, it does the last row or column again."""
    rows, columns = (
        [minimum(first + offset, end - 1) for offset in range(count)]
        for count, first, end in zip(size, corner, ends, strict=True)
    )
    lefts = [view(a[0] + a[1][row], types[0]) for row in rows]
    rights = [view(b[0] + column * b[1], types[1]) for column in columns]

    def add(sums: tuple[Vec, ...], at: Number, count: Number | None) -> tuple[Vec, ...]:
        values = [arithmetic.shifted(load_words(left + at, count, arithmetic.a)) for left in lefts]
        weights = [load_words(right + at, count, arithmetic.b) for right in rights]
        pairs = ((value, weight) for value in values for weight in weights)
        return tuple(arithmetic.accumulate(total, *pair) for total, pair in zip(sums, pairs, strict=True))

    stride, nothing = LANES * arithmetic.per_word, (zeros(arithmetic.accumulator),) * (size[0] * size[1])
    sums = repeat(depth // stride, nothing, lambda i, sums: add(sums, i * stride, None))
    rest = depth % stride
    return _totals(switch(rest > 0, [lambda: sums, lambda: add(sums, depth - rest, rest)]))


def _totals(sums: tuple[Vec, ...]) -> Vec:
    """A lane for each of 1, 2, 4... vectors, with the sum of its lanes."""
    result = fold_each(sums, operator.add)
    while result.lanes > len(sums):
        evens, odds = (shuffle(result, result, range(first, result.lanes, 2)) for first in (0, 1))
        result = evens + odds
    return result


@inline
def _store(
    sums: Vec, size: tuple[int, int], corner: tuple[int, int], ends: tuple[int, int], c: Target, start: Rows
) -> None:
    def place(base: Ptr, pitch: int, row: int) -> Ptr:
        return view(base + row * pitch, sums.dtype) + corner[1]

    count = ends[1] - corner[1] if size[1] > 1 else None
    for offset, totals in enumerate(split(sums, size[0])):
        with when((row := corner[0] + offset) < ends[0]):
            store(place(c[0], c[2], row), totals + load_raw(place(*start, row), count, size[1]), count)
