"""reorder in plain NumPy, with its tolerance."""

from collections.abc import Mapping

import numpy as np

from ...reference.attributes import AttributeData
from ...spec.attributes.attributed import spread
from ...spec.dtypes import EXACT_IN_F32, F32_EPS, Array, convert, is_integer, limits
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, deal
from .problem import Reorder

# Ties under each of the default `def-scales` (1/8 to 8), near ties, and the edges of the narrow types.
MAGNITUDES = (0.0625, 0.1875, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 5, 6, 12, 20, 64)
EDGES = (126.5, 127, 127.5, 128, 129, 254.5, 255, 255.5, 256, 257, 259, 2049, 2051, 32767, 32768, 65520)

COMPENSATION_FACTORS = {"s8s8_comp": -128, "zp_comp": -1}
# Half a ULP for each of: two subtractions, two products, a sum, a reciprocal, a product and a sum.
ROUNDING_ERROR = 4 * F32_EPS


@driver("reorder")
class ReorderDriver(Reorder, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name not in ("src", "dst"):
            return super().fill(name, tensor, rng)
        low, high = np.clip(limits(tensor.dtype), -EXACT_IN_F32, EXACT_IN_F32)
        values = np.array([*MAGNITUDES, *EDGES])
        values = np.concatenate([[low, high, 0], values, -values])
        usable = (low <= values) & (values <= high) & (not is_integer(tensor.dtype) or values % 1 == 0)
        return deal(rng, tensor, values[usable])

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        values, slack = _scaled(self, inputs)
        # Negative and small inputs rightly become 0 in an integer type, so many zeros are no cause for doubt.
        expected = {"dst": Expected(values, absolute=slack, max_zeros=0.95, rounding=self.rounding)}
        for flag in self.oflag:
            summed = tuple(dim for dim in range(values.ndim) if not flag.mask >> dim & 1)
            weights = convert(values, "s8", self.rounding).astype(np.int64)
            # Where a near tie admits both neighbours, a sum may be off by as many.
            doubt = convert(values + slack, "s8", self.rounding) != convert(
                values - slack, "s8", self.rounding
            )
            sums, doubts = (np.sum(part, summed, keepdims=True) for part in (weights, doubt))
            padding = [
                (0, whole - size)
                for whole, size in zip(self.tensors()[flag.kind].dims, sums.shape, strict=True)
            ]
            factor = COMPENSATION_FACTORS[flag.kind]
            expected[flag.kind] = Expected(
                factor * np.pad(sums, padding), absolute=-factor * np.pad(doubts, padding), max_zeros=1
            )
        return expected


def _scaled(problem: Reorder, inputs: Mapping[str, Array]) -> tuple[Array, Array | float]:
    """The result before conversion, and how far f32 arithmetic may stray from it."""
    if len(inputs) == 1:
        return inputs["src"], 0.0
    dims = problem.shape
    src_scale = spread(inputs, "src_scales", dims, 1) * spread(inputs, "output_scales", dims, 1)
    dst_scale = spread(inputs, "dst_scales", dims, 1)
    beta = np.float32(problem.post_ops.sums[0].scale if problem.post_ops else 0).astype(np.float64)
    exact_factors = all((np.frexp(factor)[0] % 0.5 == 0).all() for factor in (src_scale, dst_scale, beta))
    if not (problem.zero_points or problem.post_ops):
        values = inputs["src"] * (src_scale / dst_scale)
        return values, 0.0 if exact_factors else ROUNDING_ERROR * np.abs(values)

    src_zero, dst_zero = (
        spread(inputs, "src_zero_points", dims, 0),
        spread(inputs, "dst_zero_points", dims, 0),
    )
    terms = [inputs["src"] * (src_scale / dst_scale), -src_zero * (src_scale / dst_scale), dst_zero]
    if problem.post_ops:
        terms += [inputs["dst"] * (beta / dst_scale), -dst_zero * (beta / dst_scale)]
    values, magnitude = sum(terms[1:], terms[0]), sum(map(np.abs, terms[1:]), np.abs(terms[0]))
    # If f32 holds the sum of the terms' magnitudes, down to the finest bit of any, then it holds
    # every partial sum. The answer is exact in any order, and a tie must go to the right side.
    to_finest = 24 - np.frexp(magnitude)[1]
    in_bits = (np.ldexp(term, to_finest) for term in terms)
    exact = exact_factors and np.logical_and.reduce([np.rint(bits) == bits for bits in in_bits])
    return values, np.where(exact, 0, ROUNDING_ERROR * magnitude)
