"""Dot-product microkernels, whose vectors run along K, for products with only a few rows or columns.

They read both operands in place and in their own types, so nothing is packed and no lane is idle.
"""

import itertools
import operator
from dataclasses import dataclass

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
from .outer_product import KLoop, Microkernels, PanelB, Rows, RowsA, RowsC, compile_microkernels
from .packing import load_words

LONG_SIDE = 4  # of a register tile: four accumulators hide the FMA latency
SHORT_SIDE = LANES // LONG_SIDE  # at most, so that a tile's results fit in one vector
WIDTH = 64  # columns for one call


@dataclass(frozen=True)
class _DotVariant:
    arithmetic: Arithmetic
    types: tuple[str, str]  # of A and B in memory
    mr: int
    nr: int


def dot_microkernels(arithmetic: Arithmetic, types: tuple[str, str], rows: int, columns: int) -> Microkernels:
    """For an A and a B of these types, both contiguous along K.

    In `multiply`, KC then counts elements, and B's stride is between columns. There are no taps, and the
    rows of C cannot be scattered.
    """
    short = min(1 << (min(rows, columns) - 1).bit_length(), SHORT_SIDE)
    variant = _DotVariant(arithmetic, types, *((short, LONG_SIDE) if rows < columns else (LONG_SIDE, short)))
    return compile_microkernels(_microkernel, WIDTH, variant.mr, variant, variant)


@compiled
def _microkernel(
    m: int, n: int, a: RowsA, b: PanelB, k: KLoop, c: RowsC, start: Rows, *, variant: _DotVariant
) -> None:
    for left in range(0, n, variant.nr):
        for top in range(0, m, variant.mr):
            _store(variant, _tile(variant, top, left, m, n, a, b, k[2]), top, left, m, n, c, start)


@inline
def _tile(variant: _DotVariant, top: int, left: int, m: int, n: int, a: RowsA, b: PanelB, k: int) -> Vec:
    """A register tile's results, row by row in one vector. Past the edge, the last row or column repeats."""
    arithmetic, (a_type, b_type) = variant.arithmetic, variant.types
    rows = [view(a[0] + a[1][minimum(top + i, m - 1)], a_type) for i in range(variant.mr)]
    columns = [view(b[0] + minimum(left + j, n - 1) * b[1], b_type) for j in range(variant.nr)]

    def add(tile: tuple[Vec, ...], at: Number, count: Number | None) -> tuple[Vec, ...]:
        a_words = [arithmetic.shifted(load_words(row + at, count, arithmetic.a)) for row in rows]
        b_words = [load_words(column + at, count, arithmetic.b) for column in columns]
        pairs = itertools.product(a_words, b_words)
        return tuple(arithmetic.accumulate(old, *pair) for old, pair in zip(tile, pairs, strict=True))

    stride, empty = LANES * arithmetic.per_word, (zeros(arithmetic.accumulator),) * (variant.mr * variant.nr)
    tile = repeat(k // stride, empty, lambda i, tile: add(tile, i * stride, None))
    rest = k % stride
    return _horizontal_sums(switch(rest > 0, [lambda: tile, lambda: add(tile, k - rest, rest)]))


def _horizontal_sums(vectors: tuple[Vec, ...]) -> Vec:
    """Lane i is the sum of the lanes of vector i. The number of vectors is a power of two."""
    result = fold_each(vectors, operator.add)
    while result.lanes > len(vectors):
        evens, odds = (shuffle(result, result, range(first, result.lanes, 2)) for first in (0, 1))
        result = evens + odds
    return result


@inline
def _store(
    variant: _DotVariant, tile: Vec, top: int, left: int, m: int, n: int, c: RowsC, start: Rows
) -> None:
    def place(base: Ptr, pitch: int, row: int) -> Ptr:
        return view(base + row * pitch, tile.dtype) + left

    count = n - left if variant.nr > 1 else None
    for offset, results in enumerate(split(tile, variant.mr)):
        with when((row := top + offset) < m):
            store(place(c[0], c[2], row), results + load_raw(place(*start, row), count, variant.nr), count)
