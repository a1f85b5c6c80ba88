"""binary in plain NumPy, with its tolerance."""

from collections.abc import Mapping

import numpy as np

from ...reference.attributes import CONDITIONS, AttributeData
from ...reference.bounds import Bounded, loaded, selected
from ...reference.elementwise import OPERATIONS
from ...reference.finish import MAX_ZEROS_OF_TRUTH_VALUES, Window, finish, part, windows
from ...spec.attributes.algorithms import COMPARISONS
from ...spec.dtypes import Array, convert
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, deal
from .problem import Binary

# Neither has 0, which would hide the other or be divided by. The first is mostly the larger, so that
# differences and quotients survive an unsigned or integer dst.
FIRST = (*range(-12, 0), *range(1, 41), -2.5, 0.75, 5.5, 6.25, 20.5, 100, 127)
SECOND = (-5, -3, -2, -1.5, 0.5, *range(1, 14), 2.25)
COMPARED = (-2, 1, 1.5, 2, 3, 4)  # few, so that equal pairs are common


@driver("binary")
class BinaryDriver(Binary, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "condition":
            return deal(rng, tensor, CONDITIONS)
        if name not in ("src", "src1"):
            return super().fill(name, tensor, rng)
        values = np.array(COMPARED if self.alg in COMPARISONS else FIRST if name == "src" else SECOND)
        if tensor.size == 1:  # one extreme value could make every result the same
            values = np.array([2, 3])
        return deal(rng, tensor, values[convert(values, tensor.dtype) == values])

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return {"dst": binary(self, inputs)}


def binary(problem: Binary, inputs: Mapping[str, Array]) -> Expected:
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
