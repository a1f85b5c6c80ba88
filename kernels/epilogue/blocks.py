"""See a layout with one block as a plain one with a dim more, so that any grid is regular in it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..dtypes import Array
from ..layouts import Axis, Layout
from .actions import Action
from .chain import Operation, tensors_of
from .grid import Operand, ranked


def _split_dims(dims: Sequence[int], block: Axis, size: int) -> tuple[int, ...]:
    parts = (1, 1) if size == 1 else (size // block.size, block.size)
    return (*dims[: block.dim], *parts, *dims[block.dim + 1 :])


def _split(operand: Operand, output: Layout) -> Operand:
    """The same memory, with the dim of the output's block as two."""
    layout, block, axes = operand.layout, output.axes[-1], []
    dim = block.dim
    size = (
        layout.padded[dim]
        if layout.dims[dim] == output.dims[dim] and layout.padded[dim] == output.padded[dim]
        else 1
    )
    for axis in layout.axes:
        if axis.dim != dim:
            axes.append(replace(axis, dim=axis.dim + (axis.dim > dim)))
        elif size > 1 and axis.size > 1:
            inner = block.size if axis.step == 1 else 1
            axes += [
                Axis(dim, axis.size // inner, 1, axis.stride * inner),
                Axis(dim + 1, inner, 1, axis.stride),
            ]
    dims, padded = (_split_dims(sizes, block, size) for sizes in (layout.dims, layout.padded))
    return replace(operand, layout=Layout(dims, padded, tuple(axes), ""))


def unblocked(operations: Sequence[Operation], output: Operand) -> tuple[list[Operation], Operand]:
    """The same work with the block as a dim of its own; unchanged unless all tensors allow that.

    The padding then counts as elements, which one more operation sets to zero.
    """
    layout, block = output.layout, output.layout.axes[-1]
    dim, rank, size = block.dim, len(layout.dims), layout.padded[block.dim]

    def allows(other: Layout) -> bool:
        steps = {axis.step for axis in other.axes if axis.dim == dim}
        return other.dims[dim] == 1 or (other.padded[dim] == size and steps <= {1, block.size})

    has_one_block = len(layout.axes) == rank + 1 and block.size > 1 and output.dtype != "bit"
    if not (has_one_block and size and all(allows(operand.layout) for operand in tensors_of(operations))):
        return list(operations), output

    def split_constant(array: Array) -> Array:
        array = ranked(array, rank)
        if array.shape[dim] > 1:
            array = np.pad(array, [(0, (size - array.shape[dim]) * (i == dim)) for i in range(rank)])
        return array.reshape(_split_dims(array.shape, block, array.shape[dim]))

    if size > layout.dims[dim]:
        live = (np.arange(size) < layout.dims[dim]).reshape([size if i == dim else 1 for i in range(rank)])
        operations = [*operations, Operation(Action("mask"), constants=(live,))]
    return [
        replace(
            operation,
            tensor=operation.tensor and _split(operation.tensor, layout),
            constants=tuple(map(split_constant, operation.constants)),
        )
        for operation in operations
    ], _split(output, layout)
