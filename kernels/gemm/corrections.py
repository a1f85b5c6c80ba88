"""What zero points take off integer sums."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..simd import LANES, Ptr, compiled, load_raw, pointer, store, view
from ..spec.dtypes import NUMPY, Array
from .matrices import Matrices
from .microkernels.dot_product import dot_tiles
from .microkernels.formats import WORD, Arithmetic
from .microkernels.outer_product import VECTOR, Left, Microkernels, PanelB, multiply, tiles


@dataclass(frozen=True)
class ZeroPoints:
    """One for all of A, and one for all of B or for each of its columns."""

    a: int = 0
    b: Array | None = None


NO_ZERO_POINTS = ZeroPoints()


class Correction(NamedTuple):
    """The part that cannot be known ahead.

    sums[i, j] -= a_zero * column sums[j] + b_zeros[j] * (row sums[i] - row_base)
    """

    a_zero: int
    has_b_zeros: bool
    b_zeros: Ptr
    row_base: int
    a_ones: Ptr  # a row that counts as ones once shifted
    b_ones: Ptr
    row_tiles: Microkernels  # for one column
    is_start: bool  # there is only the columns' part, and it is whole before a tile starts from it
    is_pass: bool  # else it takes a pass over the sums


def correction(
    arithmetic: Arithmetic,
    b: Matrices,
    zero_points: ZeroPoints,
    chosen: Microkernels,
    dots: bool,
    in_parts: bool,
) -> Correction:
    """For the `chosen` tiles, which may be `dots`, and may go through the depth `in_parts`."""
    depth, a_zero = len(b.rows), zero_points.a + arithmetic.shift
    b_zeros, sums_columns = np.zeros(len(b.columns) + LANES, np.int32), bool(a_zero) and not b.constant
    if has_b_zeros := zero_points.b is not None:
        b_zeros[:-LANES] = zero_points.b
        chosen = dot_tiles(arithmetic, (arithmetic.a, "s8"), LANES, 1) if dots else tiles(arithmetic, 1)
    is_pass = has_b_zeros or (sums_columns and in_parts)
    padding = 0 if dots else -depth % arithmetic.per_word  # which a tile shifts as well
    ones = np.ones(VECTOR + depth * (dots and arithmetic.accumulator == "s32"), NUMPY[arithmetic.b])
    return Correction(
        a_zero=a_zero * sums_columns,
        has_b_zeros=has_b_zeros,
        b_zeros=pointer(b_zeros),
        row_base=depth * a_zero + padding * arithmetic.shift,
        a_ones=pointer(np.full_like(ones, 1 - arithmetic.shift), "u8"),
        b_ones=pointer(ones, "u8"),
        row_tiles=chosen,
        is_start=sums_columns and not is_pass,
        is_pass=is_pass,
    )


@compiled
def sum_rows(plan: Correction, a: Left, rows: int, steps: int, totals: Ptr) -> None:
    tiles = plan.row_tiles
    multiply(
        tiles, rows, 1, a, (plan.b_ones, 0, 0), (tiles.one_tap, 1, steps), (totals, WORD), (tiles.zeros, 0)
    )


@compiled
def sum_columns(
    plan: Correction,
    tiles: Microkernels,
    panel: PanelB,
    part: tuple[int, int, bool],
    columns: int,
    totals: Ptr,
) -> None:
    """Add a `part` of a panel: its first step, its steps, and whether it is the last.

    After that one, the totals are what must be added to each column's sums.
    """
    (step, steps, is_last), c = part, (view(totals, "u8"), 0)
    ones, start = (plan.a_ones, tiles.one_tap, 0), c if step else (tiles.zeros, 0)
    multiply(tiles, 1, columns, ones, (panel[0], panel[1], 0), (tiles.one_tap, 1, steps), c, start)
    if is_last:
        for column in range(0, columns, LANES):
            store(totals + column, load_raw(totals + column) * -plan.a_zero)


@compiled
def correct(
    plan: Correction, sums: Ptr, pitch: int, rows: int, first: int, columns: int, totals: tuple[Ptr, Ptr]
) -> None:
    """A block of sums that starts at column `first`, with the totals of its rows and of its columns."""
    row_sums, column_sums = totals
    for column in range(0, columns, LANES):
        common, zeros = load_raw(column_sums + column), load_raw(plan.b_zeros + (first + column))
        for row in range(rows):
            place = view(sums + row * pitch, "s32") + column
            store(place, load_raw(place) + common - zeros * (row_sums[row] - plan.row_base))
