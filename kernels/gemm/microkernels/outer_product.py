"""Multiply rows of A by one panel of B, a register tile at a time.

Kernels call the tiles by address, with untyped pointers and with strides in bytes, so they need no variant
for each type.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ...simd import (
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
from .packing import load_step

MAX_VECTORS = REGISTERS // 8  # across a tile; six rows of them then fill three quarters of the registers
MAX_WIDTH = MAX_VECTORS * LANES
MAX_HEIGHT = 8  # each row's address takes a general register
VECTOR = LANES * WORD
GEMV_ROWS, FLAT_VECTORS = 2, 8

Left = tuple[Ptr, Ptr, int]  # A, the offset of each row, and the distance between steps
# B, the distance between steps, the distance from B to what is prefetched or else 0, and that one's steps.
PanelB = tuple[Ptr, int, int, int]
Panel = PanelB | tuple[Ptr, int, int]  # without a fourth, what is prefetched has the steps of B
Depth = tuple[Ptr, int, int]  # each tap's offsets into A and B, the number of taps, and the steps in each
Rows = tuple[Ptr, int]  # the first row of sums, and the distance between rows
Scattered = tuple[Ptr, Ptr, int]  # as `Rows`, with a table between them that says which row each one goes to
Target = tuple[Ptr, Ptr, int, bool]  # as `Scattered`, and whether to heed the table
Sums = tuple[tuple[Vec, ...], ...]


class Microkernels(NamedTuple):
    """For a plan: the tiles of one product."""

    width: int  # columns in a panel
    mr: int  # rows in a register tile; other counts of rows than its multiples are a little slower
    full: Routine
    narrow: Routine  # for the last panel, if that has fewer vectors
    one_tap: Ptr
    zeros: Ptr


@dataclass(frozen=True)
class _Form:
    arithmetic: Arithmetic
    vectors: int
    stored: str
    source: str  # the type of a B that is not packed


def tiles(arithmetic: Arithmetic, columns: int, width: int = 0, stored: str = "") -> Microkernels:
    """Tiles for a B of so many columns. Its panels are as even as they can be, unless given a `width`.

    C has the type of the sums, unless they are to be `stored` as another.
    """
    vectors = max(-(-columns // LANES), 1)
    across = width // LANES or -(-vectors // -(-vectors // MAX_VECTORS))
    return _family(arithmetic, vectors, across, MAX_HEIGHT, stored or arithmetic.accumulator, "")


def gemv_width(rows: int) -> int:
    """The most for `gemv_microkernels`: so few rows leave registers spare, and want long runs of B."""
    return min(FLAT_VECTORS, REGISTERS // 2 // rows) * LANES


def gemv_microkernels(arithmetic: Arithmetic, columns: int, width: int, source: str) -> Microkernels:
    """For a row or two, by a B of type `source` that lies in plain rows. Its depth must be whole steps.

    `b_step` spans all the rows of a step, and nothing is read beyond the last column.
    """
    vectors = -(-columns // LANES)
    return _family(
        arithmetic, vectors, min(width // LANES, vectors), GEMV_ROWS, arithmetic.accumulator, source
    )


def _family(
    arithmetic: Arithmetic, vectors: int, across: int, rows: int, stored: str, source: str
) -> Microkernels:
    """For so many vectors in all, `across` to a panel, and tiles of at most so many rows."""

    def height(count: int) -> int:
        return min(height_of(arithmetic, count), rows)

    full, narrow = (
        tile_routine(_strip, form=_Form(arithmetic, count, stored, source), height=height(count))
        for count in (across, vectors % across or across)
    )
    return with_routines(across * LANES, height(across), full, narrow)


def with_routines(width: int, height: int, full: Routine, narrow: Routine) -> Microkernels:
    nothing = buffer(width, "s64")
    return Microkernels(width, height, full, narrow, pointer(nothing), pointer(nothing, "u8"))


@inline
def multiply(
    tiles: Microkernels,
    rows: int,
    columns: int,
    a: Left,
    b: Panel,
    depth: Depth,
    c: Rows | Scattered,
    start: Rows,
) -> None:
    """C[i, :columns] = start[i, :columns] + the sum over taps and steps of A[i] times B, for i < rows.

    `columns` is the panels' width, or the last one's. Whole words of A and whole vectors of B are read.
    """
    target = (*c, True) if len(c) == 3 else (c[0], a[1], c[1], False)
    chosen = switch(columns > tiles.width - LANES, [lambda: tiles.narrow, lambda: tiles.full])
    call(chosen, rows, columns, as_bytes(a), as_right(b), depth, as_bytes(target), as_bytes(start))


def as_bytes(operand: tuple[Any, ...]) -> tuple[Any, ...]:
    return view(operand[0], "u8"), *operand[1:]


def as_right(b: Panel) -> tuple[Any, ...]:
    return as_bytes(b if len(b) == 4 else (*b, b[1]))


def height_of(arithmetic: Arithmetic, vectors: int) -> int:
    operands = vectors + 1
    spare = bool(arithmetic.shift) or arithmetic.b == "s16"  # for the shift, or for a product
    # Without an instruction for a step, each operand is split in two, and products need room as well.
    taken = operands + spare if arithmetic.is_native else 2 * operands + 2
    return min(max((REGISTERS - taken) // vectors, 1), MAX_HEIGHT)


@cache
def tile_routine(function: Callable[..., None], **constants: Any) -> Routine:
    """A function with the parameters of `_strip`, as `Microkernels` holds it."""
    data, table = pointer(np.empty(0, np.uint8)), pointer(np.empty(0, np.int64))
    samples = 0, 0, (data, table, 0), (data, 0, 0, 0), (table, 0, 0), (data, table, 0, False), (data, 0)
    return routine(function, *samples, **constants)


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
    form: _Form,
    height: int,
) -> None:
    row, tile = 0, 0
    while row < rows:
        left = rows - row
        # Two middling tiles hide the latency of their sums better than a whole one and a sliver.
        count = left if left <= height else min(height, (left + 1) // 2)
        _any_tile(form, height, count, row, columns, a, line_ahead(b, form.vectors, tile), depth, c, start)
        row, tile = row + count, tile + 1


@inline
def _any_tile(form: _Form, height: int, rows: int, *rest: Any) -> None:
    switch(rows - 1, [partial(_tile, form, count + 1, *rest) for count in range(height)])


def _tile(
    form: _Form,
    rows: int,
    first_row: int,
    columns: int,
    a: Left,
    b: PanelB,
    depth: Depth,
    c: Target,
    start: Rows,
) -> None:
    arithmetic, vectors, stored, source = form.arithmetic, form.vectors, form.stored, form.source
    counts = [None] * (vectors - 1) + [columns - (vectors - 1) * LANES]

    def read_rows(step: Ptr, vector: int) -> Vec:
        group = arithmetic.per_word
        return load_step(
            view(step, source) + vector * LANES, b[1] // group, group, counts[vector], arithmetic.b
        )

    sums = tile_sums(
        arithmetic,
        _nothing(arithmetic, rows, vectors),
        first_row,
        a,
        b,
        depth,
        read_rows if source else _read_packed,
    )
    for row, totals in enumerate(sums):
        number = first_row + row
        first = view(start[0] + number * start[1], arithmetic.accumulator)
        target = view(c[0] + select(c[3], c[1][number], number) * c[2], stored)
        for place, total, count in zip(range(0, vectors * LANES, LANES), totals, counts, strict=True):
            store(target + place, total + load_raw(first + place, count), count)


@inline
def line_ahead(b: PanelB, vectors: int, tile: int) -> tuple[Any, ...]:
    """A step of B has several cache lines, and each of the first tiles prefetches one of them."""
    prefetches = (b[2] != 0) & (tile * CACHE_LINE < vectors * VECTOR)
    return b[0], b[1], select(prefetches, b[2] + tile * CACHE_LINE, 0), select(prefetches, b[3], 0)


def _nothing(arithmetic: Arithmetic, rows: int, vectors: int) -> Sums:
    return ((zeros(arithmetic.accumulator),) * vectors,) * rows


def _read_packed(step: Ptr, vector: int) -> Vec:
    return load_raw(view(step, "s32") + vector * LANES)


def tile_sums(
    arithmetic: Arithmetic,
    initial: Sums,
    first_row: int,
    a: Left,
    b: PanelB,
    depth: Depth,
    read: Callable[[Ptr, int], Vec] = _read_packed,
) -> Sums:
    """In an inline function: one register tile, row by row."""
    (a_start, row_offsets, a_step), (b_start, b_step, ahead, pace), (taps, tap_count, steps) = a, b, depth
    rows, vectors = len(initial), len(initial[0])
    a_rows = [a_start + row_offsets[first_row + row] for row in range(rows)]
    # Too few sums would wait for each other, so two sets of them take turns.
    sets = 2 if rows * vectors <= arithmetic.waiting_sums else 1

    def add_steps(count: int, _: int, carried: tuple[Any, ...]) -> tuple[Any, ...]:
        offset, weights, coming, *sums = carried
        for turn in range(count):
            prefetch(coming, 2)
            words = [read(weights, vector) for vector in range(vectors)]
            sums[turn] = _step(arithmetic, sums[turn], [row + offset for row in a_rows], words)
            offset, weights, coming = offset + a_step, weights + b_step, coming + pace
        return offset, weights, coming, *sums

    def add_tap(tap: int, sums: tuple[Sums, ...]) -> tuple[Sums, ...]:
        weights = b_start + taps[2 * tap + 1]
        carried = repeat(
            steps // sets, (taps[2 * tap], weights, weights + ahead, *sums), partial(add_steps, sets)
        )
        return (repeat(steps % sets, carried, partial(add_steps, 1)) if sets > 1 else carried)[3:]

    parts = repeat(tap_count, (initial, _nothing(arithmetic, rows, vectors))[:sets], add_tap)
    return tuple(
        tuple(reduce(add, each) for each in zip(*row, strict=True)) for row in zip(*parts, strict=True)
    )


def _step(arithmetic: Arithmetic, sums: Sums, a_words: list[Ptr], weights: list[Vec]) -> Sums:
    updated = []
    for totals, word in zip(sums, a_words, strict=True):
        value = arithmetic.shifted(splat(view(word, "s32")[0]))
        updated.append(
            tuple(arithmetic.accumulate(t, value, w) for t, w in zip(totals, weights, strict=True))
        )
    return tuple(updated)
