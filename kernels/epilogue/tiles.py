"""Cut a tile into groups, start each on its way through the steps, and keep the output's padding zero."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import simd
from ..simd import LANES, Ptr, compiled, inline, load, store, view
from .group import FRAME, SIZE, WHOLE, WIDEST, Step, Values, addresses, proceed, with_counts
from .pieces import merge_bits


class Padding(NamedTuple):
    """The elements of the output that must be zero. Starts and lengths count bits."""

    element_bits: int
    # Usually they follow each row, and go with the tile that ends it.
    columns: int
    after_row: int
    row_tail: int
    # Else they are runs, as pairs of start and length, which all go with the first tile.
    runs: Ptr
    run_count: int


class Program(NamedTuple):
    head: Step  # links to the first step, and describes the output
    pads: bool
    padding: Padding


@compiled
def _clear(base: Ptr, start: int, length: int) -> None:
    if length % 8:
        merge_bits(base, start, length, 0)
    else:
        for at in range(start // 8, (start + length) // 8, LANES):
            store(base + at, simd.zeros("u8"), (start + length) // 8 - at)


@compiled
def _pad(program: Program, outer: int, row: int, column: int, rows: int, columns: int) -> None:
    output, padding = program.head, program.padding
    if padding.row_tail and column + columns == padding.columns:
        for i in range(rows):
            at = output.outer[outer] + output.rows[row + i * output.row_step]
            _clear(output.base, at * padding.element_bits + padding.after_row, padding.row_tail)
    if outer == 0 and row == 0 and column == 0:
        for i in range(padding.run_count):
            _clear(output.base, padding.runs[2 * i], padding.runs[2 * i + 1])


@inline
def _note_counts(frame: Ptr, shape: int, rows: Any, columns: Any) -> None:
    numbers = simd.iota(SIZE)
    across = simd.minimum(columns, SIZE * LANES) - (numbers & (1 << shape) - 1) * LANES
    store(view(frame, "s32"), simd.select(numbers >> shape < simd.minimum(rows, SIZE), across, 0))


@inline
def _accumulators(tile: Ptr, stride: int, shape: int, frame: Ptr, source: str) -> Values:
    if source == "none":
        return [simd.zeros()] * SIZE
    moves: Sequence[Any] = [
        simd.select(shape > bit, LANES << bit, (stride << bit) >> shape) for bit in range(WIDEST)
    ]
    pointers = addresses(view(tile, source), moves)
    return with_counts(frame, lambda counts: list(map(load, pointers, counts)))


@compiled
def write_tile(
    program: Program,
    tile: Ptr,
    stride: int,
    outer: int,
    row: int,
    column: int,
    rows: int,
    columns: int,
    *,
    source: str,
) -> None:
    """`source` is the type of the tile, or `none` if the first step loads the values."""
    frame, head, done = simd.stack(FRAME), program.head, 0
    while done < columns:
        # The widest groups that the columns fill; or wider, if one group then takes all that is left.
        vectors = (columns - done + LANES - 1) // LANES
        shape = (vectors >= 2) + (vectors >= 4) + (vectors >= 8)
        shape += (vectors > 1 << shape) & (rows << shape < SIZE // 2 + 1)
        width, height = LANES << shape, SIZE >> shape
        stop, down = min(columns, done + max(vectors >> shape, 1) * width), 0
        while down < rows:
            across = done
            while across < stop:
                whole = (down + height <= rows) & (across + width <= stop)
                view(frame, "s32")[WHOLE] = int(whole)
                if not whole:
                    _note_counts(frame, shape, rows - down, stop - across)
                values = _accumulators(tile + (down * stride + across), stride, shape, frame, source)
                proceed(head, (frame, outer, row + down * head.row_step, column + across, shape), values)
                across += width
            down += height
        done = stop
    if program.pads and rows > 0 and columns > 0:
        _pad(program, outer, row, column, rows, columns)
