"""Run a chain of operations over whole tensors. Such a chain is all that eltwise and binary are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..simd import LANES, Ptr, Team, buffer, compiled, fence, in_turn, launch, share
from .assembly import NO_TILE
from .blocks import unblocked
from .chain import Operation, loading, tensors_of, varies_evenly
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


def _grid(operations: Sequence[Operation], output: Operand) -> Grid:
    """In the output's order: the longest columns, then rows, along which the operands stay regular."""
    dims, operands = output.layout.dims, [output, *tensors_of(operations)]
    order = [dim for dim in output.order if dims[dim] > 1]

    def take(is_regular: Callable[[Operand, Level], bool], enough: int) -> Level:
        """Up to `enough` indices, a level grows even if that repeats constants or lengthens tables."""
        level = tuple(order[-1:])
        regular = [operand for operand in operands if is_regular(operand, level)]
        while len(level) < len(order):
            longer = (order[-len(level) - 1], *level)
            free = regular == operands and varies_evenly(operations, longer, dims)
            short = math.prod(dims[dim] for dim in level) < enough
            if not ((free or short) and all(is_regular(operand, longer) for operand in regular)):
                break
            level = longer
        del order[len(order) - len(level) :]
        return level

    columns = take(lambda operand, level: operand.stride(level, dims) in (0, 1), SHORT_ROW)
    rows = take(lambda operand, level: operand.stride(level, dims) is not None, SIZE)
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
    traffic = {operand.array.ctypes.data: operand.array.nbytes for operand in tensors_of(operations)}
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


def pointwise(
    operations: Sequence[Operation], output: Operand, threads: int, *, down: bool = False
) -> Callable[[], None]:
    """The function to time. The first operation loads the values."""
    dims = output.layout.dims
    if 0 in dims:
        return in_turn([])
    operations, output = unblocked(operations, output)
    preludes, columns = [], _grid(operations, output).extents(output.layout.dims)[2]
    if columns < SHORT_ROW and columns % LANES:
        for position, operation in enumerate(operations):
            small = operation.tensor
            if small and math.prod(small.layout.dims) > 1 and (room := _repeated(small, output)):
                preludes.append(_launched([loading(small)], room, threads, False))
                operations[position] = replace(operation, tensor=room)
    return in_turn([*preludes, _launched(operations, output, threads, down)])
