"""The action that applies a formula to each vector of a block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Vec,
    compiled,
    fma,
    inline,
    load,
    narrow,
    repeat,
    splat,
    store,
    view,
    widen,
)
from opsweep.kernels.spec.dtypes import Array, type_name

from .places import Place, corner_of, place_of, with_gates
from .sweeps import Action, action

QUANTISED = ("u8", "s8", "s16")


class Quantisation(NamedTuple):
    scale: float
    shift: float
    dtype: str  # whose range holds, even where the numbers are kept wider


@dataclass(frozen=True)
class Operand:
    """For a formula: a vector's worth of each gate of an array. Short integers are quantised numbers."""

    at: Ptr
    gates: int
    pitch: int
    count: int
    quantisation: Quantisation

    def _gate(self, gate: int) -> Ptr:
        return view(view(self.at, "u8") + gate * self.pitch, self.at.dtype)

    def __getitem__(self, gate: int) -> Vec:
        value, (scale, shift, _) = load(self._gate(gate), self.count), self.quantisation
        return (value - shift) * (1 / scale) if self.at.dtype in QUANTISED else value

    def __setitem__(self, gate: int, value: Vec) -> None:
        if self.at.dtype in QUANTISED:
            scale, shift, dtype = self.quantisation
            value = widen(narrow(fma(value, scale, shift), dtype), self.at.dtype)
        store(self._gate(gate), value, self.count)


@dataclass(frozen=True)
class _Form:
    dtype: str
    gates: int
    is_scalar: bool


@dataclass(frozen=True)
class _Recipe:
    """All that a formula is compiled for."""

    formula: Callable[..., None]
    settings: tuple[object, ...]
    forms: tuple[_Form | None, ...]
    quantisation: Quantisation


class _Pointwise(NamedTuple):
    places: list[Place]
    rows: int


def pointwise(
    formula: Callable[..., None],
    width: int,
    *arrays: Array | None,
    quantisation: Quantisation,
    settings: tuple[object, ...] = (),
    scalar: int = -1,
) -> Action:
    """Call an inline `formula(*settings, *operands)` for each vector of a block.

    Its operand is None for an array that is, and a vector for the one at position `scalar`.
    """
    present = [with_gates(array) for array in arrays if array is not None]
    forms = tuple(
        None
        if array is None
        else _Form(type_name(array.dtype), with_gates(array).shape[-2], position == scalar)
        for position, array in enumerate(arrays)
    )
    record = _Pointwise(
        [place_of(array, width) for array in present], max(array.shape[-3] for array in present)
    )
    return action(_apply, record, recipe=_Recipe(formula, settings, forms, quantisation))


@compiled
def _apply(plan: _Pointwise, step: int, block: int, columns: int, *, recipe: _Recipe) -> None:
    _each_vector(recipe, plan, step, block, columns)


@inline
def _each_vector(recipe: _Recipe, plan: _Pointwise, step: int, block: int, columns: int) -> None:
    present = [position for position, form in enumerate(recipe.forms) if form]
    places = {position: plan.places[number] for number, position in enumerate(present)}
    strides = {
        position: (corner_of(place, step, block), place.row, place.gate) for position, place in places.items()
    }

    def operand(position: int, form: _Form, row: int, column: int) -> Operand | Vec:
        corner, row_pitch, gate_pitch = strides[position]
        start = view(corner + row * row_pitch, form.dtype)
        if form.is_scalar:
            return splat(start[0])
        return Operand(start + column, form.gates, gate_pitch, columns - column, recipe.quantisation)

    def one_vector(row: int, vector: int, _: None) -> None:
        operands = (form and operand(at, form, row, vector * LANES) for at, form in enumerate(recipe.forms))
        recipe.formula(*recipe.settings, *operands)

    repeat(
        plan.rows, None, lambda row, _: repeat((columns + LANES - 1) // LANES, None, partial(one_vector, row))
    )
