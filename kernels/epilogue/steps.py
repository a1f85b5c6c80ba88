"""The steps of an epilogue. Each is a small routine that works on a group and jumps to the next.

So a chain is data: a step compiles once, for whichever kernels and chains come to use it.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import simd
from ..simd import LANES, Ptr, Vec, compiled, fma, inline, load, select, store, view
from ..simd.activations import activation, slope
from .group import KEPT, SIZE, STAGED, WIDEST, Place, Step, Values, addresses, proceed, with_counts
from .pieces import each_piece, read_piece, write_piece


@dataclass(frozen=True)
class Action:
    """What a step does. The values may be fixed here, where that shortens a formula."""

    name: str
    algorithm: str = ""
    alpha: float | None = None
    beta: float | None = None


@dataclass(frozen=True)
class Access:
    """How a step reaches its operand.

    Modes: `none`; `uniform`, one value for a whole group; `broadcast`, one for each vector; `vectors`;
    `stream`, vectors stored past the caches; `staged` and `kept`, in the frame.
    """

    mode: str
    dtype: str = "f32"


def _truth(relation: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    return lambda v, x: select(relation(v, x), 1.0, 0.0)


# Each gives a new value from the old one and the operand.
_BINARY: dict[str, Callable[[Vec, Vec], Vec]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv},
    **{name: _truth(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "max": lambda v, x: select(v != v, v, simd.maximum(v, x)),
    "min": lambda v, x: select(v != v, v, simd.minimum(v, x)),
    "prelu": lambda v, x: select(v > 0, v, v * x),
    "load": lambda v, x: x,
    "compensate": lambda v, x: simd.convert(simd.bitcast(v, "s32") + simd.bitcast(x, "s32"), "f32"),
}


def _in_frame(place: Place, start: int) -> list[Ptr]:
    return [place[0] + (start + number * LANES) for number in range(SIZE)]


def _pointers(step: Step, place: Place, dtype: str, shift: int = 0) -> list[Ptr]:
    _, outer, row, column, shape = place
    origin = step.outer[outer] + row * step.row_stride + column * step.column_stride + shift
    moves = step.moves + shape * WIDEST
    return addresses(view(step.base, dtype) + origin, [moves[bit] for bit in range(WIDEST)])


def _operand(step: Step, place: Place, access: Access, shift: int = 0) -> Values:
    if access.mode in ("staged", "kept"):
        return [load(pointer) for pointer in _in_frame(place, KEPT if access.mode == "kept" else STAGED)]
    pointers = _pointers(step, place, access.dtype, shift)

    def spread(pointer: Ptr, count: Any = None) -> Vec:
        if count is not None:  # a vector without live lanes lies outside the tensor
            pointer = simd.switch(count > 0, [lambda: pointers[0], lambda: pointer])
        return simd.splat(load(pointer, lanes=1)[0])

    if access.mode == "uniform":
        return [spread(pointers[0])] * SIZE
    read = spread if access.mode == "broadcast" else load
    return with_counts(place[0], lambda counts: list(map(read, pointers, counts)))


def _put(pointers: Sequence[Ptr], values: Values) -> None:
    for pointer, value in zip(pointers, values, strict=True):
        store(pointer, value)


@inline
def _applied(step: Step, place: Place, values: Values, action: Action, access: Access) -> Values:
    alpha = step.alpha if action.alpha is None else action.alpha
    beta = step.beta if action.beta is None else action.beta
    if action.algorithm:
        formula = slope if action.name == "slope" else activation
        return [formula(action.algorithm, v, alpha, beta) for v in values]
    operand = _operand(step, place, access)
    match action.name:
        case "affine":
            return list(map(fma, values, operand, _operand(step, place, access, step.twin)))
        case "sum":
            return [fma(old - beta, alpha, v) for v, old in zip(values, operand, strict=True)]
        case "keep":
            _put(_in_frame(place, KEPT), [x * alpha for x in operand])
            return values
        case "select":
            kept = _operand(step, place, Access("kept"))
            return [select(x != 0, v, other) for v, x, other in zip(values, operand, kept, strict=True)]
    return list(map(_BINARY[action.name], values, operand))


@compiled
def apply(step: Step, place: Place, values: Values, *, action: Action, access: Access) -> None:
    proceed(step, place, _applied(step, place, values, action, access))


@compiled
def stage(step: Step, place: Place, values: Values, *, dtype: str) -> None:
    """Fetch the next step's operand from an irregular layout."""
    each_piece(step, place, move=read_piece, dtype=dtype, down=False)
    proceed(step, place, values)


@inline
def _store(step: Step, place: Place, values: Values, access: Access, down: bool) -> None:
    pointers = _pointers(step, place, access.dtype)

    def store_all(counts: Sequence[Any]) -> None:
        for pointer, value, count in zip(pointers, values, counts, strict=True):
            if access.mode == "stream" and count is None:
                simd.stream(pointer, value)
            else:
                store(pointer, value, count, down)

    with_counts(place[0], store_all)


@compiled
def store_vectors(step: Step, place: Place, values: Values, *, access: Access, down: bool) -> None:
    _store(step, place, values, access, down)


@inline
def _set_down(place: Place, values: Values) -> None:
    _put(_in_frame(place, STAGED), values)


@compiled
def store_pieces(step: Step, place: Place, values: Values, *, dtype: str, down: bool) -> None:
    _set_down(place, values)
    each_piece(step, place, move=write_piece, dtype=dtype, down=down)
