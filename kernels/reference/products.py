"""Test data and error bounds for sums of products: matmul, ip and conv."""

import math

import numpy as np

from ..spec.dtypes import EXACT_IN_F32, F32_EPS, Array
from ..spec.families.weighted import Multiplied, Types
from ..spec.tensors import Tensor, draw
from .attributes import AttributeData

BIASES = (*range(-8, 0), *range(1, 9))
SPREAD_OF_BYTES = 64  # the standard deviation at which few results saturate an 8-bit dst
FEWEST_TERMS = 4  # in a sum, on average; with fewer, whole rows of results are 0


class ProductData(Multiplied, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name in ("src", "wei", "diff_dst"):
            return draw(rng, tensor, self._factors(name == "wei", tensor.dtype))
        if name in ("bia", "dst"):
            return draw(rng, tensor, BIASES)
        return super().fill(name, tensor, rng)

    def _factors(self, weights: bool, element: str) -> Array:
        """Whole numbers, none 0, and so small that their sums are exact in any order."""
        values = np.arange(1, np.clip(math.isqrt(EXACT_IN_F32 // self.terms), 1, 4) + 1)
        if weights and self.dt.src == "s8":  # without VNNI, oneDNN halves these weights
            values = 2 * values[:2]
        values = np.concatenate([values, values + len(values) if element == "u8" else -values])
        roomy = self.dt.dst in ("f32", "s32") and self.terms * 255 * 8 <= EXACT_IN_F32
        if element in ("u8", "s8") and roomy and not weights:  # the ends of the range show a wrong sign
            return np.concatenate([values, values, (128, 255) if element == "u8" else (-128, 127)])
        return values

    def nonzero_share(self, name: str) -> float:
        """Sparse enough to leave an 8-bit dst mostly unsaturated."""
        if name != "src" or self.dt.dst not in ("u8", "s8"):
            return 1.0
        spread = self.terms * math.prod(
            float(np.mean(self._factors(weights, element) ** 2))
            for weights, element in ((False, self.dt.src), (True, self.dt.wei))
        )
        for scale in self.scales:
            if scale.arg in Types._fields and scale.value:
                spread *= scale.value ** (-2 if scale.arg == "dst" else 2)
        if self.output_scale:
            spread *= self.output_scale.value**2
        return min(max(SPREAD_OF_BYTES**2 / max(spread, 1), FEWEST_TERMS / self.terms), 1.0)


def sum_error(terms: int, left: Array, right: Array) -> float:
    """What f32 may lose in a sum of products of whole numbers: nothing, while no order can reach 2**24."""
    bound = terms * math.prod(max(-float(x.min(initial=0)), float(x.max(initial=0))) for x in (left, right))
    return bound * F32_EPS if bound > EXACT_IN_F32 else 0.0


def product(left: Array, right: Array, unit: float = 1.0) -> tuple[Array, float]:
    """A product whose terms are whole multiples of `unit`, and what f32 may lose in it.

    Where f32 loses nothing, it serves the reference too, at twice the speed.
    """
    left, right = (side if side.itemsize >= 4 else side.astype(np.float32) for side in (left, right))
    error = unit * sum_error(round(left.shape[-1] / unit), left, right)
    wide = np.float64 if error else np.float32
    return left.astype(wide, copy=False) @ right.astype(wide, copy=False), error
