"""reduction in NumPy, with its tolerance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...reference.bounds import Bounded, constant, loaded, through
from ...reference.finish import finish
from ...reference.groups import finite, summed
from ...spec.dtypes import F32_EPS, Array
from ...spec.expected import Expected

if TYPE_CHECKING:
    from .problem import Reduction

POWER_ERROR = 8 * F32_EPS  # relative


def reduction(problem: "Reduction", inputs: Mapping[str, Array]) -> Expected:
    result = _reduced(problem, inputs["src"].astype(np.float64))
    return finish(problem, inputs, result.values, result.error)


def _reduced(problem: "Reduction", x: Array) -> Bounded:
    axes = problem.axes
    if problem.alg in ("max", "min"):  # NaN wins
        return loaded((np.max if problem.alg == "max" else np.min)(x, axes, keepdims=True))
    if problem.alg == "mul":
        product = x.prod(axes, keepdims=True)
        roundings = np.count_nonzero(np.abs(np.frexp(x)[0]) != 0.5, axes, keepdims=True)
        return Bounded(product, finite(F32_EPS * roundings * np.abs(product)))
    if not problem.is_norm:
        total = Bounded(*summed(x, axes))
        return total / loaded(problem.terms) if problem.alg == "mean" else total
    p = float(np.float32(problem.p))
    values, lost = summed(np.abs(x) ** p, axes)
    total, eps = Bounded(values, finite(lost + POWER_ERROR * values)), constant(problem.eps)
    total = through(np.maximum, total, eps) if problem.alg.endswith("max") else total + eps
    if "power" in problem.alg:
        return total
    root = through(lambda values: values ** (1 / p), total)
    # 1 / p is rounded too, which tells on a result far from 1.
    relative = POWER_ERROR + F32_EPS * np.abs(np.log(root.values))
    return Bounded(root.values, root.error + finite(relative * root.values))
