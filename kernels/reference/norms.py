"""The test data, NumPy reference and tolerances of lnorm and bnorm."""

import math
from collections.abc import Mapping

import numpy as np

from ..spec.attributes.attributed import spread
from ..spec.dtypes import F32_EPS, Array, eps, is_integer
from ..spec.expected import Expected
from ..spec.families.normalisation import Normalisation
from ..spec.tensors import Tensor, deal, draw, group_size
from .attributes import AttributeData
from .finish import finish
from .groups import finite, for_each_group, group_dims, summed

DEVIATIONS = (-4, -3, -2, -1, 1, 2, 3, 4)
MEANS = (-3, -2, -1, 1, 2, 3)
VARIANCES = (0.1875, 0.5, 0.9375, 2, 3.9375, 7)
SIZES = (0.125, 0.5, 1, 2)  # each group is scaled by one of these; at the smallest, eps matters
CONSTANTS = {"scale": (-2, -0.5, 0.25, 0.5, 1.5, 2, 3), "shift": (-3, -1, -0.5, 0.25, 1, 2, 4)}

FORMULA_ERROR = 4 * F32_EPS  # of a term: a subtraction, a root, a reciprocal, and a few products and sums
# Of the spread of a group. A running mean, or sums about a pivot, round more often than two passes do.
STATISTIC_ERROR = 32 * F32_EPS


