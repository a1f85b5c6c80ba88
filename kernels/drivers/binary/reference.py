"""binary in plain NumPy, with its tolerance."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...reference.bounds import Bounded, Error, loaded, selected
from ...reference.elementwise import OPERATIONS
from ...reference.finish import MAX_ZEROS_OF_TRUTH_VALUES, finish, mapped
from ...spec.attributes.algorithms import COMPARISONS
from ...spec.dtypes import Array, is_integer
from ...spec.expected import Expected
from ...spec.problem import driver
from .data import BinaryData
from .problem import Binary

ROUNDED_ONCE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
SIGNED_ZEROS = ("add", "sub", "mul", "div", "select")  # these give a zero the sign that IEEE 754 does


@driver("binary")
class BinaryDriver(BinaryData):
    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return {"dst": binary(self, inputs)}


def _has_one_right_answer(problem: Binary) -> bool:
    """Whether it is one IEEE 754 operation, whose result is the same by way of f32 as of any wider type."""
    sources = set(problem.sdt.split(":"))
    fits = sources <= {"s8", "u8"} or ("s32" not in sources and problem.ddt == "f32")
    is_uniform = sources == {problem.ddt} and not is_integer(problem.ddt)
    return problem.alg in ROUNDED_ONCE and (fits or is_uniform) and not (problem.scales or problem.post_ops)


def binary(problem: Binary, inputs: Mapping[str, Array]) -> Expected:
    def scaled(name: str, values: Array) -> Bounded:
        scale = inputs.get(f"{name}_scales")
        return loaded(values) if scale is None else loaded(values) * loaded(scale.reshape(()))

    def combined(src: Array, src1: Array, condition: Array | None = None) -> Bounded:
        left, right = scaled("src", src), scaled("src1", src1)
        return OPERATIONS[problem.alg](left, right) if condition is None else selected(condition, left, right)

    errors: Error
    operands = [inputs[name] for name in ("src", "src1", "condition") if name in inputs]
    if _has_one_right_answer(problem):
        values, errors = ROUNDED_ONCE[problem.alg](*operands, dtype=np.float32), 0.0
    else:
        values, errors = mapped(combined, *operands)
    max_zeros = MAX_ZEROS_OF_TRUTH_VALUES if problem.alg in COMPARISONS else Expected.max_zeros
    is_plain = not (problem.scales or problem.post_ops or any(map(is_integer, problem.sdt.split(":"))))
    expected = finish(problem, inputs, values, errors, max_zeros=max_zeros)
    return replace(expected, signed_zeros=is_plain and problem.alg in SIGNED_ZEROS)
