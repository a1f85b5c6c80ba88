"""Test data for binary."""

import math

import numpy as np

from ...reference import values as draws
from ...reference.attributes import CONDITIONS, PointwiseData
from ...reference.compare import F32_TINY
from ...spec.attributes.algorithms import COMPARISONS
from ...spec.data_sets import DataSet
from ...spec.dtypes import Array, convert, is_integer
from ...spec.tensors import Tensor, deal, pool_size
from .problem import Binary

# Neither has 0, which would hide the other or be divided by. The first is mostly the larger, so that
# differences and quotients survive an unsigned or integer dst.
FIRST = (*range(-12, 0), *range(1, 41), -2.5, 0.75, 5.5, 6.25, 20.5, 100, 127)
SECOND = (-5, -3, -2, -1.5, 0.5, *range(1, 14), 2.25)
COMPARED = (-2, 1, 1.5, 2, 3, 4)  # few, so that equal pairs are common

LARGEST = 3e38  # a narrower type gets its own limit, or an infinity
# The most telling come first, as a tiny tensor never gets to the rest. Every pair of SPECIALS follows.
PAIRS = (
    *((np.nan, 3), (3, np.nan), (np.inf, np.inf), (-0.0, -0.0), (LARGEST, LARGEST), (-3, 0)),
    *((3 - 2**-22, 3), (-np.inf, -2)),
    *((-LARGEST, LARGEST), (0, 0), (2, -np.inf), (-0.0, 0), (1e-30, 2e-30), (1 + 2**-23, 1), (-LARGEST, -1)),
)
SPECIALS = (np.nan, np.inf, -np.inf, 0, -0.0, LARGEST, -LARGEST, 1, -1, 2.5)
ALL_PAIRS = np.array([*PAIRS, *((left, right) for left in SPECIALS for right in SPECIALS)])
SMALL = 4096  # elements of dst, up to which further calls are cheap
DEVIATION_FOR_INTEGERS = 40.0  # of realistic floats, if dst is an integer


class BinaryData(Binary, PointwiseData):
    def edge_calls(self) -> int:
        if math.prod(self.argument_dims("dst")) > SMALL:
            return 1
        return draws.calls_to_see(len(PAIRS), min(map(math.prod, self.shape)))

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "condition":
            return deal(rng, tensor, CONDITIONS)
        if name not in ("src", "src1"):
            return super().fill(name, tensor, rng)
        values = np.array(COMPARED if self.alg in COMPARISONS else FIRST if name == "src" else SECOND)
        if tensor.size == 1:  # one extreme value could make every result the same
            values = np.array([2, 3])
        return deal(rng, tensor, values[convert(values, tensor.dtype) == values])

    def real_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if name not in ("src", "src1", "dst"):
            return super().real_data(name, tensor, data)
        rng, is_factor = data.rng(name), name == "src1" and self.alg in ("mul", "div")
        if is_factor and not is_integer(tensor.dtype):
            return draws.filled(tensor, draws.log_uniform(rng, pool_size(tensor), 1 / 4, 4, signed=True))
        values = draws.realistic(rng, tensor, deviation=DEVIATION_FOR_INTEGERS if is_integer(self.ddt) else 1)
        if is_factor:
            values[values == 0] = 3
        return values

    def edge_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if name == "condition":  # any bit makes it true
            return deal(data.rng(name), tensor, (0, 0, 0, 0, 1, 2, 64, 127))
        if name not in ("src", "src1"):
            return super().edge_data(name, tensor, data)
        side, count = int(name == "src1"), pool_size(tensor)
        edges = convert(ALL_PAIRS[:, side], tensor.dtype)
        if not is_integer(tensor.dtype):
            is_nan = np.isnan(ALL_PAIRS[:, side])
            edges[is_nan] = np.resize(draws.nans(tensor.dtype), is_nan.sum())
        # Both sides draw the same values and order. Half of the second side then lies very near the first.
        shared, rng = data.rng("both"), data.rng(name)
        rest = draws.any_magnitude(shared, count, tensor.dtype)
        if side:
            near = rest * (1 - draws.log_uniform(rng, count, 2**-26, 2**-4))
            rest = np.where(rng.random(count) < 0.5, near, draws.any_magnitude(rng, count, tensor.dtype))
            rest[np.abs(rest) < F32_TINY] = 1
        if self.alg in COMPARISONS:  # neighbours of one value, which meet however the sides broadcast
            rest[::4] = 3 + 2.0**-22 * rng.integers(-1, 2, len(rest[::4]))
        return self.safe_for_post_ops(draws.edges_first(shared, tensor, data.index, edges, rest), data)
