"""pool in NumPy, with its test data and its tolerance."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from ...reference.attributes import AttributeData
from ...reference.finish import finish
from ...reference.groups.data import Pattern, constant_at, holding, moments, near, patterned, sets_for, sparse
from ...reference.groups.sums import accumulator, exactly, finite, ulps_of_sum
from ...reference.values import NON_FINITE, integers, realistic
from ...spec.data_sets import DataSet
from ...spec.dtypes import EXACT_IN_F32, F32_EPS, Array, eps, is_integer, limits
from ...spec.expected import Expected
from ...spec.problem import driver
from ...spec.tensors import Axes, Tensor, draw
from .problem import Pool

Index = tuple[Any, ...]

MANY_TAPS = 64  # from here on, it pays to count only the nonzero terms of a window for its bound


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
        if not self.is_forward:
            # Only the order matters: few values make ties, and huge ones show a search that starts too high.
            few = values[:: max(len(values) // (3 * _window_size(self)), 1)]
            return draw(rng, tensor, few * 2.0 ** (math.frexp(self._range()[1])[1] - 8))
        if is_integer(self.dt.dst):  # a little saturates
            low, high = limits(self.dt.dst)
            values = values[(low - 16 <= values) & (values <= high + 2)]
        return draw(rng, tensor, values if any(map(is_integer, self.dt)) else values / 4)

    @property
    def _plane(self) -> Axes:
        return tuple(range(2, self.shape.rank))

    def real_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        rng = data.rng(name)
        if name == "diff_dst":
            return realistic(rng, tensor)
        if name != "src":
            return super().real_data(name, tensor, data)
        if is_integer(tensor.dtype):
            return integers(rng, tensor, *self._range())
        size = 8 if is_integer(self.dt.dst) else 1
        return moments(data, tensor.dims, self._plane, size / 4, size * 2).sample(rng, tensor.dims)

    def _range(self) -> tuple[float, float]:
        """That of src, less what would overflow a float dst, or a window's sum in 32 bits."""
        low, high = limits(self.dt.src)
        if not is_integer(self.dt.dst):
            low, high = np.clip((low, high), *limits(self.dt.dst))
        if self.alg == "max":
            return low, high
        most = limits("s32" if is_integer(self.dt.src) else "f32")[1] / _window_size(self)
        return max(low, -most), min(high, most)

    def data_sets(self) -> list[DataSet]:
        return sets_for(self._patterns(), self.shape.src_dims, self._plane)

    def edge_data(self, name: str, tensor: Tensor, data: DataSet) -> Array:
        if name not in ("src", "diff_dst"):
            return super().edge_data(name, tensor, data)
        return patterned(self._patterns(), name, tensor, self._plane, data)

    def _patterns(self) -> list[Pattern]:
        """The edge values of each plane of src, or backward of diff_dst. The most telling come first."""
        if not self.is_forward:
            return [holding(*NON_FINITE), sparse()]
        low, high = self._range()
        if is_integer(self.dt.src):
            return [near(low), near(high), sparse(size=32), *[constant_at(low)] * (self.alg == "max")]
        if self.alg == "max":
            return [near(low), holding(np.inf), holding(-np.inf), holding(np.nan)]
        return [sparse(), near(high), holding(np.inf), holding(*NON_FINITE)]

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Expected]:
        if not self.is_forward:
            return {"diff_src": _gradient(self, inputs)}
        values, error = (_maxima if self.alg == "max" else _averages)(self, exactly(inputs["src"]))
        # Windows in the padding may rightly be most of them.
        max_zeros = 0.99 if self.has_empty_windows else Expected.max_zeros
        return {"dst": finish(self, inputs, values, error, max_zeros=max_zeros)}


def _window_size(problem: Pool) -> int:
    return math.prod(problem.shape.each("kernel"))


def _pooled(problem: Pool, values: Array, combine: np.ufunc, start: float, backward: bool = False) -> Array:
    """Combine each window's taps, one axis at a time. Backward, combine the windows that read each input."""
    for dim, axis in enumerate(problem.shape.axes, 2):
        shape, before = list(values.shape), (slice(None),) * dim
        shape[dim] = axis.input if backward else axis.output
        result = np.full(shape, start, values.dtype)
        for tap in range(axis.kernel):
            written, read = axis.slices(tap)[:: -1 if backward else 1]
            target = result[(*before, written)]
            combine(target, values[(*before, read)], out=target)
        values = result
    return values


