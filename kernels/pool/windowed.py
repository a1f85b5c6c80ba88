"""Plan pooling with windows of any shape."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..dtypes import NUMPY, Array, limits
from ..epilogue import Epilogue, Grid, epilogue
from ..groups.walk import PER_THREAD, STREAM_FROM, rounded_up
from ..layouts import Layout
from ..simd import CACHE_LINE, LANES, Ptr, buffer, launch, pointer, routine
from ..workspace import Tensors
from .planes import Planes, move
from .problem import Pool
from .sweep import TOGETHER, Operation, Sweep, sweep_runs
from .tasks import Plan, Side, pool
from .windows import ORIGIN, TARGET, Windows, windows

BAND = 1 << 15  # elements in a task's scratch, which stays in the second cache
TASKS_PER_THREAD = 8  # for even shares
MARKS_IN_A_BYTE = 255
TERMS_IN_S16 = 128  # of 8 bits each
_BYTES = pointer(np.zeros(0, np.uint8))


class _Slabs(NamedTuple):
    images: Array
    first_channels: Array
    channels: Array
    blocks: Array  # which run of pixels each lies in, where those have their channels innermost


class Windowed:
    def __init__(self, problem: Pool, tensors: Tensors, layout: Layout) -> None:
        self.problem, self.tensors, self.layout = problem, tensors, layout
        self.planar = layout.axes[-1].dim != 1
        # The maximum of an empty window is not 0, which the padding of blocks must be.
        soils_padding = problem.is_forward and layout.padded != layout.dims and problem.has_empty_windows
        self.direct = problem.only_pools and not soils_padding
        self.inputs, self.outputs, self.taps = (
            math.prod(problem.shape.each(field)) for field in ("input", "output", "kernel")
        )
        work = problem.shape.mb * problem.shape.ic * (self.inputs + self.outputs * self.taps // TOGETHER)
        self.threads = max(1, min(tensors.threads, work // PER_THREAD))
        self.pitch = layout.axes[-1].size
        if self.planar:  # several vectors of small planes share the cost of each run
            self.pitch = LANES * (TOGETHER if TOGETHER * LANES * self.inputs <= BAND // 2 else 1)
        self.mark_type = "u8" if self.taps <= MARKS_IN_A_BYTE else "s32"
        self.slabs = self._slabs()

    def _slabs(self) -> _Slabs:
        (images, channels), width = self.layout.dims[:2], self.pitch
        if self.planar and self.direct:  # the planes of all images then fill the lanes
            images, channels = 1, images * channels
        elif self.direct:
            channels = self.layout.padded[1]
        if (
            not self.planar
            and channels == width
            and images * self.problem.shape.axes[0].output < self.threads
        ):
            width = rounded_up(-(-channels // self.threads), TOGETHER * LANES)
        image, first = (part.ravel() for part in np.mgrid[:images, 0:channels:width])
        blocks = image * -(-channels // self.pitch) + first // self.pitch
        return _Slabs(image, first, np.minimum(channels - first, width), blocks)

    def _offsets(self, pixels: int, dtype: str, planar: bool) -> Ptr:
        images, first, _, blocks = self.slabs
        if planar:
            return pointer((images * self.layout.dims[1] + first) * pixels * NUMPY[dtype].itemsize)
        return pointer((blocks * pixels * self.pitch + first % self.pitch) * NUMPY[dtype].itemsize)

    def marks(self) -> Array:
        return buffer((int(self.slabs.blocks[-1]) + 1, self.outputs, self.pitch), self.mark_type)

    def _windows(self, backward: bool) -> Windows:
        axes = self.problem.shape.axes
        height, pixels = (axes[0].input, self.inputs) if backward else (axes[0].output, self.outputs)
        bands = math.ceil(TASKS_PER_THREAD * self.threads / len(self.slabs.images)) if self.threads > 1 else 1
        if self.planar:  # neighbours gather some lines twice, so a band is two windows high at the least
            bands = max(bands, (self.inputs + self.outputs) * self.pitch // BAND)
            bands = min(bands, axes[0].output * axes[0].stride // (2 * axes[0].extent))
        elif not self.direct:
            bands = max(bands, 8 * pixels * self.pitch // BAND)
        band = -(-height // max(bands, 1))
        unit = LANES // math.gcd(LANES, pixels // height)
        if self.planar and unit <= band:  # so that bands start on whole vectors
            band = rounded_up(band, unit)
        return windows(axes, backward, self.problem.alg, band)

    def _epilogue(self) -> Epilogue:
        spatial = tuple(range(2, len(self.layout.dims)))
        grid = (
            Grid((0,), (1,), spatial) if self.planar else Grid((0,), spatial, (1,), self.pitch % LANES == 0)
        )
        return epilogue(self.problem, self.tensors, grid)

    def _streams(self, source: Array, target: Array, table: Windows) -> bool:
        """Whether to store past the caches, which pays only for whole lines of a large tensor."""
        edges = table.band_targets if self.planar else np.append(self.slabs.channels, self.pitch)
        whole = not np.any(edges * target.itemsize % CACHE_LINE)
        return self.direct and whole and source.nbytes + target.nbytes >= STREAM_FROM

    def _sweep(self, table: Windows) -> Sweep:
        runs = table.runs.copy()
        runs[:, [TARGET, ORIGIN]] *= self.pitch
        return Sweep(
            runs=pointer(runs),
            target_step=table.target_step * self.pitch,
            origin_step=table.origin_step * self.pitch,
            offsets=pointer(table.offsets * self.pitch),
            numbers=pointer(table.numbers),
            weights=pointer(table.weights),
            lowest=limits(self.problem.dt.dst)[0],
        )

    def _side(self, array: Array, dtype: str, pixels: int, bands: Array, **direction: bool) -> Side:
        planes, offsets = Planes(pixels, self.pitch), self._offsets(pixels, dtype, self.planar)
        transpose = (
            routine(move, planes, _BYTES, _BYTES, 0, 0, dtype=dtype, **direction) if self.planar else 0
        )
        return Side(pointer(array, "u8"), array.itemsize, offsets, pointer(bands), planes, transpose)

    def run(self, source: Array, target: Array, marks: Array | None, is_backward: bool) -> Callable[[], None]:
        table, order = self._windows(is_backward), -1 if is_backward else 1
        (reads, writes), (sources, targets) = self.problem.dt[::order], (self.inputs, self.outputs)[::order]
        longest = rounded_up(
            int(max(np.diff(ends).max() for ends in (table.band_sources, table.band_targets)))
        )
        if not self.direct:  # the target is then a tile for the epilogue
            writes, targets = "f32", longest
        sweep, streams = self._sweep(table), self._streams(source, target, table)
        operation = Operation(
            is_max=self.problem.alg == "max",
            backward=is_backward,
            source="f32" if self.planar else reads,
            target="f32" if self.planar else writes,
            marks="" if marks is None else self.mark_type,
            short_sums=reads in ("s8", "u8") and self.taps <= TERMS_IN_S16,
            streams=streams and not self.planar,
        )
        # The parts are a few lines out of step, so that they do not compete for cache sets.
        part = (longest * self.pitch + 5 * LANES) * (self.planar or not self.direct)
        scratch = buffer((self.threads, 3, rounded_up(part)))
        plan = Plan(
            source=self._side(source, reads, sources, table.band_sources, gathers=True, streams=False),
            target=self._side(target, writes, targets, table.band_targets, gathers=False, streams=streams),
            marks=_BYTES if marks is None else pointer(marks, "u8"),
            mark_offsets=self._offsets(self.outputs, self.mark_type, planar=False),
            images=pointer(self.slabs.images),
            first_channels=pointer(self.slabs.first_channels),
            channels=pointer(self.slabs.channels),
            tasks=len(self.slabs.images) * len(table.band_runs),
            bands=len(table.band_runs),
            band_runs=pointer(table.band_runs),
            pitch=self.pitch,
            sweep=sweep,
            sweep_runs=routine(sweep_runs, sweep, 0, 0, (_BYTES,) * 3, 0, operation=operation),
            epilogue=0 if self.direct else self._epilogue(),
            scratch=pointer(scratch, "u8"),
            part_size=scratch[0, 0].nbytes,
        )
        return launch(pool, plan, self.threads, planar=self.planar, direct=self.direct)
