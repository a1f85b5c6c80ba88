"""Make the short rows of a pointwise chain long, by repeating the operands that cut them short."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..simd import LANES, buffer
from .chain import Operation, tensors_of, varies_evenly
from .codegen.fused import UNROLL
from .codegen.subtile import SIZE
from .grid import Grid, Level, Operand, ranked
from .program import FUSED_ELEMENTS

CHUNK = UNROLL * LANES
SHORT_ROW = 3 * LANES  # below this, masks and empty lanes cost more than repeating a small operand does
LONG_ROW = 16 * LANES  # from here on, the end of a row costs little
LONGEST_ROW = 2048  # a repeated operand must stay in the first cache
REUSES = 8  # of a repeated operand, to pay for making it


class Rows(NamedTuple):
    grid: Grid
    operations: list[Operation]
    repeats: list[tuple[Operand, Operand]]  # operands, each with the room to copy it to in every call


def grid_of(operations: Sequence[Operation], output: Operand, shortest: int = SHORT_ROW) -> Grid:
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

    columns = take(lambda operand, level: operand.stride(level, dims) in (0, 1), shortest)
    rows = take(lambda operand, level: operand.stride(level, dims) is not None, SIZE)
    return Grid((*(dim for dim, size in enumerate(dims) if size <= 1), *order), rows, columns, aligned=True)


def lengthened(operations: Sequence[Operation], output: Operand) -> Rows:
    return _folded(operations, output) or _widened(operations, output)


def _folded(operations: Sequence[Operation], output: Operand) -> Rows | None:
    """Several rows as one. Each operand must run on from row to row, or else be the same in every row."""
    grid, dims = grid_of(operations, output, 1), output.layout.dims
    _, rows, columns = grid.extents(dims)
    # Whole vectors are quick as they are in the steps, and so are rows of one in a loop that packs nothing.
    is_quick = columns % LANES == 0 and (
        math.prod(dims) < FUSED_ELEMENTS or (columns == LANES and output.array.itemsize == 4)
    )
    if (
        is_quick
        or columns >= LONG_ROW
        or columns % CHUNK == 0
        or (fold := _fold(columns, rows // REUSES)) < 2
    ):
        return None

    def strides(operand: Operand) -> tuple[int | None, int | None]:
        return operand.stride(grid.rows, dims), operand.stride(grid.columns, dims)

    shapes = [ranked(array, len(dims)).shape for operation in operations for array in operation.constants]
    if (
        any(shape[dim] > 1 for shape in shapes for dim in grid.rows)
        or strides(output) != (columns, 1)
        or output.layout.padded != dims
        or output.dtype == "bit"
        or any(strides(operand) not in ((columns, 1), (0, 1), (0, 0)) for operand in tensors_of(operations))
    ):
        return None
    grid = replace(grid, row_step=fold, folds=True)
    result = Rows(grid, list(operations), [])
    for position, operation in enumerate(operations):
        if (small := operation.tensor) and strides(small) == (0, 1):
            room = grid.room(small.layout.dims)
            result.repeats.append((small, Operand.plain(room[0], grid.order)))
            result.operations[position] = replace(operation, tensor=grid.operand(room[0], small.layout.dims))
    return result


def _fold(columns: int, most: int) -> int:
    """Rows that make whole chunks, if some do."""
    most, least = min(most, LONGEST_ROW // columns), CHUNK // math.gcd(columns, CHUNK)
    if least > most:
        return min(most, 2 * LONG_ROW // columns)
    return min(most // least, -(-2 * LONG_ROW // (least * columns))) * least


def _widened(operations: Sequence[Operation], output: Operand) -> Rows:
    """With small operands repeated along the output's inner dims, until these make a long row."""
    widened, repeats = list(operations), []
    columns = grid_of(operations, output).extents(output.layout.dims)[2]
    if columns < SHORT_ROW and columns % LANES:
        for position, operation in enumerate(operations):
            small = operation.tensor
            if small and math.prod(small.layout.dims) > 1 and (room := _room(small, output)):
                repeats.append((small, room))
                widened[position] = replace(operation, tensor=room)
    return Rows(grid_of(widened, output), widened, repeats)


def _room(operand: Operand, output: Operand) -> Operand | None:
    dims, sizes, row = output.layout.dims, list(operand.layout.dims), 1
    order = output.order
    for dim in reversed(order):
        if row < SIZE * LANES:
            sizes[dim], row = dims[dim], row * dims[dim]
    if math.prod(sizes) * REUSES > math.prod(dims) or output.layout.padded != dims:
        return None
    return Operand.plain(buffer(tuple(sizes[dim] for dim in order)), order)
