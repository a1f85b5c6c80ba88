"""softmax in NumPy, with its tolerance."""

import math
from collections.abc import Mapping

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.compare import F32_TINY
from ...reference.elementwise import APPROXIMATION
from ...reference.finish import finish_with_dropout
from ...reference.groups import finite, for_each_group, one_of_each_group, rounding_of_sum, summed
from ...spec.attributes.attributed import spread
from ...spec.dtypes import F32_EPS, Array, eps, is_integer
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, draw
from .problem import Softmax

SPREAD = 4  # of a row around its level
# Unless the maximum is taken off, exp overflows in the high rows and vanishes in the low ones.
LEVELS = (0, 100, -120, 2, -8)

EXP_ERROR = 8 * F32_EPS  # relative


@driver("softmax")
class SoftmaxDriver(Softmax, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        length, axes = max(self.shape[self.axis], 1), (self.axis,)
        if name == "diff_dst":
            return draw(rng, tensor, [*range(-4, 0), *range(1, 9)])
        if name == "dst":  # rows that add up to about 1
            shares = np.arange(1, 32) / 16 / 2 ** (length - 1).bit_length()
            return draw(rng, tensor, np.log(shares) if self.is_log else shares)
        if name != "src" or not tensor.size:
            return super().fill(name, tensor, rng)
        per_unit = 1 if is_integer(tensor.dtype) else 256
        rows = draw(rng, Tensor(tensor.dims), np.linspace(-SPREAD, SPREAD, 2 * SPREAD * per_unit + 1))
        # In every other row one element outweighs the rest, so that something is left in an integer dst.
        peaks = for_each_group(rng, tensor.dims, axes, [SPREAD + math.ceil(math.log(length)), 0])
        rows[one_of_each_group(rng, tensor.dims, axes)] = peaks
        return rows + for_each_group(rng, tensor.dims, axes, np.add(LEVELS, 128 * (tensor.dtype == "u8")))

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return _forward(self, inputs) if self.is_forward else {"diff_src": _backward(self, inputs)}


def _forward(problem: Softmax, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    length, x = problem.shape[problem.axis], inputs["src"].astype(np.float64)
    x -= x.max(problem.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(x)
    total = powers.sum(problem.axis, keepdims=True)
    of_total = EXP_ERROR + rounding_of_sum(length)
    # These modes let a kernel keep intermediate values in the type of dst.
    interim = 0 if problem.acc_mode in ("strict", "f32") else eps(problem.ddt)
    if problem.is_log:
        y = x - (offset := np.log(total))
        error = of_total + APPROXIMATION * (offset + 1) + (2 * F32_EPS + interim) * np.abs(y)
    else:
        y = powers / total
        error = y * (of_total + EXP_ERROR + interim - 2 * F32_EPS * x) + F32_TINY
    # A logarithm is 0 for a row of one, and is never positive. Other rows have few large elements.
    max_zeros = (
        max(Expected.max_zeros, 1 - 0.25 / max(length, 1)) if problem.ddt != "f32" else Expected.max_zeros
    )
    if problem.is_log and (length == 1 or problem.ddt == "u8"):
        max_zeros = 1
    factors = [spread(inputs, "src_scales", y.shape, 1)]
    return finish_with_dropout(problem, inputs, y, finite(error), factors, None, max_zeros)


def _backward(problem: Softmax, inputs: Mapping[str, Array]) -> Expected:
    y, dy = (inputs[name].astype(np.float64) for name in ("dst", "diff_dst"))
    total, lost = summed(dy if problem.is_log else dy * y, (problem.axis,))
    if problem.is_log:
        y = np.exp(y)
        dx, error = dy - y * total, y * (lost + (EXP_ERROR + F32_EPS) * np.abs(total)) + F32_EPS * np.abs(dy)
    else:
        dx, error = y * (dy - total), np.abs(y) * (lost + 2 * F32_EPS * (np.abs(dy) + np.abs(total)))
    return Expected(dx, absolute=finite(error))