class NormalisationDriver(Normalisation, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "src":
            return self._source(tensor, rng)
        if name in CONSTANTS:
            return deal(rng, tensor, CONSTANTS[name])
        if name in ("mean", "variance"):
            return deal(rng, tensor, MEANS if name == "mean" else VARIANCES)
        if name == "dst":
            return draw(rng, tensor, (0, 0, 0.5, 1, 3))
        if name in ("diff_dst", "src_1"):
            return draw(rng, tensor, DEVIATIONS[1:])
        return super().fill(name, tensor, rng)

    def _source(self, tensor: Tensor, rng: np.random.Generator) -> Array:
        """Groups whose sums are exact in any order, since the second half of each mirrors the first."""
        dims, size = tensor.dims, group_size(tensor.dims, self.axes)
        others = tuple(dim for dim in range(len(dims)) if dim not in self.axes)
        kept = tuple(dims[dim] for dim in others)
        half = draw(rng, Tensor((*kept, size // 2)), DEVIATIONS)
        groups = np.concatenate([half, np.zeros((*kept, size % 2), np.float32), -half], -1)
        x = groups.reshape(*kept, *(dims[dim] for dim in self.axes)).transpose(np.argsort(others + self.axes))
        means = np.array(MEANS) + 8 * (tensor.dtype == "u8")
        if self.is_forward and not self.has("GM"):
            # A large mean with a small variance, which E[x^2] - E[x]^2 gets wrong.
            digits = min(
                6 if is_integer(tensor.dtype) else -math.log2(eps(tensor.dtype)), 22 - size.bit_length(), 10
            )
            means = np.append(means, 2 ** max(digits, 2))
        x += for_each_group(rng, dims, self.axes, means)
        return x if is_integer(tensor.dtype) else x * for_each_group(rng, dims, self.axes, SIZES)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        expected = (_forward if self.is_forward else _backward)(self, inputs)
        for name, tensor in self.tensors().items():
            if name in expected and (found := expected[name]).values.shape != tensor.dims:
                # One value for each group or channel. All of them may rightly be 0.
                values, error = (np.reshape(part, tensor.dims) for part in (found.values, found.absolute))
                expected[name] = Expected(values, absolute=finite(error), max_zeros=1)
        return expected


def _constant(problem: Normalisation, inputs: Mapping[str, Array], name: str, neutral: float) -> Array:
    shape = [-1 if dim == problem.channel_dim() else 1 for dim in range(inputs["src"].ndim)]
    return inputs.get(name, np.array(neutral)).astype(np.float64).reshape(shape)


def _given(problem: Normalisation, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    shape = group_dims(inputs["src"].shape, problem.axes)
    mean, variance = (inputs.get(name, np.zeros(shape)).astype(np.float64) for name in ("mean", "variance"))
    return mean.reshape(shape), variance.reshape(shape)


def _average(terms: Array, problem: Normalisation) -> tuple[Array, Array]:
    size = max(group_size(terms.shape, problem.axes), 1)
    total, lost = summed(terms, problem.axes)
    return total / size, lost / size


def _forward(problem: Normalisation, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    x, epsilon = inputs["src"].astype(np.float64), float(np.float32(problem.epsilon))
    mean, variance = _given(problem, inputs)
    mean_error, variance_error, expected = np.zeros_like(mean), np.zeros_like(mean), {}
    if not problem.has("GM"):
        mean, mean_error = _average(x, problem)
    x -= mean
    mean_error += FORMULA_ERROR * np.abs(mean)
    if not problem.has("G"):
        variance, variance_error = _average(x * x, problem)
        deviation = np.sqrt(variance)
        mean_error += STATISTIC_ERROR * deviation * (not problem.has("M"))
        variance_error += STATISTIC_ERROR * (variance + epsilon) + mean_error * (mean_error + deviation)
        expected["mean"] = Expected(mean, absolute=mean_error)
        expected["variance"] = Expected(variance, absolute=variance_error)
    x *= (reciprocal := 1 / np.sqrt(variance + epsilon))
    scale, shift = _constant(problem, inputs, "scale", 1), _constant(problem, inputs, "shift", 0)
    error = np.abs(x) * (FORMULA_ERROR + variance_error * reciprocal**2 / 2) + mean_error * reciprocal
    error *= np.abs(scale)
    error += F32_EPS * np.abs(shift)
    x *= scale
    x += shift
    if problem.has("A"):
        x += inputs["src_1"].astype(np.float32)
        error += F32_EPS * np.abs(x)
    if problem.has("RA"):
        error[x < -error] = 0
        np.maximum(x, 0, out=x)
    alone = group_size(x.shape, problem.axes) == 1 and not problem.has("GM")  # then x less its mean is 0
    factors, max_zeros = [spread(inputs, "src_scales", x.shape, 1)], 1 if alone else Expected.max_zeros
    return expected | {"dst": finish(problem, inputs, x, finite(error), factors=factors, max_zeros=max_zeros)}


def _backward(problem: Normalisation, inputs: Mapping[str, Array]) -> dict[str, Expected]:
    mean, variance = _given(problem, inputs)
    reciprocal = 1 / np.sqrt(variance + float(np.float32(problem.epsilon)))
    centred, dy = inputs["src"].astype(np.float64) - mean, inputs["diff_dst"].astype(np.float64)
    if problem.has("RA"):
        dy = np.where(inputs["dst"] > 0, dy, 0)
    h, expected = centred * reciprocal, {"diff_src_1": Expected(dy)}
    reach = np.abs(h) + np.abs(mean) * reciprocal  # a kernel may compute h as x * r - mean * r
    if problem.dir == "BWD_DW":
        others = tuple(dim for dim in range(h.ndim) if dim != problem.channel_dim())
        total, lost = summed(dy, others)
        expected["diff_shift"] = Expected(total, absolute=lost)
        total, lost = summed(dy * h, others)
        lost += FORMULA_ERROR * (np.abs(dy) * reach).sum(others, keepdims=True)
        expected["diff_scale"] = Expected(total, absolute=lost)
    g = dy * _constant(problem, inputs, "scale", 1)
    dx, error = g, FORMULA_ERROR * np.abs(g)
    if not problem.has("G") and g.size:
        (level, level_lost), (slope, slope_lost) = _average(g, problem), _average(g * h, problem)
        slope_lost += 2 * (error * reach).mean(problem.axes, keepdims=True)
        dx = g - level - h * slope
        error += level_lost + FORMULA_ERROR * np.abs(level) + reach * slope_lost
    return expected | {"diff_src": Expected(dx * reciprocal, absolute=finite(error * reciprocal))}
