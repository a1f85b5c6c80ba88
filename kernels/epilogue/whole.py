"""Run a chain of operations over whole tensors. Such a chain is all that eltwise and binary are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..dtypes import Array
from ..layouts import Axis, Layout
from ..simd import LANES, Ptr, Team, buffer, compiled, fence, launch, share
from .assembly import NO_TILE
from .chain import Operation, loading
from .grid import Grid, Level, Operand
from .group import SIZE
from .program import Epilogue, assemble, write

GROUP = SIZE * LANES
TILE = 4096  # elements: the rows' tails then follow their bodies while these are still in the first cache
PARALLEL_WORK = 16_384  # elements of a cheap operation that take longer than waking a thread does
TRANSCENDENTAL_WORK = 4
STREAMED_BYTES = 32 << 20  # more traffic than the last cache holds
SHORT_ROW = 3 * LANES  # below this, masks and empty lanes cost more than repeating a small operand does


class Plan(NamedTuple):
    epilogue: Epilogue
    no_tile: Ptr
    lines: int  # all the rows of all the outer indices
    rows: int
    columns: int
    height: int  # of a tile
    shares_columns: bool  # else threads share the lines
    streams: bool


@compiled
def _sweep(plan: Plan, team: Team) -> None:
    (line, last_line), first, last = share(team, plan.lines), 0, plan.columns
    if plan.shares_columns:
        first, last = share(team, -(-plan.columns // GROUP))
        line, last_line, first, last = 0, plan.lines, first * GROUP, min(last * GROUP, plan.columns)
    outer, row = line // plan.rows, line % plan.rows
    while line < last_line:
        rows = min(plan.height, plan.rows - row, last_line - line)
        write(plan.epilogue, plan.no_tile, 0, outer, row, first, rows, last - first)
        line, row = line + rows, row + rows
        if row == plan.rows:
            outer, row = outer + 1, 0
    if plan.streams:
        fence()


def _split_dims(dims: tuple[int, ...], dim: int, block: int) -> tuple[int, ...]:
    inner = min(dims[dim], block)
    return (*dims[:dim], dims[dim] // inner, inner, *dims[dim + 1 :])


def _split(operand: Operand, dim: int, block: int) -> Operand:
    """The same memory with a dim seen as two: its blocks, and the elements of one."""
    axes = []
    for axis in operand.layout.axes:
        if axis.dim != dim:
            axes.append(replace(axis, dim=axis.dim + (axis.dim > dim)))
            continue
        inner = min(axis.size, max(block // axis.step, 1))
        axes.append(Axis(dim, axis.size // inner, axis.step * inner // block or 1, axis.stride * inner))
        axes.append(Axis(dim + 1, inner, axis.step, axis.stride))
    dims, padded = (_split_dims(sizes, dim, block) for sizes in (operand.layout.dims, operand.layout.padded))
    return replace(operand, layout=Layout(dims, padded, tuple(axes), ""))


def _unblocked(operations: Sequence[Operation], output: Operand) -> tuple[Sequence[Operation], Operand]:
    """Make the output's block a dim of its own, where all tensors allow that."""
    block, layout = output.layout.axes[-1], output.layout
    alike = all(
        axis.step in (1, block.size) and operand.layout.padded[block.dim] == operand.layout.dims[block.dim]
        for operand in (output, *_tensors(operations))
        for axis in operand.layout.axes
        if axis.dim == block.dim
    )
    if not alike or block.size == layout.dims[block.dim] or layout.padded != layout.dims:
        return operations, output

    def split(operation: Operation) -> Operation:
        shapes = [_shape(array, len(layout.dims)) for array in operation.constants]
        dims = [_split_dims(shape, block.dim, block.size) for shape in shapes]
        tensor = operation.tensor and _split(operation.tensor, block.dim, block.size)
        return replace(operation, tensor=tensor, constants=tuple(map(np.reshape, operation.constants, dims)))

    return list(map(split, operations)), _split(output, block.dim, block.size)


