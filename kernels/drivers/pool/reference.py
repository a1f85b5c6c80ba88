"""pool in NumPy, one tap of all the windows at a time."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.finish import finish
from ...reference.groups import finite, rounding_of_sum
from ...spec.dtypes import F32_EPS, Array, eps, is_integer, limits
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Tensor, draw
from .problem import Pool

Index = tuple[Any, ...]


@driver("pool")
class PoolDriver(Pool, AttributeData):
    def fill(self, name: str, tensor: Tensor, rng: np.random.Generator) -> Array:
        if name == "diff_dst":
            return draw(rng, tensor, [*range(-8, 0), *range(1, 9)])
        if name != "src":
            return super().fill(name, tensor, rng)
        # Enough values for windows to differ, and few enough for some to tie. Many windows of a maximum are
        # all negative; averages lie around 0, so that a relu leaves half of them.
        positive = range(1, 128, 3 if self.alg == "max" else 1)
        values = np.arange(256.0) if tensor.dtype == "u8" else np.append(np.arange(-128.0, 0), positive)
        if is_integer(self.dt.dst):  # a little saturates
            low, high = limits(self.dt.dst)
            values = values[(low - 16 <= values) & (values <= high + 2)]
        return draw(rng, tensor, values if any(map(is_integer, self.dt)) else values / 4)

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        if not self.is_forward:
            return {"diff_src": _gradient(self, inputs)}
        src = inputs["src"].astype(np.float64 if self.dt.src == "s32" else np.float32, copy=False)
        # Windows in the padding may rightly be most of them.
        max_zeros = 0.99 if self.has_empty_windows else Expected.max_zeros
        if self.alg == "max":
            maxima = _maxima(self, src)
            error = F32_EPS * np.abs(maxima) * (np.abs(maxima) > 2**24) if "s32" in self.dt else 0.0
            return {"dst": finish(self, inputs, maxima, error, max_zeros=max_zeros)}
        sums, magnitudes = np.zeros((2, *self.shape.dst_dims))
        absolute = np.abs(src)
        for outputs, read in _taps(self):
            sums[outputs] += src[read]
            magnitudes[outputs] += absolute[read]
        divisors = _divisors(self)
        error = finite(_rounding(self) * magnitudes / divisors)
        return {"dst": finish(self, inputs, sums / divisors, error, max_zeros=max_zeros)}


def _taps(problem: Pool) -> Iterator[tuple[Index, Index]]:
    """For each tap in order: the outputs for which it is not padding, and the inputs that they read."""
    for slices in product(*(map(axis.slices, range(axis.kernel)) for axis in problem.shape.axes)):
        outputs, read = zip(*slices, strict=True)
        yield (..., *outputs), (..., *read)


def _rounding(problem: Pool) -> float:
    return rounding_of_sum(math.prod(problem.shape.each("kernel")))


def _divisors(problem: Pool) -> Array:
    counts = [
        np.array(
            [len(axis.taps(at)) if problem.alg == "avg_np" else axis.kernel for at in range(axis.output)]
        )
        for axis in problem.shape.axes
    ]
    return reduce(np.multiply.outer, counts)


def _maxima(problem: Pool, src: Array) -> Array:
    """NaN is never a maximum."""
    maxima = np.full(problem.shape.dst_dims, limits(problem.dt.dst)[0], src.dtype)
    for outputs, read in _taps(problem):
        np.fmax(maxima[outputs], src[read], out=maxima[outputs])
    return maxima


def _gradient(problem: Pool, inputs: Mapping[str, Array]) -> Expected:
    dy = inputs["diff_dst"].astype(np.float64)
    dx, magnitudes = np.zeros((2, *problem.shape.src_dims))
    if problem.alg == "max":
        src = inputs["src"].astype(np.float32, copy=False)
        maxima = _maxima(problem, src)
        unclaimed = maxima > limits(problem.dt.dst)[0]
    else:
        dy /= _divisors(problem)
    for outputs, read in _taps(problem):
        share = dy[outputs]
        if problem.alg == "max":  # the first maximum takes all
            wins = (src[read] == maxima[outputs]) & unclaimed[outputs]
            unclaimed[outputs] &= ~wins
            share = np.where(wins, share, 0)
        dx[read] += share
        magnitudes[read] += np.abs(share)
    overlap = math.prod(min(axis.output, -(-axis.extent // axis.stride)) for axis in problem.shape.axes)
    rounding = _rounding(problem)
    if problem.alg != "max" and problem.dt.src != "f32":  # oneDNN adds these up in diff_src itself
        rounding += eps(problem.dt.src) * math.sqrt(overlap - 1) / 2
    # Most inputs may rightly get nothing, and windows that overlap may share their maximum.
    reached = min(1, dy.size / max(dx.size, 1)) / overlap * (0.01 if problem.has_empty_windows else 0.25)
    return Expected(dx, absolute=finite(rounding * magnitudes), max_zeros=1 - reached)
