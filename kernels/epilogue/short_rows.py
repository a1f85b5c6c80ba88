"""Choose the grid of a pointwise chain. Where a broadcast operand makes the rows short, repeat it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .. import tuning
from ..simd import LANES, buffer
from .chain import Operation, constant_shapes, tensors_of, varies_evenly
from .codegen.fused import UNROLL
from .codegen.subtile import VECTORS
from .grid import Grid, Level, Operand
from .program import FUSED_ELEMENTS

CHUNK = UNROLL * LANES  # elements in one iteration of the fused loop
SHORT_ROW = 3 * LANES  # below this, masks and empty lanes cost more than repeating a small operand does
LONG_ROW = 16 * LANES  # from here on, a row's tail costs little
REUSES = 8  # how often a repeated operand must be read to pay for copying it


class LongRows(NamedTuple):
    grid: Grid
    operations: list[Operation]
    repeats: list[tuple[Operand, Operand]]  # each small operand, and the scratch to repeat it into


def grid_of(operations: Sequence[Operation], output: Operand, shortest: int = SHORT_ROW) -> Grid:
    """Make the columns, and then the rows, of as many inner dims as keep the operands regular."""
    dims, operands = output.layout.dims, [output, *tensors_of(operations)]
    order = [dim for dim in output.order if dims[dim] > 1]

    def take(is_regular: Callable[[Operand, Level], bool], enough: int) -> Level:
        """Take dims from the inside. Below `enough` indices, do so even if constants or tables grow."""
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
    rows = take(lambda operand, level: operand.stride(level, dims) is not None, VECTORS)
    return Grid((*(dim for dim, size in enumerate(dims) if size <= 1), *order), rows, columns, aligned=True)


def lengthened(operations: Sequence[Operation], output: Operand) -> LongRows:
    return _folded(operations, output) or _widened(operations, output)


def _folded(operations: Sequence[Operation], output: Operand) -> LongRows | None:
    """Join several rows into one. Each operand must be contiguous across rows, or the same in every row."""
    grid, dims = grid_of(operations, output, 1), output.layout.dims
    _, rows, columns = grid.extents(dims)
    # The interpreter is fast on any rows of whole vectors, and a fused loop on one vector of a 32-bit type.
    is_interpreted, is_one_vector = math.prod(dims) < FUSED_ELEMENTS, columns == LANES
    is_fast = columns % LANES == 0 and (is_interpreted or (is_one_vector and output.array.itemsize == 4))
    if is_fast or columns >= LONG_ROW or columns % CHUNK == 0:
        return None
    if (fold := _fold_factor(columns, rows // REUSES)) < 2:
        return None

    def strides(operand: Operand) -> tuple[int | None, int | None]:
        return operand.stride(grid.rows, dims), operand.stride(grid.columns, dims)

    if (
        any(shape[dim] > 1 for shape in constant_shapes(operations, len(dims)) for dim in grid.rows)
        or strides(output) != (columns, 1)
        or output.layout.padded != dims
        or output.dtype == "bit"
        or any(strides(operand) not in ((columns, 1), (0, 1), (0, 0)) for operand in tensors_of(operations))
    ):
        return None
    grid = replace(grid, row_step=fold, folds=True)
    result = LongRows(grid, list(operations), [])
    for position, operation in enumerate(operations):
        if (small := operation.tensor) and strides(small) == (0, 1):
            (scratch,) = grid.scratch(small.layout.dims)
            result.repeats.append((small, Operand.plain(scratch, grid.order)))
            result.operations[position] = replace(operation, tensor=grid.operand(scratch, small.layout.dims))
    return result


def _fold_factor(columns: int, most: int) -> int:
    """How many rows to join, up to `most`: if possible, a number that makes whole chunks."""
    longest = tuning.L1_BUDGET // (3 * 4)  # so that three repeated f32 operands stay in L1
    most, least = min(most, longest // columns), CHUNK // math.gcd(columns, CHUNK)
    if least > most:
        return min(most, 2 * LONG_ROW // columns)
    return min(most // least, -(-2 * LONG_ROW // (least * columns))) * least


def _widened(operations: Sequence[Operation], output: Operand) -> LongRows:
    """Repeat small operands along the output's inner dims, so that those collapse into a long row."""
    widened, repeats = list(operations), []
    columns = grid_of(operations, output).extents(output.layout.dims)[2]
    if columns < SHORT_ROW and columns % LANES:
        for position, operation in enumerate(operations):
            small = operation.tensor
            if small and math.prod(small.layout.dims) > 1 and (scratch := _widened_scratch(small, output)):
                repeats.append((small, scratch))
                widened[position] = replace(operation, tensor=scratch)
    return LongRows(grid_of(widened, output), widened, repeats)


def _widened_scratch(operand: Operand, output: Operand) -> Operand | None:
    dims, sizes, row = output.layout.dims, list(operand.layout.dims), 1
    order = output.order
    for dim in reversed(order):
        if row < VECTORS * LANES:
            sizes[dim], row = dims[dim], row * dims[dim]
    if math.prod(sizes) * REUSES > math.prod(dims) or output.layout.padded != dims:
        return None
    return Operand.plain(buffer(tuple(sizes[dim] for dim in order)), order)
