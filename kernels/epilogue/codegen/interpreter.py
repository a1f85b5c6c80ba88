"""Run a chain as threaded code: each op is a small routine that works on a subtile and jumps to the next.

A chain is therefore data. An op compiles once, however many kernels and chains use it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import simd
from ...simd import LANES, Ptr, Vec, compiled, inline, load, store, switch, view
from ...simd.links import follow, linked
from . import subtile
from .actions import Access, Action, applied
from .irregular import each_run, read_run, write_run
from .subtile import FRAME, FULL, KEPT, LOG_WIDTH, OUTER, STAGED, VECTORS, Corner, OpNode, Place, with_lanes

Values = Sequence[Vec]


@compiled
def write_tile(
    head: OpNode, tile: Ptr, stride: int, corner: Corner, rows: int, columns: int, *, source: str
) -> None:
    """Cut a tile into subtiles, and send each through the chain.

    `source` is the type of the tile, or `none` if the first op loads the values.
    """
    frame, done = simd.stack(FRAME), 0
    header = view(frame, "s64")
    header[OUTER], row, column = corner
    while done < columns:
        # Take the widest subtiles that the columns fill; or a wider one, if it then covers all that is left.
        vectors = (columns - done + LANES - 1) // LANES
        log_width = (vectors >= 2) + (vectors >= 4) + (vectors >= 8)
        log_width += (vectors > 1 << log_width) & (rows << log_width < VECTORS // 2 + 1)
        header[LOG_WIDTH], width, height = log_width, LANES << log_width, VECTORS >> log_width
        stop, down = min(columns, done + max(vectors >> log_width, 1) * width), 0
        while down < rows:
            across = done
            while across < stop:
                full = (down + height <= rows) & (across + width <= stop)
                header[FULL] = int(full)
                if not full:
                    _store_lane_counts(frame, log_width, rows - down, stop - across)
                values = _accumulators(tile + (down * stride + across), stride, log_width, frame, source)
                _run_next(head, (frame, row + down * head.row_step, column + across), values)
                across += width
            down += height
        done = stop


@inline
def _store_lane_counts(frame: Ptr, log_width: int, rows: Any, columns: Any) -> None:
    numbers = simd.iota(VECTORS)
    across = simd.minimum(columns, VECTORS * LANES) - (numbers & (1 << log_width) - 1) * LANES
    in_tile = numbers >> log_width < simd.minimum(rows, VECTORS)
    store(view(frame, "s32") + subtile.COUNTS, simd.select(in_tile, across, 0))


@inline
def _accumulators(tile: Ptr, stride: int, log_width: int, frame: Ptr, source: str) -> Values:
    if source == "none":
        return [simd.zeros()] * VECTORS
    pointers = subtile.addresses(view(tile, source), LANES, stride, log_width)
    return with_lanes(frame, lambda lanes: list(map(load, pointers, lanes)))


@inline
def _run_next(node: OpNode, place: Place, values: Values) -> None:
    follow(node.next_function, linked(node.next_node, node), place, values)


def _from_frame(place: Place, start: int) -> Values:
    return [load(place[0] + (start + number * LANES)) for number in range(VECTORS)]


@inline
def _to_frame(place: Place, start: int, values: Values) -> None:
    for number, value in enumerate(values):
        store(place[0] + (start + number * LANES), value)


def _pointers(node: OpNode, place: Place, access: Access) -> list[Ptr]:
    header = view(place[0], "s64")
    origin = access.origin(node, header[OUTER], *place[1:])
    return subtile.addresses(
        origin, access.column_stride(node) * LANES, node.tile_row_stride, header[LOG_WIDTH]
    )


def _operands(node: OpNode, place: Place, access: Access, offsets: Sequence[Any]) -> Sequence[Values]:
    def read(lanes: Sequence[Any]) -> Sequence[Values]:
        pointers = safe = _pointers(node, place, access)
        # A broadcast is not masked, and an empty vector may lie outside the tensor: it reads the first one's.
        if access.mode == "broadcast" and lanes[0] is not None:
            counts, pick = view(place[0], "s32") + subtile.COUNTS, pointers.__getitem__
            safe = [switch(counts[i] > 0, [partial(pick, 0), partial(pick, i)]) for i in range(VECTORS)]
        return [list(map(access.read, (pointer + offset for pointer in safe), lanes)) for offset in offsets]

    if access.mode == "none":
        return []
    return [_from_frame(place, STAGED)] if access.mode == "staged" else with_lanes(place[0], read)


@inline
def _execute(node: OpNode, place: Place, values: Values, action: Action, access: Access) -> None:
    def write(lanes: Sequence[Any]) -> None:
        for each in zip(_pointers(node, place, access), values, lanes, strict=True):
            access.write(*each)

    if action.name == "store":
        with_lanes(place[0], write)
        return
    operands = _operands(node, place, access, action.operand_offsets(node))
    kept = [_from_frame(place, KEPT)] if action.name == "select" else []
    results = applied(action, *action.parameters(node), values, *operands, *kept)
    if action.name == "keep":
        _to_frame(place, KEPT, results)
    _run_next(node, place, values if action.name == "keep" else results)


@compiled
def regular_op(node: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    _execute(node, place, values, action, access)


@compiled
def _gather(node: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    """Copy the next op's operand from an irregular layout to the frame."""
    each_run(node, place, move=read_run, access=access)
    _run_next(node, place, values)


@compiled
def _scatter(node: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    """Store to an irregular layout."""
    _to_frame(place, STAGED, values)
    each_run(node, place, move=write_run, access=access)


IRREGULAR_OPS = {"gather": _gather, "scatter": _scatter}  # by the name of the action
