"""Zero-point compensation: the terms that zero points add to integer accumulators."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..simd import LANES, Ptr, compiled, load_raw, pointer, store, view
from ..spec.dtypes import NUMPY, Array
from .matrices import Matrices
from .microkernels.dot_product import dot_microkernels
from .microkernels.formats import WORD, Arithmetic
from .microkernels.outer_product import VECTOR, Microkernels, PanelB, RowsA, multiply, tiles


@dataclass(frozen=True)
class ZeroPoints:
    """One for all of A, and one for all of B or for each of its columns."""

    a: int = 0
    b: Array | None = None


NO_ZERO_POINTS = ZeroPoints()


class Correction(NamedTuple):
    """The compensation that cannot be computed ahead of time.

    C[i, j] -= a_zero * (the sum of B's column j) + b_zeros[j] * ((the sum of A's row i) - row_base)
    """

    a_zero: int
    has_b_zeros: bool
    b_zeros: Ptr
    row_base: int
    a_ones: Ptr  # multiplied by B, it sums the columns; its elements are 1 after the arithmetic's shift
    b_ones: Ptr  # likewise sums the rows of A
    row_tiles: Microkernels  # which multiply by `b_ones`
    is_start: bool  # accumulators start from it: only the column term exists, and it is complete in time
    is_pass: bool  # it is applied in a separate pass over the buffered accumulators


def correction(
    arithmetic: Arithmetic, b: Matrices, points: ZeroPoints, chosen: Microkernels, dots: bool, splits_k: bool
) -> Correction:
    """`dots` says whether the `chosen` microkernels are the dot-product ones."""
    k, a_zero = len(b.rows), points.a + arithmetic.shift
    b_zeros, sums_columns = np.zeros(len(b.columns) + LANES, np.int32), bool(a_zero) and not b.constant
    if has_b_zeros := points.b is not None:
        b_zeros[:-LANES] = points.b
        chosen = (
            dot_microkernels(arithmetic, (arithmetic.a, "s8"), LANES, 1) if dots else tiles(arithmetic, 1)
        )
    is_pass = has_b_zeros or (sums_columns and splits_k)
    padding = 0 if dots else -k % arithmetic.per_word  # the zeros that fill A's last word get the shift too
    ones = np.ones(VECTOR + k * (dots and arithmetic.accumulator == "s32"), NUMPY[arithmetic.b])
    return Correction(
        a_zero=a_zero * sums_columns,
        has_b_zeros=has_b_zeros,
        b_zeros=pointer(b_zeros),
        row_base=k * a_zero + padding * arithmetic.shift,
        a_ones=pointer(np.full_like(ones, 1 - arithmetic.shift), "u8"),
        b_ones=pointer(ones, "u8"),
        row_tiles=chosen,
        is_start=sums_columns and not is_pass,
        is_pass=is_pass,
    )


@compiled
def sum_rows(plan: Correction, a: RowsA, rows: int, words: int, sums: Ptr) -> None:
    tiles = plan.row_tiles
    multiply(
        tiles, rows, 1, a, (plan.b_ones, 0, 0), (tiles.one_tap, 1, words), (sums, WORD), (tiles.zeros, 0)
    )


@compiled
def sum_columns(
    plan: Correction, tiles: Microkernels, panel: PanelB, part: tuple[int, int, bool], columns: int, sums: Ptr
) -> None:
    """Add one part of K to a panel's column sums. `part` is its first K iteration, KC, and if it is the last.

    After the last part, `sums` holds the term to add to each column of C.
    """
    (k0, kc, is_last), c = part, (view(sums, "u8"), 0)
    ones, start = (plan.a_ones, tiles.one_tap, 0), c if k0 else (tiles.zeros, 0)
    multiply(tiles, 1, columns, ones, (panel[0], panel[1], 0), (tiles.one_tap, 1, kc), c, start)
    if is_last:
        for column in range(0, columns, LANES):
            store(sums + column, load_raw(sums + column) * -plan.a_zero)


@compiled
def correct(plan: Correction, c: Ptr, pitch: int, m: int, first: int, n: int, sums: tuple[Ptr, Ptr]) -> None:
    """Compensate m x n accumulators that start at column `first`, from `sum_rows` and `sum_columns`."""
    row_sums, column_sums = sums
    for column in range(0, n, LANES):
        common, zeros = load_raw(column_sums + column), load_raw(plan.b_zeros + (first + column))
        for row in range(m):
            place = view(c + row * pitch, "s32") + column
            store(place, load_raw(place) + common - zeros * (row_sums[row] - plan.row_base))
