"""reduction in NumPy, with its tolerance."""

from collections.abc import Mapping

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.bounds import Bounded, constant, loaded, through
from ...reference.finish import finish
from ...reference.groups import finite, for_each_group, one_of_each_group, summed
from ...spec.dtypes import F32_EPS, Array, is_integer
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, draw
from .problem import Reduction

TERMS = np.array([1, 2, 3, 4, -1, -2, -3, -4])
SPREAD_OF_BYTES = 64  # of the sums that an 8-bit dst holds with little saturation

POWER_ERROR = 8 * F32_EPS  # relative


@driver("reduction")
class ReductionDriver(Reduction, AttributeData):
    def nonzero_share(self, name: str) -> float:
        """The share of src that leaves a sum in an 8-bit dst mostly unsaturated."""
        if name != "src" or self.ddt not in ("s8", "u8") or not (self.alg == "sum" or self.is_norm):
            return 1.0
        if "u8" in (self.sdt, self.ddt) or self.is_norm:
            return min(1, SPREAD_OF_BYTES / (self.terms * np.abs(TERMS).mean()))
        return min(1, SPREAD_OF_BYTES**2 / (self.terms * np.square(TERMS).mean()))

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name != "src" or not tensor.size:
            return super().fill(name, tensor, rng)
        unsigned = "u8" in (self.sdt, self.ddt)

        def drawn(values: Array) -> Array:
            return draw(rng, Tensor(tensor.dims), np.abs(values) if unsigned else values)

        def each(*values: float) -> Array:
            return for_each_group(rng, tensor.dims, self.axes, values)

        # Other powers are inexact, and if they were few, their roundings would all lean one way.
        terms = np.linspace(-4, 4, 2000) if self.is_norm and self.p not in (1, 2) else TERMS
        x = drawn(np.sign(terms) if self.alg == "mul" else terms)
        if self.alg == "mul":  # a few factors, or the product would overflow
            for factors in ((2, 3, 5), (2, 3), (2, 3) if is_integer(self.sdt) else (0.5, 0.25)):
                x[one_of_each_group(rng, tensor.dims, self.axes)] = each(*factors)
        if self.alg in ("max", "min"):  # one element decides
            sign = -1 if self.alg == "min" else 1
            x[one_of_each_group(rng, tensor.dims, self.axes)] = sign * each(*range(5, 16))
        if self.alg in ("max", "min", "mean"):  # and many groups lie wholly on one side of 0
            x += each(20, 50, 100) if unsigned else each(-100, -20, 2, 20, 100)
        if self.is_norm:  # some are small enough for eps to matter
            x *= each(1, 0.5, 2, 2.0 ** -(self.terms.bit_length() + 3) if self.sdt != "f16" else 2**-12)
        return x

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        return {"dst": reduction(self, inputs)}


def reduction(problem: Reduction, inputs: Mapping[str, Array]) -> Expected:
    result = _reduced(problem, inputs["src"].astype(np.float64))
    return finish(problem, inputs, result.values, result.error)


def _reduced(problem: Reduction, x: Array) -> Bounded:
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
