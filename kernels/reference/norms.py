"""lnorm and bnorm in NumPy, with their tolerances."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..spec.attributes.attributed import spread
from ..spec.dtypes import F32_EPS, Array
from ..spec.expected import Expected
from ..spec.tensors import group_size
from .finish import finish
from .groups import finite, group_dims, summed

if TYPE_CHECKING:
    from ..spec.families.normalisation import Normalisation

FORMULA_ERROR = 4 * F32_EPS  # of a term: a subtraction, a root, a reciprocal, and a few products and sums
# Of the spread of a group. A running mean, or sums about a pivot, round more often than two passes do.
STATISTIC_ERROR = 32 * F32_EPS


def normalisation(problem: "Normalisation", inputs: Mapping[str, Array]) -> dict[str, Expected]:
    expected = (_forward if problem.is_forward else _backward)(problem, inputs)
    for name, tensor in problem.tensors().items():
        if name in expected and (found := expected[name]).values.shape != tensor.dims:
            # One value for each group or channel. Any may rightly be 0, and the full tensors give the proof.
            values, error = (np.reshape(part, tensor.dims) for part in (found.values, found.absolute))
            expected[name] = Expected(values, absolute=finite(error), max_zeros=1)
    return expected


def _constant(problem: "Normalisation", inputs: Mapping[str, Array], name: str, neutral: float) -> Array:
    shape = [-1 if dim == problem.channel_dim() else 1 for dim in range(inputs["src"].ndim)]
    return inputs.get(name, np.array(neutral)).astype(np.float64).reshape(shape)


def _given(problem: "Normalisation", inputs: Mapping[str, Array]) -> tuple[Array, Array]:
    shape = group_dims(inputs["src"].shape, problem.axes)
    mean, variance = (inputs.get(name, np.zeros(shape)).astype(np.float64) for name in ("mean", "variance"))
    return mean.reshape(shape), variance.reshape(shape)


def _average(terms: Array, problem: "Normalisation") -> tuple[Array, Array]:
    size = max(group_size(terms.shape, problem.axes), 1)
    total, lost = summed(terms, problem.axes)
    return total / size, lost / size


def _forward(problem: "Normalisation", inputs: Mapping[str, Array]) -> dict[str, Expected]:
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


def _backward(problem: "Normalisation", inputs: Mapping[str, Array]) -> dict[str, Expected]:
    mean, variance = _given(problem, inputs)
    reciprocal = 1 / np.sqrt(variance + float(np.float32(problem.epsilon)))
    centred, dy = inputs["src"].astype(np.float64) - mean, inputs["diff_dst"].astype(np.float64)
    if problem.has("RA"):
        dy = np.where(inputs["dst"] > 0, dy, 0)
    h, expected = centred * reciprocal, {"diff_src_1": Expected(dy)}
    reach = np.abs(h) + np.abs(mean) * reciprocal  # of the terms of h, for a kernel that multiplies it out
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
