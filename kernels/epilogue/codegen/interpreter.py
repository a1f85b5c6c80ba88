"""Cut a tile into groups, and start each on its way through the steps."""

from typing import Any

from ... import simd
from ...simd import LANES, Ptr, compiled, inline, load, store, view
from .subtile import COUNTS, FRAME, OUTER, SHAPE, SIZE, WHOLE, OpNode, Values, addresses, proceed, with_lanes


@inline
def _note_counts(frame: Ptr, shape: int, rows: Any, columns: Any) -> None:
    numbers = simd.iota(SIZE)
    across = simd.minimum(columns, SIZE * LANES) - (numbers & (1 << shape) - 1) * LANES
    store(view(frame, "s32") + COUNTS, simd.select(numbers >> shape < simd.minimum(rows, SIZE), across, 0))


@inline
def _accumulators(tile: Ptr, stride: int, shape: int, frame: Ptr, source: str) -> Values:
    if source == "none":
        return [simd.zeros()] * SIZE
    pointers = addresses(view(tile, source), LANES, stride, shape)
    return with_lanes(frame, lambda lanes: list(map(load, pointers, lanes)))


@compiled
def write_tile(
    head: OpNode,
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
    frame, done = simd.stack(FRAME), 0
    facts = view(frame, "s64")
    facts[OUTER] = outer
    while done < columns:
        # The widest groups that the columns fill; or wider, if one group then takes all that is left.
        vectors = (columns - done + LANES - 1) // LANES
        shape = (vectors >= 2) + (vectors >= 4) + (vectors >= 8)
        shape += (vectors > 1 << shape) & (rows << shape < SIZE // 2 + 1)
        facts[SHAPE], width, height = shape, LANES << shape, SIZE >> shape
        stop, down = min(columns, done + max(vectors >> shape, 1) * width), 0
        while down < rows:
            across = done
            while across < stop:
                whole = (down + height <= rows) & (across + width <= stop)
                facts[WHOLE] = int(whole)
                if not whole:
                    _note_counts(frame, shape, rows - down, stop - across)
                values = _accumulators(tile + (down * stride + across), stride, shape, frame, source)
                proceed(head, (frame, row + down * head.row_step, column + across), values)
                across += width
            down += height
        done = stop
