"""Where each element of a tensor lies in memory."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...errors import Invalid
from .dtypes import Array
from .tags import LETTERS, letter_tag, split


@dataclass(frozen=True)
class Axis:
    """One axis of storage: a whole logical dim, the index of its block, or the index within a block."""

    dim: int
    size: int
    index_stride: int  # logical indices from one position to the next
    stride: int  # elements from one position to the next


@dataclass(frozen=True)
class Layout:
    dims: tuple[int, ...]
    padded: tuple[int, ...]  # dims, rounded up to whole blocks
    axes: tuple[Axis, ...]  # outermost first
    tag: str  # in letters

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def span(self) -> int:
        """Elements from the first to the last, with padding and gaps."""
        if 0 in self.dims:
            return 0
        return 1 + sum((axis.size - 1) * axis.stride for axis in self.axes)

    @cached_property
    def has_gaps(self) -> bool:
        return self.span != math.prod(self.padded)

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self.axes)), key=lambda i: (self.axes[i].dim, i))

    @cached_property
    def is_in_order(self) -> bool:
        """Whether memory holds just the elements, in the order of their logical indices."""
        dims = [axis.dim for axis in self.axes if axis.size > 1]
        return dims == sorted(dims) and self.span == math.prod(self.dims)

    def _by_dim(self, storage: Array) -> Array:
        return storage.transpose(self._order)

    def write(self, storage: Array, logical: Array) -> None:
        """Store a logical array, with zeros in the padding."""
        if self.padded != self.dims:
            whole = np.zeros(self.padded, logical.dtype)
            whole[tuple(map(slice, self.dims))] = logical
            logical = whole
        target = self._by_dim(storage)
        target[...] = logical.reshape(target.shape)

    def read_padded(self, storage: Array) -> Array:
        return self._by_dim(storage).reshape(self.padded)

    def read(self, storage: Array) -> Array:
        """The logical array: a view where the layout has no blocks."""
        return self.read_padded(storage)[tuple(map(slice, self.dims))]


@lru_cache(maxsize=1024)
def from_tag(dims: tuple[int, ...], tag: str) -> Layout:
    letters = letter_tag(tag, len(dims))
    outer, blocks = split(letters)
    covered, inner_first, stride = [1] * len(dims), [], 1
    for size, letter in [*reversed(blocks), *((0, letter.lower()) for letter in reversed(outer))]:
        dim = LETTERS.index(letter)
        size = size or -(-dims[dim] // covered[dim])
        inner_first.append(Axis(dim, size, covered[dim], stride))
        covered[dim] *= size
        stride *= size
    return Layout(tuple(dims), tuple(covered), tuple(reversed(inner_first)), letters)


def from_strides(dims: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    if len(strides) != len(dims):
        raise Invalid(f"{len(strides)} strides for {len(dims)} dims")
    order = sorted(range(len(dims)), key=lambda dim: (-strides[dim], dims[dim] == 1))
    axes = tuple(Axis(dim, dims[dim], 1, strides[dim]) for dim in order)
    reach = 1
    for axis in reversed(axes):
        if axis.size > 1 and axis.stride < reach:
            raise Invalid("the strides make elements overlap")
        reach += max(axis.size - 1, 0) * axis.stride
    return Layout(tuple(dims), tuple(dims), axes, "".join(LETTERS[dim] for dim in order))


def same_places(first: Layout, second: Layout) -> bool:
    """Whether two layouts put every element in the same place."""
    return [axis for axis in first.axes if axis.size > 1] == [axis for axis in second.axes if axis.size > 1]
