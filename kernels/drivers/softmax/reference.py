"""softmax in NumPy, with its tolerance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...reference.compare import F32_TINY
from ...reference.elementwise import APPROXIMATION
from ...reference.finish import finish_with_dropout
from ...reference.groups import finite, rounding_of_sum, summed
from ...spec.attributes.attributed import spread
from ...spec.dtypes import F32_EPS, Array, eps
from ...spec.expected import Expected

if TYPE_CHECKING:
    from .problem import Softmax

EXP_ERROR = 8 * F32_EPS  # relative


def softmax(problem: "Softmax", inputs: Mapping[str, Array]) -> dict[str, Expected]:
    return _forward(problem, inputs) if problem.is_forward else {"diff_src": _backward(problem, inputs)}


def _forward(problem: "Softmax", inputs: Mapping[str, Array]) -> dict[str, Expected]:
    length, x = problem.shape[problem.axis], inputs["src"].astype(np.float64)
    x -= x.max(problem.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(x)
    total = powers.sum(problem.axis, keepdims=True)
    of_total = EXP_ERROR + rounding_of_sum(length)
    # These modes let a kernel hold what it has so far in the type of dst.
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


def _backward(problem: "Softmax", inputs: Mapping[str, Array]) -> Expected:
    y, dy = (inputs[name].astype(np.float64) for name in ("dst", "diff_dst"))
    total, lost = summed(dy if problem.is_log else dy * y, (problem.axis,))
    if problem.is_log:
        y = np.exp(y)
        dx, error = dy - y * total, y * (lost + (EXP_ERROR + F32_EPS) * np.abs(total)) + F32_EPS * np.abs(dy)
    else:
        dx, error = y * (dy - total), np.abs(y) * (lost + 2 * F32_EPS * (np.abs(dy) + np.abs(total)))
    return Expected(dx, absolute=finite(error))
