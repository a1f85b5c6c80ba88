"""Multiply rows of A by one panel of B, a register tile at a time.

Kernels call the tiles by address, with untyped pointers and with strides in bytes, so they need no variant
for each type.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..simd import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Ptr,
    Routine,
    Vec,
    buffer,
    call,
    compiled,
    inline,
    load_raw,
    pointer,
    prefetch,
    repeat,
    routine,
    select,
    splat,
    store,
    switch,
    view,
    zeros,
)
from .formats import WORD, Arithmetic

MAX_VECTORS = REGISTERS // 8  # across a tile; six rows of them then fill three quarters of the registers
MAX_WIDTH = MAX_VECTORS * LANES
MAX_HEIGHT = 8  # each row's address takes a general register
VECTOR = LANES * WORD

Left = tuple[Ptr, Ptr, int]  # A, the offset of each row, and the distance between steps
Right = tuple[Ptr, int, int]  # B, the distance between steps, and the distance to the next B or else 0
Depth = tuple[Ptr, int, int]  # each tap's offsets into A and B, the number of taps, and the steps in each
Rows = tuple[Ptr, int]  # the first row of sums, and the distance between rows
Scattered = tuple[Ptr, Ptr, int]  # as `Rows`, with a table between them that says which row each one goes to
Target = tuple[Ptr, Ptr, int, bool]  # as `Scattered`, and whether to heed the table
Sums = tuple[tuple[Vec, ...], ...]


class Tiles(NamedTuple):
    """For a plan: the tiles of one product."""

    width: int  # columns in a panel
    height: int  # rows in a register tile; other counts of rows than its multiples are a little slower
    full: Routine
    narrow: Routine  # for the last panel, if that has fewer vectors
    one_tap: Ptr
    zeros: Ptr


def tiles(arithmetic: Arithmetic, columns: int, width: int = 0, stored: str = "") -> Tiles:
    """Tiles for a B of so many columns. Its panels are as even as they can be, unless given a `width`.

    C has the type of the sums, unless they are to be `stored` as another.
    """
    vectors = max(-(-columns // LANES), 1)
    across = width // LANES or -(-vectors // -(-vectors // MAX_VECTORS))
    full, narrow = (
        _routine(arithmetic, count, stored or arithmetic.total)
        for count in (across, vectors % across or across)
    )
    nothing = buffer(across * LANES, "s64")
    return Tiles(
        across * LANES, _height(arithmetic, across), full, narrow, pointer(nothing), pointer(nothing, "u8")
    )


@inline
def multiply(
    tiles: Tiles, rows: int, columns: int, a: Left, b: Right, depth: Depth, c: Rows | Scattered, start: Rows
) -> None:
    """C[i, :columns] = start[i, :columns] + the sum over taps and steps of A[i] times B, for i < rows.

    `columns` is the panels' width, or the last one's. Whole words of A and whole vectors of B are read.
    """
    target = (*c, True) if len(c) == 3 else (c[0], a[1], c[1], False)
    a_bytes, b_bytes, *sums = ((view(part[0], "u8"), *part[1:]) for part in (a, b, target, start))
    chosen = switch(columns > tiles.width - LANES, [lambda: tiles.narrow, lambda: tiles.full])
    call(chosen, rows, columns, a_bytes, b_bytes, depth, *sums)


def _height(arithmetic: Arithmetic, vectors: int) -> int:
    operands = vectors + 1
    # Without an instruction for a step, each operand is split in two, and products need room as well.
    taken = operands + bool(arithmetic.shift) if arithmetic.is_native else 2 * operands + 2
    return min((REGISTERS - taken) // vectors, MAX_HEIGHT)


def _routine(arithmetic: Arithmetic, vectors: int, stored: str) -> Routine:
    return tile_routine(
        _strip, arithmetic=arithmetic, vectors=vectors, stored=stored, height=_height(arithmetic, vectors)
    )


@cache
def tile_routine(function: Callable[..., None], **constants: Any) -> Routine:
    """A function with the parameters of `_strip`, as `Tiles` holds it."""
    data, table = pointer(np.empty(0, np.uint8)), pointer(np.empty(0, np.int64))
    samples = 0, 0, (data, table, 0), (data, 0, 0), (table, 0, 0), (data, table, 0, False), (data, 0)
    return routine(function, *samples, **constants)


@compiled
def _strip(
    rows: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
    *,
    arithmetic: Arithmetic,
    vectors: int,
    stored: str,
    height: int,
) -> None:
    row, line = 0, 0
    while row < rows:
        left = rows - row
        # Two middling tiles hide the latency of their sums better than a whole one and a sliver.
        count = left if left <= height else min(height, (left + 1) // 2)
        # A step of B has several cache lines, and each of the first tiles prefetches one of them.
        ahead = b[2] + line if b[2] != 0 and line < vectors * VECTOR else 0
        _any_tile(
            arithmetic, vectors, height, count, stored, row, columns, a, (b[0], b[1], ahead), depth, c, start
        )
        row, line = row + count, line + CACHE_LINE


@inline
def _any_tile(arithmetic: Arithmetic, vectors: int, height: int, rows: int, *rest: Any) -> None:
    switch(rows - 1, [partial(_tile, arithmetic, vectors, count + 1, *rest) for count in range(height)])


def _tile(
    arithmetic: Arithmetic,
    vectors: int,
    rows: int,
    stored: str,
    first_row: int,
    columns: int,
    a: Left,
    b: Right,
    depth: Depth,
    c: Target,
    start: Rows,
) -> None:
    (a_start, row_offsets, a_step), (b_start, b_step, ahead), (taps, tap_count, steps) = a, b, depth
    a_rows = [a_start + row_offsets[first_row + row] for row in range(rows)]

    def add_tap(tap: int, sums: Sums) -> Sums:
        def add_step(_: int, carried: tuple[Sums, int, Ptr]) -> tuple[Sums, int, Ptr]:
            sums, offset, weights = carried
            prefetch(weights + ahead, 2)
            sums = _step(arithmetic, sums, [row + offset for row in a_rows], weights)
            return sums, offset + a_step, weights + b_step

        return repeat(steps, (sums, taps[2 * tap], b_start + taps[2 * tap + 1]), add_step)[0]

    sums: Sums = repeat(tap_count, ((zeros(arithmetic.total),) * vectors,) * rows, add_tap)
    counts = [None] * (vectors - 1) + [columns - (vectors - 1) * LANES]
    for row, totals in enumerate(sums):
        number = first_row + row
        source = view(start[0] + number * start[1], arithmetic.total)
        target = view(c[0] + select(c[3], c[1][number], number) * c[2], stored)
        for place, total, count in zip(range(0, vectors * LANES, LANES), totals, counts, strict=True):
            store(target + place, total + load_raw(source + place, count), count)


def _step(arithmetic: Arithmetic, sums: Sums, a_words: list[Ptr], b_words: Ptr) -> Sums:
    weights = [load_raw(view(b_words, "s32") + vector * LANES) for vector in range(len(sums[0]))]
    updated = []
    for totals, word in zip(sums, a_words, strict=True):
        value = arithmetic.shifted(splat(view(word, "s32")[0]))
        updated.append(
            tuple(arithmetic.accumulate(t, value, w) for t, w in zip(totals, weights, strict=True))
        )
    return tuple(updated)
