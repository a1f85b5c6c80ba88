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
    row_step: int = 1  # from one row of a tile to its next
    folds: bool = False  # a tile's rows start at multiples of the step, and each runs on up to the next

    @property
    def levels(self) -> tuple[Level, Level, Level]:
        return self.outer, self.rows, self.columns

    @property
    def order(self) -> list[int]:
        return [*self.outer, *self.rows, *self.columns]

    @property
    def fold(self) -> int:
        """The rows in each row of a tile."""
        return self.row_step if self.folds else 1

    def room(self, dims: Sequence[int], count: int = 1) -> Array:
        """For some f32 operands, stored in this order. Under a fold, their one row is there several times."""
        shared = self.folds and math.prod(dims[dim] for dim in self.columns) > 1
        sizes = (self.fold if shared and dim == self.rows[-1] else dims[dim] for dim in self.order)
        return buffer((count, *sizes))

    def operand(self, room: Array, dims: Sequence[int]) -> "Operand":
        return Operand.plain(room[tuple(slice(dims[dim]) for dim in self.order)], self.order)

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
        """The dims as they are stored, outermost first. A blocked one stands where its last block does."""
        moving = [axis.dim for axis in self.layout.axes if axis.step == 1 and axis.size > 1]
        return [*(dim for dim in range(len(self.layout.dims)) if dim not in moving), *moving]

    def axes(self, dim: int) -> list[Axis]:
        """Those of a dim along which there is more than one element, outermost first."""
        size = self.layout.dims[dim]
        return [axis for axis in self.layout.axes if axis.dim == dim and axis.size > 1 and axis.step < size]

    def offsets(self, level: Level, dims: Sequence[int]) -> Array:
        """The elements from the tensor's start to each index of a level."""
        table = np.zeros(1, np.int64)
        for dim in level:
            indices = np.arange(dims[dim])
            along = sum((indices // a.step % a.size * a.stride for a in self.axes(dim)), 0 * indices)
            table = np.add.outer(table, along).ravel()
        return table

    def stride(self, level: Level, dims: Sequence[int]) -> int | None:
        """The elements from each index of a level to the next; None if that varies."""
        dimensions = []
        for dim in reversed(level):
            axes = collapse((axis.size, (axis.stride,)) for axis in reversed(self.axes(dim)))
            if len(axes) > 1:
                return None
            dimensions.append((max(dims[dim], 1), axes[0][1] if axes else (0,)))
        (_, (stride,)), *others = collapse(dimensions) or [(1, (0,))]
        return None if others else stride

    def column_stride(self, grid: Grid, dims: Sequence[int]) -> int | None:
        """What a vector's first column counts for, if its lanes are all adjacent or all the same (0)."""
        if (stride := self.stride(grid.columns, dims)) is not None:
            return stride if stride <= 1 else None
        match [self.axes(dim) for dim in grid.columns if dims[dim] > 1]:
            case [[blocks, block]] if grid.aligned and (block.size, block.stride) == (LANES, 1):
                return blocks.stride // LANES
        return None


def runs(offsets: Array) -> Array:
    """For each index, how many from there on are adjacent in memory, up to a vector's worth."""
    indices = np.arange(len(offsets))
    ends = np.append(np.flatnonzero(np.diff(offsets) != 1) + 1, len(offsets))
    return np.asarray(np.minimum(ends[np.searchsorted(ends, indices, "right")] - indices, LANES), np.int8)


def ranked(array: Array, rank: int) -> Array:
    """With leading dims of 1, as NumPy would broadcast it."""
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def packed(arrays: Sequence[Array], grid: Grid, dims: tuple[int, ...]) -> tuple[Operand, int]:
    """Constants that broadcast to `dims`, laid out to suit the grid: the first, and their distance."""
    shape = np.broadcast_shapes((1,) * len(dims), *(array.shape for array in arrays))
    levels = grid.rows, grid.columns, *((dim,) for dim in grid.outer)
    varying = {dim for level in levels if any(shape[dim] != 1 for dim in level) for dim in level}
    kept = tuple(size if dim in varying else 1 for dim, size in enumerate(dims))
    stack = grid.room(kept, len(arrays))
    for number, array in enumerate(arrays):
        stack[number] = np.broadcast_to(array, kept).transpose(grid.order)
    return grid.operand(stack[0, ...], kept), stack[0].size
