"""See a tensor of any layout as a batch of matrices, and copy those that the tiles cannot read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..dtypes import NUMPY, Array
from ..epilogue import Grid, Operand
from ..simd import (
    LANES,
    Ptr,
    Team,
    Vec,
    buffer,
    compiled,
    gather,
    inline,
    launch,
    load,
    load_raw,
    pointer,
    share,
    splat,
    store,
    switch,
)
from ..tensors import Role
from ..workspace import Tensors

SAME, CONSECUTIVE, SCATTERED = range(3)  # how far apart the elements of a row lie


@dataclass(frozen=True, eq=False)
class Matrices:
    """Element (b, i, j) is `(memory[batches[b] + rows[i] + columns[j]] - zero point) * scale`."""

    memory: Array
    dtype: str
    batches: Array
    rows: Array
    columns: Array
    constant: bool = False  # so it may be read, and packed, ahead of the timed call
    zero_points: "Matrices | None" = None
    scales: "Matrices | None" = None

    @property
    def transposed(self) -> "Matrices":
        points, scales = (part and part.transposed for part in (self.zero_points, self.scales))
        return replace(self, rows=self.columns, columns=self.rows, zero_points=points, scales=scales)

    @cached_property
    def pitches(self) -> tuple[int, int] | None:
        """The bytes between rows and between columns, if both are even. A lone one counts as contiguous."""
        rows, columns = _spacing(self.rows), _spacing(self.columns)
        return None if rows is None or columns is None else (rows * self.itemsize, columns * self.itemsize)

    @property
    def itemsize(self) -> int:
        return NUMPY[self.dtype].itemsize

    @property
    def is_row_major(self) -> bool:
        """Whether the values themselves lie in evenly spaced, contiguous rows."""
        as_stored = self.zero_points is None and self.scales is None
        return as_stored and self.pitches is not None and self.pitches[1] == self.itemsize

    @property
    def is_nearer_down_columns(self) -> bool:
        return min(len(self.rows), len(self.columns)) > 1 and bool(self.rows[1] < self.columns[1])

    def distinct(self) -> tuple[Array, Array]:
        """The different matrices as one array, and which of them each batch has. The pitches must be even."""
        assert self.pitches
        starts, shared = np.unique(self.batches, return_inverse=True)
        shape, strides = (starts[-1] + 1, len(self.rows), len(self.columns)), (self.itemsize, *self.pitches)
        from_anywhere = np.lib.stride_tricks.as_strided(self.memory, shape, strides)
        spacing = _spacing(starts)
        return from_anywhere[::spacing] if spacing else from_anywhere[starts], shared


def _spacing(offsets: Array) -> int | None:
    steps = np.diff(offsets)
    return 1 if not len(steps) else int(steps[0]) if (steps == steps[0]).all() else None


def matrices(tensors: Tensors, name: str, grid: Grid, dims: tuple[int, ...] = ()) -> Matrices:
    """A tensor, spread over `dims` where it broadcasts or has one value for each group.

    An open layout becomes plain. Only a parameter whose layout is open counts as constant.
    """
    spec, operand = tensors.specs[name], Operand.of(tensors, name)
    dims = dims or spec.dims
    groups = [whole // max(size, 1) or 1 for whole, size in zip(dims, spec.dims, strict=True)]
    axes = tuple(replace(axis, step=axis.step * groups[axis.dim]) for axis in operand.layout.axes)
    spread = replace(operand, layout=replace(operand.layout, dims=dims, axes=axes))
    batches, rows, columns = (spread.offsets(level, dims) for level in grid.levels)
    memory, constant = (
        tensors.memory(name).view(NUMPY[spec.dtype]),
        spec.role is Role.PARAMETER and spec.is_open,
    )
    return Matrices(memory, spec.dtype, batches, rows, columns, constant)


class _Source(NamedTuple):
    memory: Ptr
    batches: Ptr
    rows: Ptr
    columns: Ptr
    spread: int


class _Copy(NamedTuple):
    values: _Source
    zero_points: _Source
    scales: _Source
    out: Ptr
    batches: int
    rows: int
    columns: int


def row_major(source: Matrices, dtype: str, threads: int) -> tuple[Matrices, Callable[[], None]]:
    """Room for the values in plain rows, and the function that copies them there."""
    _, firsts, shared = np.unique(source.batches, return_index=True, return_inverse=True)
    rows, columns = len(source.rows), len(source.columns)
    out = buffer(len(firsts) * rows * columns, dtype)

    def reader(part: Matrices, memory: Array) -> _Source:
        spacing = _spacing(part.columns)
        tables = pointer(part.batches[firsts]), pointer(part.rows), pointer(part.columns)
        return _Source(pointer(memory), *tables, spacing if spacing in (SAME, CONSECUTIVE) else SCATTERED)

    def attribute(part: Matrices | None, neutral: float) -> _Source:
        if part is None:
            tables = 0 * source.batches, 0 * source.rows, 0 * source.columns
            part = Matrices(np.array([neutral]), "f32", *tables)
        return reader(part, part.memory.astype(np.float32))

    parts = reader(source, source.memory), attribute(source.zero_points, 0), attribute(source.scales, 1)
    run = launch(_copy, _Copy(*parts, pointer(out), len(firsts), rows, columns), threads)
    tables = shared * rows * columns, np.arange(rows) * columns, np.arange(columns)
    return Matrices(out, dtype, *tables, source.constant), run


@compiled
def _copy(plan: _Copy, team: Team) -> None:
    start, stop = share(team, plan.batches * plan.rows)
    for line in range(start, stop):
        batch, row = line // plan.rows, line % plan.rows
        for column in range(0, plan.columns, LANES):
            place = batch, row, column, plan.columns - column
            values = (_read(plan.values, place) - _read(plan.zero_points, place)) * _read(plan.scales, place)
            store(plan.out + (line * plan.columns + column), values, plan.columns - column)


@inline
def _read(source: _Source, place: tuple[int, int, int, int]) -> Vec:
    batch, row, column, count = place
    line = source.memory + (source.batches[batch] + source.rows[row])
    ways = [
        lambda: splat(line[0], "f32"),
        lambda: load(line + column, count),
        lambda: gather(line, load_raw(source.columns + column, count), count),
    ]
    return switch(source.spread, ways)
