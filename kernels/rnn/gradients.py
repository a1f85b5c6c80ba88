"""The gradients of weights: for each matrix, one product whose depth is every sample of every step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..dtypes import NUMPY, Array
from ..simd import LANES, buffer
from .actions import packing, product
from .sweeps import Stage, Sweep, sweep
from .workshop import ZEROS, Bench, Workshop

MAX_DEPTH = 256  # steps of a tile between visits to the gradient
MAX_ROWS = 256  # of gradients, whose packed factors then stay in L2 while the panels go by

Pair = tuple[Array, Array]


@dataclass(frozen=True)
class Outer:
    """For each pair, `gradient += factor.T @ sums`. The bias takes the sums' own total."""

    sums: Array
    pairs: list[Pair]
    bias: Array | None


def outer_products(workshop: Workshop, outers: list[Outer]) -> list[Sweep]:
    """The columns of all the products are laid end to end, and each thread takes an even share of the work."""
    outers = [part for outer in outers for part in _along_memory(outer)]
    vectors = [-(-outer.sums.shape[1] // LANES) for outer in outers]
    rows = [1 + sum(len(gradient) for _, gradient in outer.pairs) for outer in outers]
    ends, threads, sweeps = np.cumsum(np.multiply(vectors, rows)), len(workshop.everyone), []
    for thread in workshop.everyone:
        worker = _Worker(workshop, thread)
        for outer, across, height, end in zip(outers, vectors, rows, ends, strict=True):
            cuts = (across + (ends[-1] * cut // threads - end) // height for cut in (thread, thread + 1))
            start, stop = (int(np.clip(cut, 0, across)) * LANES for cut in cuts)
            if start < stop:
                sweeps += worker.sweeps(outer, slice(start, stop))
    return sweeps


def _along_memory(outer: Outer) -> list[Outer]:
    """Tiles write along rows, so gradients that lie the other way are computed as their transposes."""
    if all(gradient.shape[1] == 1 or gradient.strides[1] == gradient.itemsize for _, gradient in outer.pairs):
        return [outer]
    columns = outer.sums.shape[1]
    turned = [Outer(factor, [(outer.sums, gradient.T[:columns])], None) for factor, gradient in outer.pairs]
    return [*turned, Outer(outer.sums, [], outer.bias)]


def _in_groups(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """Cut so that no group has more than `MAX_ROWS`."""
    if sum(len(gradient) for _, gradient in pairs) <= MAX_ROWS:
        yield pairs
        return
    for factor, gradient in pairs:
        parts = -(-len(gradient) // MAX_ROWS)
        for piece in zip(np.array_split(factor, parts, axis=1), np.array_split(gradient, parts), strict=True):
            yield [piece]


class _Worker:
    """One thread, with its scratch for the two packed sides."""

    def __init__(self, workshop: Workshop, thread: int) -> None:
        self.workshop, self.arithmetic, self.threads = (
            workshop,
            workshop.arithmetic,
            range(thread, thread + 1),
        )
        self.factors = buffer(MAX_DEPTH * (MAX_ROWS + 2 * LANES), "s32")
        self.panel = buffer(MAX_DEPTH * ZEROS.size, "s32")
        self.ones = np.ones((1, 1, MAX_DEPTH * self.arithmetic.group), NUMPY[self.arithmetic.a])

    def sweeps(self, outer: Outer, columns: slice) -> Iterator[Sweep]:
        """The first chunk of the depth takes what the even ones leave over, and is the one that may overwrite."""
        depth = len(outer.sums)
        chunks = -(-depth // (MAX_DEPTH * self.arithmetic.group))
        first = depth - (chunks - 1) * -(-depth // chunks)
        bias = None if outer.bias is None else outer.bias[:, columns]
        for pairs in _in_groups([(factor, gradient[:, columns]) for factor, gradient in outer.pairs]):
            for samples, steps in ((slice(first), 1), (slice(first, None), chunks - 1)):
                if steps:
                    fresh = bool(self.workshop.problem.overwrite) and samples.start is None
                    chunked = [(_chunked(factor[samples], steps), gradient) for factor, gradient in pairs]
                    stages = self._stages(_chunked(outer.sums[samples, columns], steps), chunked, bias, fresh)
                    yield sweep(self.threads, steps, stages)
            bias = None

    def _stages(self, sums: Array, pairs: list[Pair], bias: Array | None, fresh: bool) -> list[Stage]:
        depth, bench = self.arithmetic.steps(sums.shape[1]), Bench(self.workshop, self.threads, sums.shape[2])
        panel = self.panel[: depth * bench.width].reshape(1, 1, depth, 1, bench.width)
        bench.actions.append(packing(self.arithmetic, bench.width, sums, panel))
        stages, free = [], self.factors
        sides = [] if bias is None else [(self.ones, bias)]
        for factor, gradient in pairs:
            size = -(-len(gradient) // LANES) * depth * LANES
            packed, free = free[:size].reshape(-1, 1, depth, 1, LANES), free[size:]
            stages.append(Stage(len(gradient), LANES, [packing(self.arithmetic, LANES, factor, packed)]))
            sides.append((packed[:, :, :, 0].transpose(1, 0, 3, 2), gradient))
        for a, gradient in sides:
            c = gradient[np.newaxis]
            bench.actions.append(product(bench.tiles, a, panel, c, ZEROS if fresh else c))
        return [*stages, bench.stage()]


def _chunked(samples: Array, steps: int) -> Array:
    return samples.reshape(steps, len(samples) // steps, samples.shape[1])
