"""Reference arithmetic that knows how far an f32 kernel may stray from it, element by element.

The bound is 0 while every operation is exact in f32, so a tie must then round to the right side. It is
infinite where nothing can be said, as for the root of a value whose sign is in doubt.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..spec.dtypes import F32_EPS, Array
from .compare import F32_TINY

Error = Array | float


@dataclass(frozen=True)
class Bounded:
    """Values in f64, and the largest error of each. The operators stand for one f32 operation."""

    values: Array
    error: Error = 0.0

    @property
    def is_exact(self) -> bool:
        return not np.any(self.error)

    def __add__(self, other: "Bounded") -> "Bounded":
        return rounded(self.values + other.values, self.error + other.error)

    def __sub__(self, other: "Bounded") -> "Bounded":
        return rounded(self.values - other.values, self.error + other.error)

    def __mul__(self, other: "Bounded") -> "Bounded":
        carried: Error = 0.0
        if not self.is_exact:
            carried = self.error * (np.abs(other.values) + other.error)
        if not other.is_exact:
            carried = carried + other.error * np.abs(self.values)
        return rounded(self.values * other.values, carried)

    def __truediv__(self, other: "Bounded") -> "Bounded":
        """A kernel may multiply by the reciprocal, which is exact only for a power of two."""
        reciprocal = through(np.reciprocal, other)
        near_pole = np.abs(other.values) < other.error
        factor = rounded(reciprocal.values, np.where(near_pole, np.inf, reciprocal.error))
        return Bounded(self.values / other.values, (self * factor).error)


def constant(value: float) -> Bounded:
    """A number from an option, which every implementation receives as an f32."""
    with np.errstate(over="ignore"):
        return Bounded(np.array(value, np.float32).astype(np.float64))


def loaded(values: ArrayLike, error: Error = 0.0) -> Bounded:
    """Data of any type, once a kernel holds it in f32."""
    array = np.asarray(values)
    wide = array.astype(np.float64, copy=False)
    return Bounded(wide, error) if array.itemsize < 4 or array.dtype == np.float32 else rounded(wide, error)


def rounded(values: Array, carried: Error = 0.0) -> Bounded:
    """The result of an operation whose operands' errors move it by `carried`, and which then rounds to f32.

    That costs a whole ULP, not half, which leaves a kernel free to fuse or regroup two products.
    """
    narrow = values.astype(np.float32)
    inexact = (narrow != values) | (carried != 0)
    if not inexact.any():
        return Bounded(values)
    error = (carried * (1 + F32_EPS) + F32_TINY + np.abs(narrow) * np.float32(F32_EPS)) * inexact
    if np.isfinite(error).all():
        return Bounded(values, error)
    # An infinity or a NaN is as certain as its operands were. What f32 cannot hold has overflowed.
    finite = np.isfinite(narrow)
    error = np.where(finite, np.where(np.isnan(error), np.inf, error), np.where(carried == np.inf, np.inf, 0))
    return Bounded(np.where(finite, values, narrow), error)


def through(function: Callable[..., Array], *operands: Bounded) -> Bounded:
    """Apply a function that adds no error, and that moves most when its operands move furthest one way."""
    values = np.asarray(function(*(operand.values for operand in operands)))
    if all(operand.is_exact for operand in operands):
        return Bounded(values)
    low = function(*(operand.values - operand.error for operand in operands))
    high = function(*(operand.values + operand.error for operand in operands))
    error = np.maximum(np.abs(low - values), np.abs(high - values))
    if not np.isfinite(error).all():
        settled = ((low == values) & (high == values)) | (np.isnan(low) & np.isnan(high) & np.isnan(values))
        error = np.where(np.isfinite(error), error, np.where(settled, 0, np.inf))
    for operand in operands:
        if (unknown := np.isinf(operand.error)).any():
            error = np.where(unknown, np.inf, error)
    return Bounded(values, error)


def compared(relation: Callable[[Array, Array], Array], left: Bounded, right: Bounded) -> Bounded:
    """1 where the relation holds and 0 where not; anything from 0 to 1 where errors could decide it."""
    holds = np.asarray(relation(left.values, right.values), np.float64)
    if left.is_exact and right.is_exact:
        return Bounded(holds)
    error = left.error + right.error
    doubt = (error != 0) & ((np.abs(left.values - right.values) <= error) | np.isinf(error))
    return Bounded(np.where(doubt, 0.5, holds), 0.5 * doubt)


def selected(condition: Array, chosen: Bounded, otherwise: Bounded) -> Bounded:
    picks = condition != 0
    error = 0.0 if chosen.is_exact and otherwise.is_exact else np.where(picks, chosen.error, otherwise.error)
    return Bounded(np.where(picks, chosen.values, otherwise.values), error)