def _shape(array: Array, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - array.ndim) + array.shape


def _tensors(operations: Sequence[Operation]) -> list[Operand]:
    return [operation.tensor for operation in operations if operation.tensor]


def _grid(operations: Sequence[Operation], output: Operand) -> Grid:
    """In the output's order: the longest columns, then rows, along which the operands stay regular."""
    dims, operands = output.layout.dims, [output, *_tensors(operations)]
    order = [dim for dim in output.order if dims[dim] > 1]
    patterns = [_shape(array, len(dims)) for operation in operations for array in operation.constants]

    def take(is_regular: Callable[[Operand, Level], bool]) -> Level:
        level = tuple(order[-1:])
        regular = [operand for operand in operands if is_regular(operand, level)]
        while len(level) < len(order):
            longer = (order[-len(level) - 1], *level)
            even = all(len({pattern[dim] == 1 for dim in longer}) == 1 for pattern in patterns)
            short = math.prod(dims[dim] for dim in level) < SHORT_ROW
            if not (short or (even and regular == operands)) or not all(
                is_regular(o, longer) for o in regular
            ):
                break
            level = longer
        del order[len(order) - len(level) :]
        return level

    columns = take(lambda operand, level: operand.stride(level, dims) in (0, 1))
    rows = take(lambda operand, level: operand.stride(level, dims) is not None)
    return Grid((*(dim for dim, size in enumerate(dims) if size <= 1), *order), rows, columns, aligned=True)


def _repeated(operand: Operand, output: Operand) -> Operand | None:
    """Room for a small operand, repeated along the output's inner dims until these make a long row."""
    dims, sizes, row = output.layout.dims, list(operand.layout.dims), 1
    order = output.order
    for dim in reversed(order):
        if row < GROUP:
            sizes[dim], row = dims[dim], row * dims[dim]
    if math.prod(sizes) * SIZE > math.prod(dims) or output.layout.padded != dims:
        return None
    room = buffer(tuple(sizes[dim] for dim in order))
    return Operand.plain(room, order)


def _launched(
    operations: Sequence[Operation], output: Operand, threads: int, down: bool
) -> Callable[[], None]:
    grid = _grid(operations, output)
    outers, rows, columns = grid.extents(output.layout.dims)
    work = sum(TRANSCENDENTAL_WORK if operation.action.algorithm else 1 for operation in operations)
    threads = max(1, min(threads, outers * rows * columns * work // (2 * PARALLEL_WORK)))
    traffic = {operand.array.ctypes.data: operand.array.nbytes for operand in _tensors(operations)}
    streams = output.array.ctypes.data not in traffic and (
        sum(traffic.values()) + output.array.nbytes > STREAMED_BYTES
    )
    plan = Plan(
        assemble(operations, output, grid, "none", down=down, streams=streams),
        NO_TILE,
        outers * rows,
        rows,
        columns,
        height=SIZE * max(1, TILE // (SIZE * columns)),
        shares_columns=columns // GROUP > outers * rows,
        streams=streams,
    )
    return launch(_sweep, plan, threads)


def in_turn(*calls: Callable[[], None]) -> Callable[[], None]:
    def run() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else run


def pointwise(
    operations: Sequence[Operation], output: Operand, threads: int, *, down: bool = False
) -> Callable[[], None]:
    """The function to time. The first operation loads the values."""
    dims = output.layout.dims
    if 0 in dims:
        return in_turn()
    operations, output = _unblocked(operations, output)
    operations, preludes = list(operations), []
    if _grid(operations, output).extents(output.layout.dims)[2] < SHORT_ROW:
        for position, operation in enumerate(operations):
            small = operation.tensor
            if small and math.prod(small.layout.dims) > 1 and (room := _repeated(small, output)):
                preludes.append(_launched([loading(small)], room, threads, False))
                operations[position] = replace(operation, tensor=room)
    return in_turn(*preludes, _launched(operations, output, threads, down))
