"""resampling as one sparse matrix for each axis, with its tolerance."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...reference.bounds import Error, loaded
from ...reference.finish import finish, mapped, windows
from ...spec.dtypes import EXACT_IN_F32, F32_EPS, Array
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.spatial import Axis
from .data import VALUE_STEP, ResamplingData
from .problem import Resampling

SHORT_SUM = 36  # terms, up to which one bound for all elements is tight enough
ROUNDINGS_IN_A_TERM = 7  # its three weights, their products with the value, and the value's own conversion


@driver("resampling")
class ResamplingDriver(ResamplingData):
    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        matrices = [matrix(axis, self.alg) for axis in self.shape.axes]
        if self.copies:
            values = inputs["src"]
            for dim, taps in enumerate(matrices, 2):
                values = values.take(taps.indices, dim)
            values, error = mapped(loaded, values) if self.sdt == "s32" else (values, 0.0)
            return {"dst": replace(finish(self, inputs, values, error), signed_zeros=not self.post_ops)}

        def directed(matrices: list[Any]) -> list[Any]:
            """Each gradient goes back to the same taps with the same weights."""
            return matrices if self.is_forward else [taps.T.tocsr() for taps in matrices]

        matrices, data = directed(matrices), inputs["src" if self.is_forward else "diff_dst"]
        data = data if data.itemsize == 4 else data.astype(np.float32)
        finite = np.isfinite(data)
        is_finite = finite.all()
        error = _error(self, matrices, data if is_finite else np.where(finite, data, 0))
        values = _along_each_axis(matrices, data, np.float64 if np.any(error) else np.float32)
        if self.alg == "linear" and not is_finite:
            # a + w * (b - a) turns an infinity into NaN, and so does a weight of 0.
            planes = ~finite.reshape(*data.shape[:2], -1).all(axis=2)
            neighbours = directed([_neighbours(axis) for axis in self.shape.axes])
            reached = _along_each_axis(neighbours, ~finite[planes][None])[0] > 0
            error = np.full(values.shape, error, np.float32)
            error[planes] = np.where(reached & ~np.isnan(values[planes]), np.inf, error[planes])
        if self.is_forward:
            return {"dst": finish(self, inputs, values, error)}
        share = math.prod(float(np.mean(np.diff(taps.indptr) > 0)) for taps in matrices)  # the rest must be 0
        return {"diff_src": Expected(values, absolute=error, max_zeros=1 - share * (1 - Expected.max_zeros))}


def _error(problem: Resampling, matrices: list[Any], data: Array) -> Error:
    """Half a ULP for each rounding, at the largest value that a partial sum can have."""
    terms = math.prod(int(np.diff(taps.indptr).max()) for taps in matrices)
    largest = max(float(data.max(initial=0)), -float(data.min(initial=0)))
    magnitude = largest * math.prod(float(taps.sum(axis=1).max()) for taps in matrices)
    if _is_exact(problem, data, magnitude):
        return 0.0
    if terms <= SHORT_SUM:
        return (terms + ROUNDINGS_IN_A_TERM) * F32_EPS / 2 * magnitude
    # A weight errs by a share of 1 and not of itself, so these sums leave the weights out.
    patterns = [taps.sign() for taps in matrices]
    count, magnitudes = (_along_each_axis(patterns, each) for each in (data != 0, np.abs(data, dtype=float)))
    # The roundings of a long sum mostly cancel: this is over 6 standard deviations, in any order.
    return np.asarray(
        (np.minimum(count, 3 * np.sqrt(count)) + ROUNDINGS_IN_A_TERM) * F32_EPS / 2 * magnitudes
    )


def _is_exact(problem: Resampling, data: Array, magnitude: float) -> bool:
    """Whether f32 holds every partial sum, and the difference of two, to the finest bit of any term."""
    steps = 2 * magnitude / VALUE_STEP
    for axis in problem.shape.axes if problem.alg == "linear" else ():
        denominator = 2 * axis.output // math.gcd(axis.input, axis.output)  # of its weights
        if denominator.bit_count() > 1 or 2 * axis.input * axis.output > EXACT_IN_F32:
            return False
        steps *= denominator
    in_steps = (data[window] / np.float32(VALUE_STEP) for window in windows(data.shape))
    return steps <= EXACT_IN_F32 and all(np.array_equal(np.rint(part), part) for part in in_steps)


def _positions(axis: Axis) -> Array:
    outputs, half = np.arange(axis.output, dtype=np.float32), np.float32(0.5)
    # In f32 and in this order, which decides on which side of a tie a position falls.
    x = (outputs + half) * np.float32(axis.input) / np.float32(axis.output) - half
    return np.asarray(np.clip(x.astype(np.float64), 0, axis.input - 1))


def _taps(axis: Axis, inputs: Array, weights: Array) -> Any:
    """A matrix of outputs by inputs, with one entry in each row."""
    from scipy.sparse import csr_array  # slow to import, and listing a batch does not need it

    return csr_array(
        (weights, inputs.astype(np.int64), np.arange(axis.output + 1)), (axis.output, axis.input)
    )


def matrix(axis: Axis, algorithm: str) -> Any:
    """Outputs by inputs. A tap whose weight is 0 is no tap."""
    x = _positions(axis)
    if algorithm == "nearest":
        return _taps(axis, np.floor(x + 0.5), np.ones_like(x))  # ties go up, where np.round would go to even
    return _taps(axis, np.floor(x), 1 - x % 1) + _taps(axis, np.ceil(x), x % 1)


def _neighbours(axis: Axis) -> Any:
    """The inputs that a linear kernel may read for each output, with those whose weight is 0."""
    left = np.floor(_positions(axis))
    sides = (left, np.minimum(left + 1, axis.input - 1), np.minimum(left, max(axis.input - 2, 0)))
    return sum(_taps(axis, side, np.ones_like(side)) for side in sides)


def _along_each_axis(matrices: list[Any], data: Array, dtype: type = np.float64) -> Array:
    """Works with images and channels last, so that each product moves whole rows."""
    result: Array = np.moveaxis(data, (0, 1), (-2, -1)).astype(dtype, order="C")
    for dim, taps in enumerate(matrices):
        moved = np.moveaxis(result, dim, 0)
        product = taps.astype(dtype) @ moved.reshape(len(moved), math.prod(moved.shape[1:]))
        result = np.moveaxis(product.reshape(taps.shape[0], *moved.shape[1:]), 0, dim)
    return np.moveaxis(result, (-2, -1), (0, 1))
