"""resampling as one sparse matrix for each axis, with its tolerance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.finish import finish
from ...spec.dtypes import F32_EPS, Array, convert, is_integer
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.spatial import Axis
from ...spec.tensors import Tensor, deal
from .problem import Resampling

# Far enough apart that a wrong neighbour or weight shows in an integer. Each type takes those that it holds.
VALUES = np.concatenate([np.arange(-15, 45), np.arange(-10, 30) * 1.25])

ROUNDINGS_IN_A_TERM = 7  # its three weights, their products with the value, and the value's own conversion


@driver("resampling")
class ResamplingDriver(Resampling, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name not in ("src", "diff_dst"):
            return super().fill(name, tensor, rng)
        values = VALUES[convert(VALUES, tensor.dtype) == VALUES]
        summed_into_integers = name == "diff_dst" and is_integer(self.sdt)
        return deal(rng, tensor, values[np.abs(values) < 8] if summed_into_integers else values)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        matrices = [matrix(axis, self.alg) for axis in self.shape.axes]
        if not self.is_forward:  # each gradient goes back to the same taps with the same weights
            matrices = [taps.T.tocsr() for taps in matrices]
        data = inputs["src" if self.is_forward else "diff_dst"]
        values = _along_each_axis(matrices, data)

        # Half a ULP for each rounding, at the largest value that a partial sum can have.
        terms = math.prod(int(np.diff(taps.indptr).max()) for taps in matrices)
        largest = float(np.abs(data[np.isfinite(data)].astype(np.float64)).max(initial=0))
        magnitude = largest * math.prod(float(taps.sum(axis=1).max()) for taps in matrices)
        error = (terms + ROUNDINGS_IN_A_TERM) * F32_EPS / 2 * magnitude * (terms > 1 or self.alg == "linear")
        if self.is_forward:
            return {"dst": finish(self, inputs, values, error)}
        reached = math.prod(
            float(np.mean(np.diff(taps.indptr) > 0)) for taps in matrices
        )  # the rest must be 0
        return {
            "diff_src": Expected(values, absolute=error, max_zeros=1 - reached * (1 - Expected.max_zeros))
        }


def matrix(axis: Axis, algorithm: str) -> Any:
    """Outputs by inputs. A tap whose weight is 0 is no tap, so it passes on no NaN."""
    from scipy.sparse import csr_array  # slow to import, and listing a batch does not need it

    outputs, half = np.arange(axis.output), np.float32(0.5)
    # In f32 and in this order, which decides on which side of a tie a position falls.
    x = (outputs.astype(np.float32) + half) * np.float32(axis.input) / np.float32(axis.output) - half
    x = np.clip(x.astype(np.float64), 0, axis.input - 1)

    def taps(inputs: Array, weights: Array) -> Any:
        return csr_array((weights, (outputs, inputs.astype(np.int64))), shape=(axis.output, axis.input))

    if algorithm == "nearest":
        return taps(np.floor(x + 0.5), np.ones_like(x))  # ties go up, where np.round would go to even
    return taps(np.floor(x), 1 - x % 1) + taps(np.ceil(x), x % 1)


def _along_each_axis(matrices: list[Any], data: Array) -> Array:
    """Works with images and channels last, so that each product moves whole rows."""
    result = np.moveaxis(data, (0, 1), (-2, -1)).astype(np.float64, order="C")
    for dim, taps in enumerate(matrices):
        moved = np.moveaxis(result, dim, 0)
        product = taps @ moved.reshape(len(moved), math.prod(moved.shape[1:]))
        result = np.moveaxis(product.reshape(taps.shape[0], *moved.shape[1:]), 0, dim)
    return np.moveaxis(result, (-2, -1), (0, 1))
