"""How a kernel's view of its output, as a stack of matrices, maps onto the memory of any tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..harness.workspace import Tensors
from ..simd import LANES, buffer
from ..spec.collapse import collapse
from ..spec.dtypes import Array
from ..spec.layouts import Axis, Layout
from ..spec.tags import LETTERS

Level = tuple[int, ...]  # logical dims, flattened into one index, outermost first


@dataclass(frozen=True)
class Grid:
    """Each dim of the output is in one of the three levels. Vectors run along the columns."""

    outer: Level
    rows: Level
    columns: Level
    aligned: bool = False  # every tile starts at a column that is a multiple of LANES
    row_step: int = 1  # a tile's rows are row, row + row_step and so on
    folds: bool = False  # each row of a tile is `row_step` consecutive rows of the grid, joined end to end

    @property
    def levels(self) -> tuple[Level, Level, Level]:
        return self.outer, self.rows, self.columns

    @property
    def order(self) -> list[int]:
        return [*self.outer, *self.rows, *self.columns]

    @property
    def fold(self) -> int:
        """How many rows of the grid make one row of a tile."""
        return self.row_step if self.folds else 1

    def scratch(self, dims: Sequence[int], count: int = 1) -> Array:
        """Memory for `count` f32 operands in the grid's order. If it folds, their row is repeated too."""
        repeats = self.folds and math.prod(dims[dim] for dim in self.columns) > 1
        sizes = (self.fold if repeats and dim == self.rows[-1] else dims[dim] for dim in self.order)
        return buffer((count, *sizes))

    def operand(self, scratch: Array, dims: Sequence[int]) -> "Operand":
        """One of the operands in `scratch`, seen without the repeats."""
        return Operand.plain(scratch[tuple(slice(dims[dim]) for dim in self.order)], self.order)

    def extents(self, dims: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(dims[dim] for dim in level) for level in self.levels)


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of the output's rank, which broadcasts along its dims of 1."""

    array: Array
    layout: Layout
    dtype: str

    @classmethod
    def of(cls, tensors: Tensors, name: str) -> Self:
        return cls(tensors[name], tensors.layout(name), tensors.specs[name].dtype)

    @classmethod
    def plain(cls, array: Array, order: Sequence[int], dtype: str = "f32") -> Self:
        """An array whose axes are the logical dims in this order."""
        pairs = zip(order, array.shape, array.strides, strict=True)
        axes = tuple(Axis(dim, size, 1, stride // array.itemsize) for dim, size, stride in pairs)
        dims = tuple(array.shape[order.index(dim)] for dim in range(array.ndim))
        return cls(array, Layout(dims, dims, axes, "".join(LETTERS[dim] for dim in order)), dtype)

    @property
    def order(self) -> list[int]:
        """The dims as they are stored, outermost first. A blocked dim counts at its innermost block."""
        varying = [axis.dim for axis in self.layout.axes if axis.index_stride == 1 and axis.size > 1]
        return [*(dim for dim in range(len(self.layout.dims)) if dim not in varying), *varying]

    def axes(self, dim: int) -> list[Axis]:
        """The storage axes of a dim that hold more than one element, outermost first."""
        size = self.layout.dims[dim]
        return [
            axis
            for axis in self.layout.axes
            if axis.dim == dim and axis.size > 1 and axis.index_stride < size
        ]

    def offsets(self, level: Level, dims: Sequence[int]) -> Array:
        """The offset in elements of each index of a level."""
        table = np.zeros(1, np.int64)
        for dim in level:
            indices = np.arange(dims[dim])
            along = sum((indices // a.index_stride % a.size * a.stride for a in self.axes(dim)), 0 * indices)
            table = np.add.outer(table, along).ravel()
        return table

    def stride(self, level: Level, dims: Sequence[int]) -> int | None:
        """The stride in elements of a level; None if its dims do not collapse into one."""
        dimensions = []
        for dim in reversed(level):
            axes = collapse((axis.size, (axis.stride,)) for axis in reversed(self.axes(dim)))
            if len(axes) > 1:
                return None
            dimensions.append((max(dims[dim], 1), axes[0][1] if axes else (0,)))
        (_, (stride,)), *others = collapse(dimensions) or [(1, (0,))]
        return None if others else stride

    def column_stride(self, grid: Grid, dims: Sequence[int]) -> int | None:
        """A vector's offset, divided by its first column; None unless lanes are contiguous or broadcast."""
        if (stride := self.stride(grid.columns, dims)) is not None:
            return stride if stride <= 1 else None
        match [self.axes(dim) for dim in grid.columns if dims[dim] > 1]:
            case [[blocks, block]] if grid.aligned and (block.size, block.stride) == (LANES, 1):
                return blocks.stride // LANES
        return None


def run_lengths(offsets: Array) -> Array:
    """For each index, how many from there on are contiguous in memory, up to LANES."""
    indices = np.arange(len(offsets))
    ends = np.append(np.flatnonzero(np.diff(offsets) != 1) + 1, len(offsets))
    return np.asarray(np.minimum(ends[np.searchsorted(ends, indices, "right")] - indices, LANES), np.int8)


def ranked(array: Array, rank: int) -> Array:
    """The array with leading dims of 1 up to `rank`, as NumPy would broadcast it."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def packed_constants(arrays: Sequence[Array], grid: Grid, dims: tuple[int, ...]) -> tuple[Operand, int]:
    """Pack constants so that they are regular in the grid. Gives the first, and the offset to the next."""
    shape = np.broadcast_shapes((1,) * len(dims), *(array.shape for array in arrays))
    levels = grid.rows, grid.columns, *((dim,) for dim in grid.outer)
    varying = {dim for level in levels if any(shape[dim] != 1 for dim in level) for dim in level}
    kept = tuple(size if dim in varying else 1 for dim, size in enumerate(dims))
    stack = grid.scratch(kept, len(arrays))
    for number, array in enumerate(arrays):
        stack[number] = np.broadcast_to(array, kept).transpose(grid.order)
    return grid.operand(stack[0, ...], kept), stack[0].size
