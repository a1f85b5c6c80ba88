"""binary in plain NumPy, with its tolerance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ...reference.bounds import Bounded, loaded, selected
from ...reference.elementwise import COMPARISONS, OPERATIONS
from ...reference.finish import MAX_ZEROS_OF_TRUTH_VALUES, Window, finish, part, windows
from ...spec.dtypes import Array
from ...spec.expected import Expected

if TYPE_CHECKING:
    from .problem import Binary


def binary(problem: "Binary", inputs: Mapping[str, Array]) -> Expected:
    def scaled(name: str, window: Window) -> Bounded:
        value, scale = loaded(part(inputs[name], window)), inputs.get(f"{name}_scales")
        return value if scale is None else value * loaded(scale)

    dims = problem.argument_dims("dst")
    values, errors = np.empty(dims), np.zeros(dims, np.float32)
    for window in windows(dims):
        left, right = scaled("src", window), scaled("src1", window)
        if problem.alg == "select":
            result = selected(inputs["condition"][window], left, right)
        else:
            result = OPERATIONS[problem.alg](left, right)
        values[window], errors[window] = result.values, result.error
    max_zeros = MAX_ZEROS_OF_TRUTH_VALUES if problem.alg in COMPARISONS else Expected.max_zeros
    return finish(problem, inputs, values, errors, max_zeros=max_zeros)
