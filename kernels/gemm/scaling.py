"""Apply B's scales and zero points to each panel just after it is packed, while it is in the cache.

Those that vary within a sum cannot wait for the epilogue, and a scaled copy of all of B would go to memory.
"""

import math
from typing import NamedTuple

import numpy as np

from ..copy.operands import SRC_SCALE, SRC_ZERO_POINT
from ..simd import (
    LANES,
    Ptr,
    Vec,
    bitcast,
    buffer,
    compiled,
    inline,
    interleave,
    load,
    narrow,
    pointer,
    routine,
    store,
    view,
)
from ..simd.links import follow, link
from ..spec.dtypes import Array
from .matrices import Matrices
from .microkernels.formats import Arithmetic

SHORTEST_RUN = 16  # of rows that share their values; else the tables would outweigh B


class PanelScaling(NamedTuple):
    """Tables with a row for each run of K iterations that share their scales and zero points."""

    code: int = 0  # or 0, if there is nothing to do
    run: int = 0
    stride: int = 0
    scales: Ptr = pointer(np.empty(0, np.float32))
    zero_points: Ptr = pointer(np.empty(0, np.float32))


def scales_panels(arithmetic: Arithmetic, b: Matrices) -> bool:
    """Whether B's parameters can be left to `scaling`."""
    grid = b.grid
    if b.constant or not b.parameters or arithmetic.accumulator != "f32" or len(grid.rows + grid.columns) > 2:
        return False
    if any(operand.layout.dims[dim] > 1 for _, operand in b.parameters for dim in grid.outer):
        return False
    is_plain = b.bare.is_row_major or b.bare.transposed.is_row_major
    return is_plain and _run(b) >= SHORTEST_RUN and _run(b) % arithmetic.per_word == 0


def _run(b: Matrices) -> int:
    counts = (operand.layout.dims[b.grid.rows[0]] for _, operand in b.parameters)
    return math.gcd(*(len(b.rows) // max(count, 1) for count in counts))


def scaling(arithmetic: Arithmetic, b: Matrices) -> PanelScaling:
    if not b.parameters:
        return PanelScaling()
    shape = len(b.rows) // _run(b), len(b.columns)

    def table(role: int, otherwise: float) -> Array:
        values = np.full((1, 1), otherwise)
        if operand := dict(b.parameters).get(role):
            values = np.moveaxis(operand.layout.read(operand.array), b.grid.rows + b.grid.columns, (-2, -1))
            values = values.reshape(values.shape[-2:])
        for axis, size in enumerate(shape):
            values = np.repeat(values, size // values.shape[axis], axis)
        padded = buffer((shape[0], shape[1] + LANES))
        padded[:, :-LANES] = values
        return padded

    tables = pointer(table(SRC_SCALE, 1)), pointer(table(SRC_ZERO_POINT, 0))
    code = routine(_scale, PanelScaling(), pointer(np.empty(0, np.uint8)), 0, 0, 0, 0, 0, dtype=arithmetic.b)
    return PanelScaling(link(code), _run(b) // arithmetic.per_word, shape[1] + LANES, *tables)


@compiled
def scale_panel(
    plan: PanelScaling, panel: Ptr, pitch: int, k0: int, kc: int, column: int, columns: int
) -> None:
    """A packed part of B that starts at this K iteration and column."""
    if plan.code:
        follow(plan.code, plan, panel, pitch, k0, kc, column, columns)


@compiled
def _scale(
    plan: PanelScaling, panel: Ptr, pitch: int, k0: int, kc: int, column: int, columns: int, *, dtype: str
) -> None:
    for run in range(k0 // plan.run, (k0 + kc - 1) // plan.run + 1):
        first, last = max(run * plan.run - k0, 0), min((run + 1) * plan.run - k0, kc)
        for offset in range(0, columns, LANES):
            place = run * plan.stride + column + offset
            scales, zero_points = load(plan.scales + place), load(plan.zero_points + place)
            for each in range(first, last):
                _scale_words(view(panel + each * pitch, "f32") + offset, scales, zero_points, dtype)


@inline
def _scale_words(words: Ptr, scales: Vec, zero_points: Vec, dtype: str) -> None:
    if dtype == "f32":
        store(words, (load(words) - zero_points) * scales)
        return
    pairs = bitcast(load(words), "s32")
    halves = [(bitcast(half, "f32") - zero_points) * scales for half in (pairs << 16, pairs & -0x10000)]
    store(view(words, dtype), interleave([narrow(half, dtype) for half in halves]))
