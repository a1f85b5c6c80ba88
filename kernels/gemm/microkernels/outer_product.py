"""The main microkernels: rows of A times one panel of B, in register tiles of MR x NR accumulators.

Each K iteration broadcasts one word from each of MR rows of A, and multiplies it by NR words of B. Kernels
call microkernels by address, with untyped pointers and strides in bytes, so they need no variant per type.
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
from .packing import BYTES, interleave_rows

MAX_VECTORS = REGISTERS // 8  # across a register tile; six rows then fill three quarters of the registers
MAX_WIDTH = MAX_VECTORS * LANES  # the largest NR
MAX_MR = 8  # each row's address takes a general-purpose register
VECTOR = LANES * WORD  # bytes
GEMV_ROWS, GEMV_VECTORS = 2, 8  # the largest register tile of `gemv_microkernels`

RowsA = tuple[Ptr, Ptr, int]  # A, the offset of each row, and the K stride (between K iterations)
PanelB = tuple[Ptr, int, int, int]  # B, its K stride, the prefetch distance or 0, and the prefetch's K stride
AnyPanelB = PanelB | tuple[Ptr, int, int]  # the prefetch's K stride defaults to B's
KLoop = tuple[Ptr, int, int]  # each tap's offsets into A and B, the number of taps, and KC
Rows = tuple[Ptr, int]  # the first row, and the row stride
Scattered = tuple[Ptr, Ptr, int]  # the first row, the row number that each result goes to, and the row stride
RowsC = tuple[Ptr, Ptr, int, bool]  # as `Scattered`, and whether to use the row numbers
Accumulators = tuple[tuple[Vec, ...], ...]  # a register tile, row by row
# Sample arguments, which give a routine its types: a table of offsets, then A, B and the K loop.
OFFSETS = pointer(np.empty(0, np.int64))
SAMPLE_OPERANDS = (BYTES, OFFSETS, 0), (BYTES, 0, 0, 0), (OFFSETS, 0, 0)


class Microkernels(NamedTuple):
    """The microkernels of one product, as run-time arguments."""

    width: int  # NR: the columns in a panel
    mr: int  # a row count that is not a multiple of it is a little slower
    full: Routine
    edge: Routine  # for the last panel, if that has fewer vectors
    one_tap: Ptr  # the tap table of a plain matrix product
    zeros: Ptr  # a row for accumulators to start from


@dataclass(frozen=True)
class _Variant:
    """The compile-time constants of a microkernel."""

    arithmetic: Arithmetic
    mr: int
    vectors: int  # NR / LANES
    c_type: str
    unpacked_type: str  # of a B that is read in plain rows; empty for a packed B


def tiles(arithmetic: Arithmetic, columns: int, width: int = 0, stored: str = "") -> Microkernels:
    """Microkernels for a B of this many columns. NR is `width`, or else makes the panels as even as can be.

    C has the type `stored`, or else that of the accumulators.
    """
    vectors = max(-(-columns // LANES), 1)
    per_panel = width // LANES or -(-vectors // -(-vectors // MAX_VECTORS))
    return _full_and_edge(arithmetic, vectors, per_panel, MAX_MR, stored or arithmetic.accumulator, "")


def gemv_width(rows: int) -> int:
    """The largest NR for `gemv_microkernels`. Few rows leave registers spare for longer runs of B."""
    return min(GEMV_VECTORS, REGISTERS // 2 // rows) * LANES


def gemv_microkernels(arithmetic: Arithmetic, columns: int, width: int, b_type: str) -> Microkernels:
    """For one or two rows of A, by an unpacked row-major B. K must be a whole number of words.

    B's K stride covers all the rows that make up a word. Nothing is read beyond the last column.
    """
    vectors = -(-columns // LANES)
    per_panel = min(width // LANES, vectors)
    return _full_and_edge(arithmetic, vectors, per_panel, GEMV_ROWS, arithmetic.accumulator, b_type)


def _full_and_edge(
    arithmetic: Arithmetic, vectors: int, per_panel: int, max_mr: int, c_type: str, unpacked_type: str
) -> Microkernels:
    full, edge = (
        _Variant(arithmetic, min(largest_mr(arithmetic, count), max_mr), count, c_type, unpacked_type)
        for count in (per_panel, vectors % per_panel or per_panel)
    )
    return compile_microkernels(_microkernel, per_panel * LANES, full.mr, full, edge)


def compile_microkernels(kernel: Callable[..., None], nr: int, mr: int, full: Any, edge: Any) -> Microkernels:
    """Compile two variants of a function that has the parameters of `_microkernel`."""
    zero = buffer(nr, "s64")
    routines = _compile(kernel, full), _compile(kernel, edge)
    return Microkernels(nr, mr, *routines, one_tap=pointer(zero), zeros=pointer(zero, "u8"))


@cache
def _compile(kernel: Callable[..., None], variant: Any) -> Routine:
    return routine(kernel, 0, 0, *SAMPLE_OPERANDS, (BYTES, OFFSETS, 0, False), (BYTES, 0), variant=variant)


@inline
def multiply(
    tiles: Microkernels, m: int, n: int, a: RowsA, b: AnyPanelB, k: KLoop, c: Rows | Scattered, start: Rows
) -> None:
    """C[i, :n] = start[i, :n] + the sum over taps and K iterations of A[i] times B, for i < m.

    `n` is NR, or the last panel's width. Whole words of A and whole vectors of B are read.
    """
    rows_c = (*c, True) if len(c) == 3 else (c[0], a[1], c[1], False)
    chosen = switch(n > tiles.width - LANES, [lambda: tiles.edge, lambda: tiles.full])
    call(chosen, m, n, as_bytes(a), as_panel(b), k, as_bytes(rows_c), as_bytes(start))


def as_bytes(operand: tuple[Any, ...]) -> tuple[Any, ...]:
    return view(operand[0], "u8"), *operand[1:]


def as_panel(b: AnyPanelB) -> tuple[Any, ...]:
    return as_bytes(b if len(b) == 4 else (*b, b[1]))


def largest_mr(arithmetic: Arithmetic, vectors: int) -> int:
    """The rows of accumulators that fit in the registers beside B's vectors and a broadcast word of A."""
    operands = vectors + 1
    spare = bool(arithmetic.shift) or arithmetic.b == "s16"  # holds the shift, or a product not yet added
    # Without a dot-product instruction, each operand is split in two, and products need registers as well.
    taken = operands + spare if arithmetic.is_native else 2 * operands + 2
    return min(max((REGISTERS - taken) // vectors, 1), MAX_MR)


@compiled
def _microkernel(
    m: int, n: int, a: RowsA, b: PanelB, k: KLoop, c: RowsC, start: Rows, *, variant: _Variant
) -> None:
    row, tile = 0, 0
    while row < m:
        remaining = m - row
        # The last two tiles share their rows evenly, as a very short one could not hide the FMA latency.
        rows = remaining if remaining <= variant.mr else min(variant.mr, (remaining + 1) // 2)
        _tile_of_any_height(variant, rows, row, n, a, prefetch_share(b, variant.vectors, tile), k, c, start)
        row, tile = row + rows, tile + 1


@inline
def _tile_of_any_height(variant: _Variant, rows: int, *rest: Any) -> None:
    switch(rows - 1, [partial(_tile, variant, count + 1, *rest) for count in range(variant.mr)])


def _tile(
    variant: _Variant, rows: int, top: int, n: int, a: RowsA, b: PanelB, k: KLoop, c: RowsC, start: Rows
) -> None:
    """Emit the code of one register tile: its K loop, and then its stores."""
    arithmetic, vectors, per_word = variant.arithmetic, variant.vectors, variant.arithmetic.per_word
    counts = [None] * (vectors - 1) + [n - (vectors - 1) * LANES]  # only the last vector is masked

    def read_unpacked(b_row: Ptr, vector: int) -> Vec:
        corner = view(b_row, variant.unpacked_type) + vector * LANES
        return interleave_rows(corner, b[1] // per_word, per_word, counts[vector], arithmetic.b)

    read = read_unpacked if variant.unpacked_type else _read_packed
    for row, results in enumerate(k_loop(arithmetic, _zeros(arithmetic, rows, vectors), top, a, b, k, read)):
        number = top + row
        first = view(start[0] + number * start[1], arithmetic.accumulator)
        target = view(c[0] + select(c[3], c[1][number], number) * c[2], variant.c_type)
        for column, result, count in zip(range(0, vectors * LANES, LANES), results, counts, strict=True):
            store(target + column, result + load_raw(first + column, count), count)


@inline
def prefetch_share(b: PanelB, vectors: int, tile: int) -> tuple[Any, ...]:
    """B for the nth register tile of a call, which prefetches only the nth cache line of each K iteration."""
    prefetches = (b[2] != 0) & (tile * CACHE_LINE < vectors * VECTOR)
    return b[0], b[1], select(prefetches, b[2] + tile * CACHE_LINE, 0), select(prefetches, b[3], 0)


def _zeros(arithmetic: Arithmetic, rows: int, vectors: int) -> Accumulators:
    return ((zeros(arithmetic.accumulator),) * vectors,) * rows


def _read_packed(b_row: Ptr, vector: int) -> Vec:
    return load_raw(view(b_row, "s32") + vector * LANES)


def k_loop(
    arithmetic: Arithmetic,
    initial: Accumulators,
    top: int,
    a: RowsA,
    b: PanelB,
    k: KLoop,
    read: Callable[[Ptr, int], Vec] = _read_packed,
) -> Accumulators:
    """In an inline function: emit the K loop of the register tile whose first row of A is `top`."""
    (a_start, row_offsets, a_stride), (b_start, b_stride, ahead, ahead_stride) = a, b
    (taps, tap_count, kc), rows, vectors = k, len(initial), len(initial[0])
    a_rows = [a_start + row_offsets[top + row] for row in range(rows)]
    # A small tile is bound by latency, so it alternates between two sets of accumulators.
    sets = 2 if rows * vectors <= arithmetic.latency_bound_accumulators else 1

    def iterate(unroll: int, _: int, carried: tuple[Any, ...]) -> tuple[Any, ...]:
        offset, b_row, upcoming, *tile = carried
        for turn in range(unroll):
            prefetch(upcoming, 2)
            b_words = [read(b_row, vector) for vector in range(vectors)]
            a_words = (arithmetic.shifted(splat(view(row + offset, "s32")[0])) for row in a_rows)
            tile[turn] = tuple(
                tuple(arithmetic.accumulate(old, word, w) for old, w in zip(row, b_words, strict=True))
                for row, word in zip(tile[turn], a_words, strict=True)
            )
            offset, b_row, upcoming = offset + a_stride, b_row + b_stride, upcoming + ahead_stride
        return offset, b_row, upcoming, *tile

    def add_tap(tap: int, tile: tuple[Accumulators, ...]) -> tuple[Accumulators, ...]:
        b_row = b_start + taps[2 * tap + 1]
        carried = repeat(kc // sets, (taps[2 * tap], b_row, b_row + ahead, *tile), partial(iterate, sets))
        return (repeat(kc % sets, carried, partial(iterate, 1)) if sets > 1 else carried)[3:]

    parts = repeat(tap_count, (initial, _zeros(arithmetic, rows, vectors))[:sets], add_tap)
    return tuple(
        tuple(reduce(add, each) for each in zip(*row, strict=True)) for row in zip(*parts, strict=True)
    )
