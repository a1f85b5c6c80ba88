"""Run a chain of operations over whole tensors. Such a chain is all that eltwise and binary are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..simd import LANES, Ptr, Team, compiled, fence, in_turn, launch, share
from .assembly import NO_TILE
from .blocks import padding_apart, unblocked
from .chain import Operation, loading, tensors_of
from .codegen.subtile import SIZE
from .grid import Grid, Operand
from .program import Epilogue, assemble, write
from .short_rows import grid_of, lengthened

GROUP = SIZE * LANES
TILE = 4096  # elements: the rows' tails then follow their bodies while these are still in the first cache
PARALLEL_WORK = 16_384  # elements of a cheap operation that take longer than waking a thread does
TRANSCENDENTAL_WORK = 4
STREAMED_BYTES = 32 << 20  # more traffic than the last cache holds


class Plan(NamedTuple):
    epilogue: Epilogue
    no_tile: Ptr
    lines: int  # all the rows of all the outer indices
    rows: int
    columns: int
    fold: int  # rows of the grid in one of these
    last_columns: int  # of the last row, which may be short of a whole fold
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
        stop = last
        if row + rows == plan.rows and plan.last_columns < last:
            rows, stop = max(rows - 1, 1), last if rows > 1 else plan.last_columns
        write(plan.epilogue, plan.no_tile, 0, outer, row * plan.fold, first, rows, stop - first)
        line, row = line + rows, row + rows
        if row == plan.rows:
            outer, row = outer + 1, 0
    if plan.streams:
        fence()


def _launched(
    operations: Sequence[Operation], output: Operand, grid: Grid, threads: int, down: bool = False
) -> Callable[[], None]:
    outers, short_rows, short_columns = grid.extents(output.layout.dims)
    rows, columns = -(-short_rows // grid.fold), short_columns * grid.fold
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
        fold=grid.fold,
        last_columns=short_rows * short_columns - (rows - 1) * columns,
        height=SIZE * max(1, TILE // (SIZE * columns)),
        shares_columns=columns // GROUP > outers * rows,
        streams=streams,
    )
    return launch(_sweep, plan, threads)


def pointwise(
    operations: Sequence[Operation], output: Operand, threads: int, *, down: bool = False
) -> Callable[[], None]:
    """The function to time. The first operation loads the values."""
    if 0 in output.layout.dims:
        return in_turn([])
    runs = []
    for each, target in padding_apart(*unblocked(operations, output)):
        grid, each, repeats = lengthened(each, target)
        copies = (([loading(small)], room) for small, room in repeats)
        runs += [_launched(*copy, grid_of(*copy), threads) for copy in copies]
        runs.append(_launched(each, target, grid, threads, down))
    return in_turn(runs)
