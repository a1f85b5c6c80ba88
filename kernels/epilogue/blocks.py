"""View a layout with one block as a plain layout with an extra dim: nChw16c as n, C, h, w, c."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..spec.dtypes import Array
from ..spec.layouts import Axis, Layout
from .chain import Operation, loading, tensors_of
from .codegen.actions import Action
from .grid import Operand, ranked

MANY_BLOCKS = 8  # from here on, a second pass over the last block costs less than masking every block


def _split_dims(dims: Sequence[int], block: Axis, size: int) -> tuple[int, ...]:
    parts = (1, 1) if size == 1 else (size // block.size, block.size)
    return (*dims[: block.dim], *parts, *dims[block.dim + 1 :])


def _split(operand: Operand, output: Layout) -> Operand:
    """The same memory, with the output's blocked dim split in two: the blocks, and the index within one."""
    layout, block, axes = operand.layout, output.axes[-1], []
    dim = block.dim
    spans_dim = (layout.dims[dim], layout.padded[dim]) == (output.dims[dim], output.padded[dim])
    size = layout.padded[dim] if spans_dim else 1
    for axis in layout.axes:
        if axis.dim != dim:
            axes.append(replace(axis, dim=axis.dim + (axis.dim > dim)))
        elif size > 1 and axis.size > 1:
            inner = block.size if axis.index_stride == 1 else 1
            axes.append(Axis(dim, axis.size // inner, 1, axis.stride * inner))
            axes.append(Axis(dim + 1, inner, 1, axis.stride))
    dims, padded = (_split_dims(sizes, block, size) for sizes in (layout.dims, layout.padded))
    return replace(operand, layout=Layout(dims, padded, tuple(axes), ""))


def unblocked(operations: Sequence[Operation], output: Operand) -> tuple[list[Operation], Operand]:
    """The same work with the block as a dim of its own; unchanged if any tensor's layout forbids it.

    The padding then counts as data, so a last `mask` operation sets it to zero.
    """
    layout, block = output.layout, output.layout.axes[-1]
    dim, rank, size = block.dim, len(layout.dims), layout.padded[block.dim]

    def allows(other: Layout) -> bool:
        index_strides = {axis.index_stride for axis in other.axes if axis.dim == dim}
        return other.dims[dim] == 1 or (other.padded[dim] == size and index_strides <= {1, block.size})

    has_one_block = len(layout.axes) == rank + 1 and block.size > 1 and output.dtype != "bit"
    if not (has_one_block and size and all(allows(operand.layout) for operand in tensors_of(operations))):
        return list(operations), output

    def split_constant(array: Array) -> Array:
        array = ranked(array, rank)
        if array.shape[dim] > 1:
            array = np.pad(array, [(0, (size - array.shape[dim]) * (i == dim)) for i in range(rank)])
        return array.reshape(_split_dims(array.shape, block, array.shape[dim]))

    if size > layout.dims[dim]:
        has_data = (np.arange(size) < layout.dims[dim]).reshape(
            [size if i == dim else 1 for i in range(rank)]
        )
        operations = [*operations, Operation(Action("mask"), constants=(has_data,))]
    return [
        replace(
            operation,
            tensor=operation.tensor and _split(operation.tensor, layout),
            constants=tuple(map(split_constant, operation.constants)),
        )
        for operation in operations
    ], _split(output, layout)


def padding_passes(operations: Sequence[Operation], output: Operand) -> list[tuple[list[Operation], Operand]]:
    """The passes to make after `unblocked`: one, or with many blocks, a second that masks the last block."""
    *others, last = operations
    layout = output.layout
    varying = [dim for has_data in last.constants for dim, size in enumerate(has_data.shape) if size > 1]
    if last.action.name != "mask" or layout.dims[varying[0]] < MANY_BLOCKS or len(varying) < 2:
        return [(list(operations), output)]
    dim = varying[0]
    (blocks,) = output.axes(dim)
    dims = tuple(1 if i == dim else size for i, size in enumerate(layout.dims))
    axes = tuple(replace(axis, size=1) if axis == blocks else axis for axis in layout.axes)
    memory = output.array.reshape(-1)[(blocks.size - 1) * blocks.stride :]
    block = Operand(memory, Layout(dims, dims, axes, ""), output.dtype)
    clearing = replace(last, constants=(last.constants[0].take([-1], dim),))
    return [(others, output), ([loading(block), clearing], block)]
