"""What each operation of a chain computes, on any number of vectors."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ... import simd
from ...simd import Ptr, Vec, fma, load, select, store
from ...simd.activations import activation, slope


@dataclass(frozen=True)
class Action:
    """Its alpha and beta are fixed here where that shortens a formula. None leaves them to run time."""

    name: str
    algorithm: str = ""  # of an `activation` or a `slope`
    alpha: float | None = 1.0
    beta: float | None = 0.0

    def parameters(self, step: Any) -> tuple[Any, Any]:
        return step.alpha if self.alpha is None else self.alpha, step.beta if self.beta is None else self.beta


@dataclass(frozen=True)
class Access:
    """How an operation reaches its operand.

    The modes are `vectors`, for adjacent columns; `blocks`, for columns that are adjacent only within a
    vector; `broadcast`, for one value in each row; `staged`, by way of tables; and `none`.
    """

    mode: str
    dtype: str = "f32"
    streams: bool = False  # it is in no cache, and will not stay in one
    down: bool = False  # a store rounds down
    pads: bool = False  # a store fills its dead lanes, which are padding, with zeros

    def column_stride(self, step: Any) -> Any:
        return {"vectors": 1, "blocks": step.column_stride, "broadcast": 0}[self.mode]

    def read(self, pointer: Ptr, lanes: Any, dtype: str = "f32") -> Vec:
        if self.mode == "broadcast":
            return simd.splat(load(pointer, lanes=1, dtype=dtype)[0])
        return load(pointer, lanes, dtype=dtype)

    def write(self, pointer: Ptr, value: Vec, lanes: Any) -> None:
        if self.streams and lanes is None:
            simd.stream(pointer, value)
        elif self.pads and lanes is not None:
            live = lanes if isinstance(lanes, Vec) and lanes.lanes else simd.first(lanes)
            store(pointer, select(live, value, 0.0), None, self.down)
        else:
            store(pointer, value, lanes, self.down)


_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _truth(relation: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    return lambda v, x: select(relation(v, x), simd.splat(1, v.dtype, v.lanes), 0)


# Each gives a new value from the old one and the operands.
_COMBINATIONS: dict[str, Callable[..., Vec]] = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv},
    **{name: _truth(getattr(operator, name)) for name in _RELATIONS},
    "max": lambda v, x: select(v != v, v, simd.maximum(v, x)),
    "min": lambda v, x: select(v != v, v, simd.minimum(v, x)),
    "prelu": lambda v, x: select(v > 0, v, v * x),
    "mask": lambda v, x: select(x != 0, v, 0.0),
    "load": lambda v, x: x,
    "keep": lambda v, x: x,  # the result is set aside, for `select`
    "sum": operator.add,
    "compensate": lambda v, x: simd.convert(simd.bitcast(v, "s32") + simd.bitcast(x, "s32"), "f32"),
    "affine": fma,  # its second operand is the first one's twin
    "select": lambda v, condition, kept: select(condition != 0, v, kept),
}


def in_integers(links: Sequence[tuple[Action, Access]]) -> int:
    """How many links at the start of a chain give the same in s32 as in f32, and so need no conversions."""
    allowed = {"load"}
    for count, (action, access) in enumerate(links):
        of_bytes = access.dtype in ("s8", "u8") and (action.alpha, action.beta) == (1, 0)
        is_relu = (action.name, action.algorithm, action.alpha) == ("activation", "relu", 0)
        if not ((of_bytes and action.name in allowed) or (is_relu and count)):
            return count
        if action.name == "load":
            allowed = {"add", "sub", "sum", "max", "min", "mul", *_RELATIONS}
        elif action.name == "mul":
            allowed.remove("mul")  # a second product could be more than f32 holds exactly
    return len(links)


def applied(
    action: Action, alpha: Any, beta: Any, values: Sequence[Vec], *operands: Sequence[Vec]
) -> list[Vec]:
    """An operand x takes part as (x - beta) * alpha."""
    if action.algorithm:
        formula = slope if action.name == "slope" else activation
        return [formula(action.algorithm, v, alpha, beta) for v in values]
    first, *others = operands
    if (action.alpha, action.beta) != (1, 0):
        first = [(x - beta) * alpha for x in first]
    return list(map(_COMBINATIONS[action.name], values, first, *others))
