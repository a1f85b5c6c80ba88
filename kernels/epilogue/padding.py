"""Keep the padding of a blocked output zero."""

from typing import NamedTuple

import numpy as np

from ..simd import LANES, Ptr, compiled, pointer, store, zeros
from ..spec.dtypes import NUMPY
from .codegen.irregular import merge_bits
from .codegen.subtile import OpNode
from .grid import Grid, Operand

VECTOR_BYTES = 4 * LANES


class Padding(NamedTuple):
    """The elements that must be zero. Starts and lengths count bits."""

    element_bits: int
    # Usually each row ends with some, which the tile that ends the row clears.
    columns: int
    after_row: int  # where they start, from the start of the row
    row_tail: int  # their length
    # Otherwise they are listed as pairs of start and length, and the output's first tile clears them all.
    runs: Ptr
    run_count: int


def padding_of(output: Operand, grid: Grid) -> Padding:
    layout, dims = output.layout, output.layout.dims
    bits = 1 if output.dtype == "bit" else 8 * NUMPY[output.dtype].itemsize
    none = Padding(bits, 0, 0, 0, pointer(np.zeros(0, np.int64)), 0)
    padded = [dim for dim, size in enumerate(dims) if layout.padded[dim] != size]
    if not padded or 0 in dims:
        return none
    block = layout.axes[-1]
    tail = layout.padded[block.dim] - dims[block.dim]
    if padded == [block.dim] == list(grid.columns) and tail < block.size:
        after_row = int(output.offsets(grid.columns, dims)[-1]) + 1
        return none._replace(columns=dims[block.dim], after_row=after_row * bits, row_tail=tail * bits)
    has_data = np.empty(layout.shape, np.bool_)
    layout.write(has_data, np.ones(dims, np.bool_))
    edges = np.flatnonzero(np.diff(has_data.ravel(), prepend=True, append=True)) * bits
    edges[1::2] -= edges[::2]
    return none._replace(runs=pointer(edges), run_count=len(edges) // 2)


@compiled
def _clear(base: Ptr, start: int, length: int) -> None:
    if length % 8:
        merge_bits(base, start, length, 0)
    else:
        for at in range(start // 8, (start + length) // 8, VECTOR_BYTES):
            store(base + at, zeros("u8", VECTOR_BYTES), (start + length) // 8 - at)


@compiled
def pad(output: OpNode, padding: Padding, outer: int, row: int, column: int, rows: int, columns: int) -> None:
    """Zero the padding that this tile is responsible for."""
    if padding.row_tail and column + columns == padding.columns:
        for i in range(rows):
            at = output.outer[outer] + output.rows[row + i * output.row_step]
            _clear(output.base, at * padding.element_bits + padding.after_row, padding.row_tail)
    if outer == 0 and row == 0 and column == 0:
        for i in range(padding.run_count):
            _clear(output.base, padding.runs[2 * i], padding.runs[2 * i + 1])
