"""Test data for eltwise: all of each function's domain, and more of it where the function bends."""

import math

import numpy as np

from ...reference import values as draws
from ...reference.attributes import PointwiseData
from ...reference.bounds import loaded
from ...reference.compare import F32_TINY
from ...reference.elementwise import eltwise
from ...spec.data_sets import DataSet
from ...spec.dtypes import Array, convert, is_integer, limits
from ...spec.tensors import Tensor, deal, pool_size
from .problem import Eltwise

# Activations of the usual size; both tails, short of where exp leaves the normal range; and tiny values.
USUAL = np.arange(1, 129) / 16
MAGNITUDES = (*USUAL, *USUAL[:48] + 0.013, 9.5, 12, 17.25, 24, 40, 0.03, 2**-7, 1e-3, 1e-5, 1e-9)
# The most telling come first, as a tiny tensor never gets to the rest. Each is taken with both signs.
EDGES = (
    *(np.inf, 0, 100, 3e38, 88.5, 1e-6, 1e4, 50, 2.5, 20, 1e20, 1e-30, 87, 89, 104, 1, 0.5, 1e10, 710),
    *(0.5 - 2**-25, 1.5, 2**22 + 0.5, 2**23 + 1, 2**31, 1e-20, 1 - 2**-24, 1 + 2**-23, 11, 12, F32_TINY),
)
EDGE_VALUES_WANTED = 500
DEVIATION = 2.0  # of realistic activations


class EltwiseData(Eltwise, PointwiseData):
    @property
    def _needs_positive_arguments(self) -> bool:
        return self.alg in ("log", "sqrt", "sqrt_dst") or (self.alg == "pow" and self.beta % 1 != 0)

    @property
    def _corners(self) -> tuple[float, float]:
        """The ends of the range in which the function bends."""
        a, b = self.alpha, self.beta
        if "hard" in self.alg and a:
            return -b / a, (1 - b) / a
        return (a, b) if "clip" in self.alg else (-1.0, 1.0)

    def _saved(self, arguments: Array) -> Array:
        """The arguments, or the function's results if the backward pass reads those."""
        if self.saved == "src":
            return arguments
        with np.errstate(all="ignore"):
            results = eltwise(self.alg, loaded(arguments), self.alpha, self.beta).values
        return np.asarray(results * ~(np.abs(results) < F32_TINY))

    def edge_calls(self) -> int:
        return draws.calls_to_see(EDGE_VALUES_WANTED, math.prod(self.shape))

    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "diff_dst":
            return deal(rng, tensor, [-3, -2, -1.25, -0.5, 0.25, 0.75, 1, 1.5, 2.5])
        if name != self.saved:
            return super().fill(name, tensor, rng)
        low, high = np.clip(limits(self.dt), -(2**20), 2**20)
        values = np.array(
            [*range(1, 33), 63, 100, 127, 128, 200, high] if is_integer(self.dt) else MAGNITUDES
        )
        if not self._needs_positive_arguments:
            bends = (
                [] if self.alg == "pow" else [0, 0, *np.linspace(*self._corners, 1 + len(values) // 3 * 2)]
            )
            values = np.concatenate([values, -values, bends])
        return deal(rng, tensor, self._saved(values[values >= low]))

    def real_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        rng = data.rng(name)
        if name == self.saved and self._needs_positive_arguments and is_integer(self.dt):
            return draws.integers(rng, tensor, low=1)
        if name == self.saved and not is_integer(self.dt):
            values = draws.normal(rng, pool_size(tensor), deviation=DEVIATION)
            return draws.filled(
                tensor, self._saved(np.abs(values) if self._needs_positive_arguments else values)
            )
        if name in ("src", "dst", "diff_dst"):
            return draws.realistic(rng, tensor)
        return super().real_data(name, tensor, data)

    def edge_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        rng, count = data.rng(name), pool_size(tensor)
        if name == "diff_dst":
            gradients = draws.log_uniform(rng, count, 2**-10, 2**10, signed=True)
            specials = np.tile((*draws.NON_FINITE, 0), 1 + count // 500)
            return draws.filled(tensor, draws.plant(rng, gradients, specials, share=1 / 32))
        if name != self.saved:
            return super().edge_data(name, tensor, data)
        values = draws.edges_first(
            rng, tensor, data.index, self._edges(), self._saved(self._sweep(rng, count))
        )
        return self.safe_for_post_ops(values, data)

    def _edges(self) -> Array:
        corners = convert(self._corners, "f32")
        beside = np.nextafter(corners[corners != 0], np.array([[-np.inf], [np.inf]], np.float32))
        finite = [*np.outer(EDGES, (1, -1)).flat, *corners, *beside.flat, *limits(self.dt)]
        nans = draws.nans(self.dt)
        return np.concatenate([nans[:1], convert(self._saved(np.array(finite)), self.dt), nans[1:]])

    def _sweep(self, rng: np.random.Generator, count: int) -> Array:
        """Equal shares of: where functions bend, where exp is finite, middling sizes, and every binade."""
        share = -(-count // 4)
        stretch = 1 / abs(self.alpha) if self.alg in ("swish", "soft_relu") and self.alpha else 1
        ranges = (
            rng.uniform(-10, 10, share) * stretch,
            rng.uniform(-128, 256 if self.dt == "u8" else 128, share) * stretch,
            draws.log_uniform(rng, share, 2**-14, 2**26, signed=True),
            draws.any_magnitude(rng, share, self.dt),
        )
        return np.stack(ranges, axis=1).ravel()[:count]
