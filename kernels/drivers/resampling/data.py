"""Test data for resampling."""

import math

import numpy as np

from ...reference import values as draws
from ...reference.attributes import PointwiseData
from ...spec.data_sets import DataSet
from ...spec.dtypes import Array, convert, is_integer, limits
from ...spec.tensors import Tensor, deal, pool_size
from .problem import Resampling

# Far enough apart that a wrong neighbour or weight shows in an integer. Each type takes those that it holds.
VALUES = np.concatenate([np.arange(-15, 45), np.arange(-10, 30) * 1.25])
VALUE_STEP = 0.25  # they are all multiples of this
DEVIATION_FOR_INTEGERS = 40.0  # of realistic floats, if the result is an integer
SPARSE_TERMS = 8  # about this many gradients reach each result on edge data


class ResamplingData(Resampling, PointwiseData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name not in ("src", "diff_dst"):
            return super().fill(name, tensor, rng)
        values = VALUES[convert(VALUES, tensor.dtype) == VALUES]
        summed_into_integers = name == "diff_dst" and is_integer(self.sdt)
        return deal(rng, tensor, values[np.abs(values) < 8] if summed_into_integers else values)

    def real_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if name not in ("src", "diff_dst", "dst"):
            return super().real_data(name, tensor, data)
        deviation = DEVIATION_FOR_INTEGERS if is_integer(self.ddt if self.is_forward else self.sdt) else 1
        return draws.realistic(data.rng(name), tensor, deviation=deviation)

    def edge_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if name not in ("src", "diff_dst"):
            return super().edge_data(name, tensor, data)
        rng, count, element = data.rng(name), pool_size(tensor), tensor.dtype
        if self.copies:
            edges = np.concatenate([_non_finite(element), draws.extremes(element)])
            return draws.edges_first(rng, tensor, 0, edges, draws.any_magnitude(rng, count, element))
        # Beyond the range of f16, and so sparse that a long sum has a bound as tight as a short one.
        pool = draws.log_uniform(rng, count, 1, min(limits(element)[1], 2**20), signed=element != "u8")
        values = draws.filled(tensor, pool * (rng.random(count) * self._gathered < SPARSE_TERMS))
        return draws.plant(rng, values, _non_finite(element)[: 1 + tensor.size // 8], share=1 / 2)

    def mixes_edges(self) -> bool:
        return self._gathered <= SPARSE_TERMS and super().mixes_edges()

    def mixed_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if self.copies or name not in ("src", "diff_dst"):
            return super().mixed_data(name, tensor, data)
        rng = data.rng(name)  # large values would widen the bound of every sum
        return draws.plant(rng, self.fill(name, tensor, rng), _non_finite(tensor.dtype))

    @property
    def copies(self) -> bool:
        return self.is_forward and self.alg == "nearest"

    @property
    def _gathered(self) -> float:
        """How many gradients a backward pass adds into each result, by their weight."""
        return 1 if self.is_forward else math.prod(axis.output / axis.input for axis in self.shape.axes)


def _non_finite(dtype: str) -> Array:
    infinities = () if is_integer(dtype) else (np.inf, -np.inf)
    return np.concatenate([draws.nans(dtype)[:2], convert(infinities, dtype)])
