"""The steps of an interpreted chain. Each is a small routine that works on a group and jumps to the next.

So a chain is data: a step compiles once, for whichever kernels and chains come to use it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...simd import LANES, Ptr, compiled, inline, load, store, switch, view
from .actions import Access, Action, applied
from .irregular import each_piece, read_piece, write_piece
from .subtile import (
    COUNTS,
    KEPT,
    OUTER,
    SHAPE,
    SIZE,
    STAGED,
    OpNode,
    Place,
    Values,
    addresses,
    proceed,
    with_lanes,
)


def _fetch(place: Place, start: int) -> Values:
    return [load(place[0] + (start + number * LANES)) for number in range(SIZE)]


@inline
def _set_aside(place: Place, start: int, values: Values) -> None:
    for number, value in enumerate(values):
        store(place[0] + (start + number * LANES), value)


def _pointers(step: OpNode, place: Place, access: Access) -> list[Ptr]:
    (frame, row, column), stride = place, access.column_stride(step)
    facts = view(frame, "s64")
    origin = step.outer[facts[OUTER]] + row * step.row_stride + column * stride
    return addresses(view(step.base, access.dtype) + origin, stride * LANES, step.pitch, facts[SHAPE])


def _operands(step: OpNode, place: Place, access: Access, shifts: Sequence[Any]) -> Sequence[Values]:
    def read(lanes: Sequence[Any]) -> Sequence[Values]:
        pointers = inside = _pointers(step, place, access)
        if access.mode == "broadcast" and lanes[0] is not None:  # a vector may lie outside the tensor
            counts, pick = view(place[0], "s32") + COUNTS, pointers.__getitem__
            inside = [switch(counts[i] > 0, [partial(pick, 0), partial(pick, i)]) for i in range(SIZE)]
        return [list(map(access.read, (pointer + shift for pointer in inside), lanes)) for shift in shifts]

    if access.mode == "none":
        return []
    return [_fetch(place, STAGED)] if access.mode == "staged" else with_lanes(place[0], read)


@inline
def _combined(step: OpNode, place: Place, values: Values, action: Action, access: Access) -> Values:
    operands = _operands(step, place, access, [0, step.twin] if action.name == "affine" else [0])
    kept = [_fetch(place, KEPT)] if action.name == "select" else []
    results = applied(action, *action.parameters(step), values, *operands, *kept)
    if action.name != "keep":
        return results
    _set_aside(place, KEPT, results)
    return values


@compiled
def combine(step: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    proceed(step, place, _combined(step, place, values, action, access))


@compiled
def _stage(step: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    """Fetch the next step's operand from an irregular layout."""
    each_piece(step, place, move=read_piece, access=access)
    proceed(step, place, values)


@inline
def _write(step: OpNode, place: Place, values: Values, access: Access) -> None:
    def write(lanes: Sequence[Any]) -> None:
        for each in zip(_pointers(step, place, access), values, lanes, strict=True):
            access.write(*each)

    with_lanes(place[0], write)


@compiled
def _store(step: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    _write(step, place, values, access)


@compiled
def _scatter(step: OpNode, place: Place, values: Values, *, action: Action, access: Access) -> None:
    """Store to an irregular layout."""
    _set_aside(place, STAGED, values)
    each_piece(step, place, move=write_piece, access=access)


FUNCTIONS = {"stage": _stage, "store": _store, "scatter": _scatter}  # by action; all others `combine`
