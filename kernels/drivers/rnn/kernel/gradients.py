"""The gradients of weights: for each matrix, one product whose depth is every sample of every step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.gemm import WORD
from opsweep.kernels.gemm.blocking import round_up
from opsweep.kernels.gemm.microkernels.outer_product import VECTOR
from opsweep.kernels.simd import CACHE_LINE, LANES, Ptr, buffer, compiled, pointer, prefetch
from opsweep.kernels.spec.dtypes import NUMPY, Array

from .products import packing
from .sweeps import Stage, Sweep, action, sweep
from .workshop import Workshop

MAX_DEPTH = 256  # steps of a tile between visits to the gradient
BLOCK_WORDS = 64 * 1024  # of packed sums, which stay in L2 while the factors go by
SHALLOW_DEPTH, SHALLOW_WIDTH = 8, 4 * LANES  # short sums do little but write, which goes best in long rows
NEAR_BYTES, NEAR_ROWS, FAR_ROWS = 4 << 20, 24, 6  # gradients up to this size take several tiles in a call

Pair = tuple[Array, Array]


@dataclass(frozen=True)
class Outer:
    """For each pair, `gradient += factor.T @ sums`. The bias takes the sums' own total."""

    sums: Array
    pairs: list[Pair]
    bias: Array | None


def outer_products(workshop: Workshop, outers: list[Outer]) -> list[Sweep]:
    """With all the products' columns laid end to end, each thread takes an even share of the work."""
    outers = [part for outer in outers for part in _along_memory(outer)]
    vectors = [-(-outer.sums.shape[1] // LANES) for outer in outers]
    rows = [1 + sum(len(gradient) for _, gradient in outer.pairs) for outer in outers]
    ends, threads = np.cumsum(np.multiply(vectors, rows)), len(workshop.everyone)
    sweeps: list[Sweep] = []
    for thread in workshop.everyone:
        worker = _Worker(workshop, thread, max(rows))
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


class _Worker:
    """One thread, with its scratch for the two packed sides."""

    def __init__(self, workshop: Workshop, thread: int, rows: int) -> None:
        self.workshop, self.arithmetic, self.threads = (
            workshop,
            workshop.arithmetic,
            range(thread, thread + 1),
        )
        specs = workshop.tensors.specs
        size = sum(spec.nbytes for name, spec in specs.items() if name.startswith("diff_weights"))
        self.is_far = size > NEAR_BYTES * len(workshop.everyone)
        self.strips = buffer(MAX_DEPTH * (rows + 2 * LANES), "s32")
        self.panels = buffer(BLOCK_WORDS, "s32")
        self.ones = np.ones(MAX_DEPTH * LANES * self.arithmetic.per_word, NUMPY[self.arithmetic.a])

    def sweeps(self, outer: Outer, columns: slice) -> Iterator[Sweep]:
        """The depth goes in even chunks, after a first that takes what is over and may overwrite."""
        depth = len(outer.sums)
        chunks = -(-depth // (MAX_DEPTH * self.arithmetic.per_word))
        first = depth - (chunks - 1) * -(-depth // chunks)
        bias = None if outer.bias is None else outer.bias[:, columns]
        for samples, steps in ((slice(first), 1), (slice(first, None), chunks - 1)):
            if steps:
                adds = not self.workshop.problem.overwrite or samples.start is not None
                sums = _chunked(outer.sums[samples, columns], steps)
                pairs = [
                    (_chunked(left[samples], steps), gradient[:, columns]) for left, gradient in outer.pairs
                ]
                yield sweep(self.threads, steps, self._stages(sums, pairs, bias, adds))

    def _stages(self, sums: Array, pairs: list[Pair], bias: Array | None, adds: bool) -> list[Stage]:
        depth, columns = self.arithmetic.words(sums.shape[1]), sums.shape[2]
        tiles, stages, free = (
            gemm.tiles(
                self.arithmetic,
                columns,
                SHALLOW_WIDTH * (depth <= SHALLOW_DEPTH and columns >= SHALLOW_WIDTH),
            ),
            [],
            self.strips,
        )
        count = min(BLOCK_WORDS // (depth * tiles.width), -(-columns // tiles.width))
        panels = self.panels[: count * depth * tiles.width].reshape(count, 1, depth, 1, tiles.width)
        sides = [] if bias is None else [(self.ones, bias)]
        for factor, gradient in pairs:
            size = -(-len(gradient) // LANES) * depth * LANES
            strips, free = free[:size].reshape(-1, 1, depth, 1, LANES), free[size:]
            stages.append(
                Stage(len(gradient), len(gradient), [packing(self.arithmetic, factor, strips, len(strips))])
            )
            sides.append((strips, gradient))
        actions = [packing(self.arithmetic, sums, panels, count)]
        for strips, gradient in sides:
            rows = np.arange(len(gradient))
            record = _Update(
                tiles=tiles,
                strips=pointer(strips, "u8"),
                row_offsets=pointer((rows // LANES * depth * LANES + rows % LANES) * WORD),
                panels=pointer(panels, "u8"),
                depth=depth,
                gradient=pointer(gradient, "u8"),
                pitch=gradient.strides[0],
                rows=len(gradient),
                block_width=count * tiles.width,
                adds=adds,
                is_far=self.is_far,
                height=round_up(FAR_ROWS if self.is_far else NEAR_ROWS, tiles.mr),
            )
            actions.append(action(_update, record))
        return [*stages, Stage(columns, count * tiles.width, actions)]


class _Update(NamedTuple):
    tiles: gemm.Microkernels
    strips: Ptr  # of the factor, each a vector wide
    row_offsets: Ptr
    panels: Ptr
    depth: int
    gradient: Ptr
    pitch: int
    rows: int
    block_width: int
    adds: bool
    is_far: bool
    height: int


@compiled
def _update(plan: _Update, step: int, block: int, columns: int) -> None:
    """Along the gradient's rows. If they must come from afar, each tile fetches the next one's."""
    tiles, corner = plan.tiles, plan.gradient + block * plan.block_width * WORD
    height = plan.height
    for top in range(0, plan.rows, height):
        rows, a = min(height, plan.rows - top), (plan.strips, plan.row_offsets + top, VECTOR)
        for column in range(0, columns, tiles.width):
            c = corner + (top * plan.pitch + column * WORD), plan.pitch
            last = column + tiles.width >= columns
            following = corner + (top + rows) * plan.pitch if last else c[0] + tiles.width * WORD
            for row in range(rows * plan.is_far):
                for line in range(0, tiles.width * WORD, CACHE_LINE):
                    prefetch(following + (row * plan.pitch + line), 2)
            b = plan.panels + column * plan.depth * WORD, tiles.width * WORD, 0
            width, depth = min(tiles.width, columns - column), (tiles.one_tap, 1, plan.depth)
            gemm.multiply(tiles, rows, width, a, b, depth, c, c if plan.adds else (tiles.zeros, 0))


def _chunked(samples: Array, steps: int) -> Array:
    return samples.reshape(steps, len(samples) // steps, samples.shape[1])
