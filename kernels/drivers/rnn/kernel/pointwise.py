"""The action that applies a formula to each vector of a block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from opsweep.kernels import simd
from opsweep.kernels.simd import LANES, Ptr, Vec, compiled, inline, loop, view
from opsweep.kernels.spec.dtypes import Array, type_name

from .schedule import Action, action
from .strides import Strided, block_start, strided, with_gates

QUANTISED = ("u8", "s8", "s16")


class Quantisation(NamedTuple):
    scale: float
    shift: float
    dtype: str  # values saturate to this type's range, even when they are stored in a wider one


@dataclass(frozen=True)
class Gates:
    """One vector of each gate of an array, indexed by gate. 8- and 16-bit integers are (de)quantised."""

    at: Ptr
    gates: int
    stride: int
    count: int
    quantisation: Quantisation

    def _gate(self, gate: int) -> Ptr:
        return view(view(self.at, "u8") + gate * self.stride, self.at.dtype)

    def __getitem__(self, gate: int) -> Vec:
        value, (scale, shift, _) = simd.load(self._gate(gate), self.count), self.quantisation
        return (value - shift) * (1 / scale) if self.at.dtype in QUANTISED else value

    def __setitem__(self, gate: int, value: Vec) -> None:
        if self.at.dtype in QUANTISED:
            scale, shift, dtype = self.quantisation
            value = simd.widen(simd.narrow(simd.fma(value, scale, shift), dtype), self.at.dtype)
        simd.store(self._gate(gate), value, self.count)


@dataclass(frozen=True)
class _OperandType:
    dtype: str
    gates: int
    is_scalar: bool


@dataclass(frozen=True)
class _Variant:
    """The compile-time constants of one pointwise action."""

    formula: Callable[..., None]
    settings: tuple[object, ...]
    kinds: tuple[_OperandType | None, ...]
    quantisation: Quantisation


class _PointwisePlan(NamedTuple):
    arrays: list[Strided]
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

    Each array becomes a `Gates`, and None stays None. The array at position `scalar` has one value in
    each row, which is passed as a broadcast vector.
    """
    present = {at: with_gates(array) for at, array in enumerate(arrays) if array is not None}
    types = {at: _OperandType(type_name(a.dtype), a.shape[-2], at == scalar) for at, a in present.items()}
    kinds, rows = tuple(map(types.get, range(len(arrays)))), max(a.shape[-3] for a in present.values())
    record = _PointwisePlan([strided(array, width) for array in present.values()], rows)
    return action(_apply, record, variant=_Variant(formula, settings, kinds, quantisation))


@compiled
def _apply(plan: _PointwisePlan, t: int, block: int, columns: int, *, variant: _Variant) -> None:
    _each_vector(variant, plan, t, block, columns)


@inline
def _each_vector(variant: _Variant, plan: _PointwisePlan, t: int, block: int, columns: int) -> None:
    present = [position for position, kind in enumerate(variant.kinds) if kind]
    arrays = {position: plan.arrays[number] for number, position in enumerate(present)}
    strides = {at: (block_start(one, t, block), one.row, one.gate) for at, one in arrays.items()}

    def operand(position: int, kind: _OperandType, row: int, column: int) -> Gates | Vec:
        origin, row_stride, gate_stride = strides[position]
        start = view(origin + row * row_stride, kind.dtype)
        if kind.is_scalar:
            return simd.splat(start[0])
        return Gates(start + column, kind.gates, gate_stride, columns - column, variant.quantisation)

    def one_vector(row: int, vector: int) -> None:
        operands = (kind and operand(at, kind, row, vector * LANES) for at, kind in enumerate(variant.kinds))
        variant.formula(*variant.settings, *operands)

    loop(plan.rows, lambda row: loop((columns + LANES - 1) // LANES, partial(one_vector, row)))