def _live_taps(problem: Pool) -> Array:
    """How many taps of each window lie outside the padding."""
    counts = [np.array([len(axis.taps(at)) for at in range(axis.output)]) for axis in problem.shape.axes]
    return reduce(np.multiply.outer, counts)


def _divisors(problem: Pool) -> Array:
    return _live_taps(problem) if problem.alg == "avg_np" else np.array(_window_size(problem))


def _maxima(problem: Pool, src: Array) -> tuple[Array, Array | float]:
    maxima = _pooled(problem, src, np.maximum, -np.inf)
    error: Array | float = 0.0
    if "s32" in problem.dt:
        error = finite(F32_EPS * np.abs(maxima) * (np.abs(maxima) > EXACT_IN_F32))
    # Libraries differ on a window that holds NaN, or only -inf.
    if (open_ := ~(maxima > -np.inf)).any():
        error = np.where(open_ & (_live_taps(problem) > 0), np.float32(np.inf), error)
        maxima[open_] = limits(problem.dt.dst)[0]
    return maxima, error


def _averages(problem: Pool, src: Array) -> tuple[Array, Array]:
    divisors, dtype = _divisors(problem), accumulator(problem, *problem.dt)
    sums = _pooled(problem, src.astype(np.float64), np.add, 0)
    magnitudes = _pooled(problem, np.abs(src), np.add, 0)
    terms: Array | float = _window_size(problem)
    if _window_size(problem) >= MANY_TAPS:
        terms = _pooled(problem, (src != 0).astype(np.float32), np.add, 0)
    error = finite(magnitudes * (eps(dtype) * ulps_of_sum(terms) / divisors).astype(np.float32))
    if dtype != "f32":
        error[magnitudes > limits(dtype)[1]] = np.inf
    elif is_integer(problem.dt.src):  # whole numbers over a power of two are exact, so a tie must go to even
        error *= (magnitudes > EXACT_IN_F32) | (divisors & (divisors - 1) > 0)
    sums /= divisors
    return sums, error


def _taps(problem: Pool) -> Iterator[tuple[Index, Index]]:
    """For each tap in order: the outputs for which it is not padding, and the inputs that they read."""
    for slices in product(*(map(axis.slices, range(axis.kernel)) for axis in problem.shape.axes)):
        outputs, read = zip(*slices, strict=True)
        yield (..., *outputs), (..., *read)


def _routed(problem: Pool, src: Array, dy: Array) -> tuple[Array, Array]:
    """The sum of the gradients of the windows whose first maximum each input is, and of their magnitudes."""
    maxima = _pooled(problem, src, np.fmax, -np.inf)
    unclaimed = maxima > limits(problem.dt.dst)[0]
    # Places count from 1, which leaves 0 for a window without a maximum.
    places = np.arange(1, src.size + 1, dtype=np.min_scalar_type(src.size + 1)).reshape(src.shape)
    winners = np.zeros(dy.shape, places.dtype)
    for outputs, read in _taps(problem):
        wins = (src[read] == maxima[outputs]) & unclaimed[outputs]
        unclaimed[outputs] ^= wins
        winners[outputs] += places[read] * wins
    bins = winners.ravel().astype(np.intp)
    dx, magnitudes = (np.bincount(bins, part.ravel(), src.size + 1) for part in (dy, np.abs(dy)))
    return dx[1:].reshape(src.shape), magnitudes[1:].reshape(src.shape)


def _gradient(problem: Pool, inputs: Mapping[str, Array]) -> Expected:
    dy = exactly(inputs["diff_dst"])
    if problem.alg == "max":
        dx, magnitudes = _routed(problem, exactly(inputs["src"]), dy)
    else:
        shares = dy / _divisors(problem).astype(np.float64)
        dx = _pooled(problem, shares, np.add, 0, backward=True)
        magnitudes = _pooled(problem, np.abs(shares, dtype=np.float32), np.add, 0, backward=True)
    overlap = problem.overlap
    is_copy = problem.alg == "max" and overlap == 1
    magnitudes *= 0 if is_copy else eps(accumulator(problem, *problem.dt)) * ulps_of_sum(overlap)
    # Most inputs may rightly get nothing, and windows that overlap may share their maximum.
    reached = min(1, dy.size / max(dx.size, 1)) / overlap * (0.01 if problem.has_empty_windows else 0.25)
    return Expected(dx, absolute=finite(magnitudes), max_zeros=1 - reached)
