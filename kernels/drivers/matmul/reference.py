"""matmul in NumPy, on BLAS."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...reference.finish import finish_with_dropout
from ...spec.attributes.attributed import GENERATED_SCALES, spread
from ...spec.dtypes import Array
from ...spec.expected import Expected
from ...spec.families.weighted import sum_error

if TYPE_CHECKING:
    from .problem import Matmul


def product(left: Array, right: Array, unit: float = 1.0) -> tuple[Array, float]:
    """A product whose terms are whole multiples of `unit`, and what f32 may lose in it.

    Where f32 loses nothing, it serves the reference too, at twice the speed.
    """
    left, right = (side if side.itemsize >= 4 else side.astype(np.float32) for side in (left, right))
    error = unit * sum_error(round(left.shape[-1] / unit), left, right)
    wide = np.float64 if error else np.float32
    return left.astype(wide, copy=False) @ right.astype(wide, copy=False), error


def matmul(problem: "Matmul", inputs: Mapping[str, Array]) -> dict[str, Expected]:
    operands, factors, unit = [], [], 1.0
    for arg in ("src", "wei"):
        values, points, scales = inputs[arg], f"{arg}_zero_points", f"{arg}_scales"
        if points in inputs:
            values = np.subtract(values, spread(inputs, points, values.shape, 0), dtype=np.float32)
        if problem.varies_in_sum(scales):
            values = np.multiply(values, spread(inputs, scales, values.shape, 1), dtype=np.float32)
            unit *= min(GENERATED_SCALES)
        elif scales in inputs:
            factors.append(inputs[scales])
        operands.append(values)
    sums, error = product(operands[0], operands[1], unit)
    zeros = Expected.max_zeros if operands[0].size else 1
    return finish_with_dropout(problem, inputs, sums, error, factors, inputs.get("bia"), zeros)
