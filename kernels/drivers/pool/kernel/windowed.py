"""Plan pooling with windows of any shape."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opsweep.kernels.epilogue import Epilogue, Grid, chain, output_of
from opsweep.kernels.epilogue.blocks import unblocked
from opsweep.kernels.epilogue.program import assemble, rounds_down
from opsweep.kernels.groups.walk import PER_THREAD, STREAM_FROM, rounded_up
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import CACHE_LINE, LANES, Ptr, buffer, launch, pointer, routine
from opsweep.kernels.spec.dtypes import NUMPY, Array, is_integer, limits
from opsweep.kernels.spec.layouts import Layout, from_tag, same_places

from ..problem import Pool
from .planes import Planes, move
from .sweep import LOOKAHEAD, Operation, Sweep, sweep_runs, tile_for
from .tasks import Plan, Side, pool
from .windows import Windows, windows

BAND = 1 << 15  # elements in a task's scratch, which stays in the second cache
STRIP = 1 << 11  # elements of the target that may be written out of order
SHORTEST_STRIP = 32  # pixels, so that runs fill their tiles
TASKS_PER_THREAD = 8  # for even shares
TAPS_PER_ELEMENT = 4  # that take as long as reading it from the second cache
FETCH_FROM = 4 << 20  # bytes of both tensors, which a shared cache may no longer hold
MARKS_IN_A_BYTE = 255
TERMS_IN_S16 = 128  # of 8 bits each
_BYTES = pointer(np.zeros(0, np.uint8))


class _Slabs(NamedTuple):
    images: Array
    first_channels: Array
    channels: Array


class _End(NamedTuple):
    """The tensor that a pass reads, or the one that it writes."""

    array: Array
    dtype: str
    pixels: int  # in a plane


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
        images, channels = layout.dims[:2]
        work = images * channels * (self.inputs + self.outputs * self.taps // TAPS_PER_ELEMENT)
        self.threads = max(1, min(tensors.threads, work // PER_THREAD))
        # Where the planes of all images can share the lanes, they count as the channels of one.
        self.stack = (1, images * channels) if self.planar and self.direct else (images, channels)
        self.pitch = self._planes_together() if self.planar else layout.axes[-1].size
        self.mark_type = "u8" if self.taps <= MARKS_IN_A_BYTE else "s32"
        self.slabs = self._slabs()

    def _planes_together(self) -> int:
        """Several vectors of small planes share the cost of each run, unless many lanes would be idle."""
        planes, wide = self.stack[1], 4 * LANES
        fills = rounded_up(planes, wide) <= 1.25 * rounded_up(planes)
        return wide if fills and wide * self.inputs <= BAND // 2 else LANES

    def _slabs(self) -> _Slabs:
        images, channels = self.stack
        image, first = (part.ravel() for part in np.mgrid[:images, 0 : channels : self.pitch])
        return _Slabs(image, first, np.minimum(channels - first, self.pitch))

    def _offsets(self, pixels: int, dtype: str, planar: bool) -> Ptr:
        images, first, _ = self.slabs
        channels = images * self.layout.dims[1] + first if planar else np.arange(len(images)) * self.pitch
        return pointer(channels * pixels * NUMPY[dtype].itemsize)

    def marks(self) -> Array:
        return buffer((len(self.slabs.images), self.outputs, self.pitch), self.mark_type)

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
        return windows(axes, backward, self.problem.alg, band, max(STRIP // self.pitch, SHORTEST_STRIP))

    def _epilogue(self) -> tuple[Epilogue, _Slabs]:
        """And where the slabs lie in its grid."""
        rank, dst = len(self.layout.dims), output_of(self.problem, self.tensors, "dst")
        operations, spatial = list(chain.attributes(self.problem, self.tensors, dst)), tuple(range(2, rank))
        slabs, grid = self.slabs, Grid((0,), spatial, (1,), aligned=self.pitch % LANES == 0)
        if self.planar:
            grid = Grid((0,), (1,), spatial)
        elif self._walks_dst():
            operations, dst = unblocked(operations, dst)
        if len(dst.layout.dims) > rank:  # with the block as a dim of its own, a slab is a plain matrix
            numbers = np.arange(len(slabs.images))
            slabs = _Slabs(numbers, np.zeros_like(numbers), np.full_like(numbers, self.pitch))
            grid = Grid((0, 1), tuple(dim + 1 for dim in spatial), (2,), aligned=True)
        return assemble(operations, dst, grid, "f32", down=rounds_down(self.problem, dst)), slabs

    def _streams(self, source: _End, target: _End, table: Windows) -> bool:
        """Whether to store past the caches, which pays only for whole lines of a large tensor."""
        edges = table.band_targets if self.planar else self.pitch
        whole = not np.any(edges * target.array.itemsize % CACHE_LINE)
        return self.direct and whole and source.array.nbytes + target.array.nbytes >= STREAM_FROM

    def _walks_dst(self) -> bool:
        return same_places(self.tensors.layout("dst"), from_tag(self.problem.shape.dst_dims, self.layout.tag))

    def _sweeps_into(self, target: _End) -> bool:
        """Rather than into scratch. An epilogue works in place on an f32 dst of whole vectors."""
        if self.planar or self.direct:
            return not self.planar
        return target.dtype == "f32" and self.pitch % LANES == 0 and self._walks_dst()

    def _sweep(self, source: _End, target: _End, table: Windows) -> Sweep:
        places, pixel = table.places * self.pitch, self.pitch * source.array.itemsize
        # The processor follows wide pixels by itself, but not the many short streaks of narrow ones.
        is_far = source.array.nbytes + target.array.nbytes >= FETCH_FROM
        fetches = is_far and not self.planar and pixel <= 2 * CACHE_LINE
        return Sweep(
            runs=pointer(table.runs),
            places=pointer(places.astype(np.int32) if places.max() < 2**31 else places),
            offsets=pointer(table.offsets * self.pitch),
            numbers=pointer(table.numbers),
            weights=pointer(table.weights),
            lowest=limits(self.problem.dt.dst)[0],
            appetite=fetches * round(pixel * source.pixels / target.pixels),
            lead=int(table.offsets.max(initial=0)) * pixel + LOOKAHEAD,
        )

    def _total(self, has_marks: bool) -> str:
        """The type to compute in. Narrow integers give more lanes, and their maximum needs no conversion."""
        src, dst = self.problem.dt
        if self.planar or has_marks or not is_integer(src):
            return "f32"
        if self.problem.alg == "max":
            return src if src == dst else "f32"
        return "f32" if src == "s32" else "s16" if self.taps <= TERMS_IN_S16 else "s32"

    def _side(self, end: _End, bands: Array, **direction: bool) -> Side:
        planes, offsets = Planes(end.pixels, self.pitch), self._offsets(end.pixels, end.dtype, self.planar)
        transpose = (
            routine(move, planes, _BYTES, _BYTES, 0, 0, dtype=end.dtype, **direction) if self.planar else 0
        )
        return Side(pointer(end.array, "u8"), end.array.itemsize, offsets, pointer(bands), planes, transpose)

    def run(self, read: Array, written: Array, marks: Array | None, is_backward: bool) -> Callable[[], None]:
        table, order = self._windows(is_backward), -1 if is_backward else 1
        source, target = map(
            _End, (read, written), self.problem.dt[::order], (self.inputs, self.outputs)[::order]
        )
        sweep, streams = self._sweep(source, target, table), self._streams(source, target, table)
        longest = rounded_up(
            int(max(np.diff(ends).max() for ends in (table.band_sources, table.band_targets)))
        )
        in_target = self._sweeps_into(target)
        if not (self.direct or in_target):  # the target is then a tile for the epilogue
            target = _End(written, "f32", longest)
        total = self._total(marks is not None)
        operation = Operation(
            is_max=self.problem.alg == "max",
            backward=is_backward,
            source="f32" if self.planar else source.dtype,
            target="f32" if self.planar else target.dtype,
            marks="" if marks is None else self.mark_type,
            total=total,
            tile=tile_for(self.pitch, total, marks is not None),
            streams=streams and not self.planar,
        )
        # The parts are a few lines out of step, so that they do not compete for cache sets.
        part = (longest * self.pitch + 5 * LANES) * (not in_target)
        scratch = buffer((self.threads, 3, rounded_up(part)))
        epilogue, slabs = (0, self.slabs) if self.direct else self._epilogue()
        plan = Plan(
            source=self._side(source, table.band_sources, gathers=True, streams=False),
            target=self._side(target, table.band_targets, gathers=False, streams=streams),
            marks=_BYTES if marks is None else pointer(marks, "u8"),
            mark_offsets=self._offsets(self.outputs, self.mark_type, planar=False),
            images=pointer(slabs.images),
            first_channels=pointer(slabs.first_channels),
            channels=pointer(slabs.channels),
            tasks=len(self.slabs.images) * len(table.band_runs),
            bands=len(table.band_runs),
            band_runs=pointer(table.band_runs),
            pitch=self.pitch,
            sweep=sweep,
            sweep_runs=routine(sweep_runs, sweep, 0, 0, (_BYTES,) * 3, 0, operation=operation),
            epilogue=epilogue,
            scratch=pointer(scratch, "u8"),
            part_size=scratch[0, 0].nbytes,
        )
        return launch(pool, plan, self.threads, planar=self.planar, direct=self.direct, in_target=in_target)
