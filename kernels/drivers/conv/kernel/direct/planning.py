"""Plan a direct pass with wide groups: its tiles, the order of its work, and what is prefetched."""

import math
from functools import partial

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.epilogue import chain_of
from opsweep.kernels.gemm.finishing import finishing_tiles
from opsweep.kernels.simd import LANES, buffer, launch, pointer
from opsweep.kernels.spec.dtypes import Array

from ..common.images import Images, Steps
from ..common.passes import STEPS_TO_STORE, UNCACHED_BYTES, Pass, Target
from ..common.schedule import PIXELS, Reads, reads_of, schedule, shares, tap_lists
from ..common.weights import Packed, compensation, pack
from .loops import WEIGHTS, Output, Plan, convolve
from .sources import source_of

FETCHED_CHUNK = 32  # the fewest pixels that repay the set-up of a chunk
PLAIN_CHUNK = 96  # pixels whose sums stay in the first cache
BORDERED_CHUNK = 384  # pixels among which each class has enough to fill tiles
BAND_BYTES = 400 << 10  # of weights, which stay in the second cache while chunks pass
SHORT_SUM = 256  # steps, up to which a tile that converts its own sums repays its compiling
WEIGHTS_AHEAD = 4096  # bytes
ROWS_AHEAD = 16  # of the output, which finishing tiles prefetch


def _stored(work: Pass, target: Target, steps: int) -> str:
    """The output's type, if tiles are to store it. Not any type, or variants would multiply."""
    usual = (work.arithmetic.accumulator, work.source.dtype)[: 1 + (steps <= SHORT_SUM)]
    return target.output.dtype if target.only_converts and target.output.dtype in usual else ""


def _bands(panels: int, panel_bytes: int, threads: int) -> Array:
    """Where each starts, and the last ends."""
    count = -(-panels // max(BAND_BYTES // panel_bytes, 1))
    count = min(count + -count % threads, panels) if count > 1 else 1
    return np.arange(count + 1) * panels // count


def _prefetches(source: Images, packed: Packed, needed: int, bands: Array) -> tuple[Array, Array]:
    """Each panel's AHEAD and FETCHES_NEXT.

    While tiles work on a panel, they can prefetch as many bytes from anywhere else. So the first panels of
    a band fetch the `needed` bytes of the next chunk's source, which would otherwise arrive too late from
    memory. They are one run only if channels come last. A panel too large to stay fetches itself instead.
    """
    offsets = packed.panels[:, WEIGHTS]
    if packed.array.nbytes > len(offsets) * 2 * BAND_BYTES:
        return np.full_like(offsets, WEIGHTS_AHEAD), np.zeros_like(offsets)
    covered = offsets - offsets[bands[:-1]].repeat(np.diff(bands))
    fetches = (covered < needed) & (not source.block_pitch)
    return (source.array.ctypes.data - packed.array.ctypes.data + covered - offsets) * fetches, fetches


def _chunk_size(work: Pass, source: Images, reads: Reads) -> int:
    if len(reads.has_tap) > 1:
        return BORDERED_CHUNK
    if source.array.nbytes > UNCACHED_BYTES:  # tiles prefetch no more pixels than there are columns
        return min(max(work.columns, FETCHED_CHUNK), PLAIN_CHUNK)
    return PLAIN_CHUNK


def _output(
    work: Pass, target: Target, arithmetic: gemm.Arithmetic, depth: int
) -> tuple[gemm.Microkernels, Output]:
    """For sums of so many steps."""
    output, stored = target.output, _stored(work, target, depth)
    dims, uncached = output.layout.dims, output.array.nbytes > UNCACHED_BYTES
    is_read = any(operation.action.name == "sum" for operation in target.operations)
    epilogue = target.epilogue(arithmetic.accumulator, streams=uncached and not (is_read or work.by_image))
    tiles, chain = gemm.tiles(arithmetic, work.columns, stored=stored), chain_of(epilogue)
    fetches = uncached and not (chain and chain.links[-1][1].streams)
    return tiles, Output(
        finishing=finishing_tiles(arithmetic, work.columns, tiles.width, depth, epilogue, scatters=True),
        ahead=ROWS_AHEAD * (output.stride(target.grid.rows, dims) or 0) * fetches,
        stores=bool(stored),
        epilogue=epilogue,
        rows=target.grid.extents(dims)[1],
        fetches=fetches and bool(target.pitch) and not stored,
        array=pointer(output.array, "u8"),
        pitch=target.pitch * output.array.itemsize,
        itemsize=output.array.itemsize,
    )


def add_direct(steps: Steps, work: Pass, target: Target) -> None:
    target, source = target.flattened(), source_of(steps, work)
    images, arithmetic, calls = source.images, source.arithmetic, len(work.slabs)
    reads, words = reads_of(work.shape.dhw, images.dhw, work.backward), source.steps * len(source.blocks)
    depth = int(reads.has_tap.sum(1)[reads.classes].mean() * words)
    tiles, output = _output(work, target, arithmetic, depth)
    packed = pack(steps, work, arithmetic, tiles.width, source.steps * arithmetic.per_word)
    taps = tap_lists(reads, packed.tap_bytes, source.steps, source.folded, source.blocks)
    compensates = arithmetic.shift or work.zero_points is not None
    starts = compensation(steps, work, packed, reads.has_tap) if compensates else target.bias

    _, firsts, columns = packed.panels.T
    vectors, pixels = -(-columns // LANES), len(reads.origins)
    threads = steps.team(len(work.slabs[0]) * pixels * vectors.sum() * (depth + STEPS_TO_STORE) / 2)
    bands = _bands(len(columns), work.taps * packed.tap_bytes, threads)
    size, multiple = _chunk_size(work, images, reads), threads // math.gcd(threads, len(bands) - 1) * calls
    spans = not work.by_image and not (output.finishing.last and target.grid.outer)
    order = schedule(reads, work.shape.mb, images.image, size, tiles.mr, multiple, spans=spans)
    chunk_costs = order.taps * words + order.chunks[:, PIXELS] * STEPS_TO_STORE
    all_costs = np.outer(np.add.reduceat(vectors, bands[:-1]), chunk_costs)

    in_source = images.at_channels(firsts // work.columns * work.depth)
    prefetches = _prefetches(images, packed, order.chunks[0, PIXELS] * images.image // pixels, bands)
    sums = buffer((threads, order.chunks[:, PIXELS].max(), vectors.max() * LANES))
    plan = partial(
        Plan,
        tiles=tiles,
        source=pointer(images.array, "u8"),
        source_step=source.step,
        weights=pointer(packed.array, "u8"),
        weights_step=packed.step_bytes,
        origins=pointer(order.origins),
        places=pointer(order.places),
        runs=pointer(order.runs),
        tap_pairs=pointer(taps.pairs),
        tap_lists=pointer(taps.lists),
        starts=pointer(starts, "s32"),
        starts_pitch=starts.shape[-1] if compensates else 0,
        panels=pointer(np.column_stack([packed.panels, in_source, *prefetches])),
        bands=pointer(bands),
        output=output,
        sums=pointer(sums),
        sums_pitch=sums.shape[-1],
        sums_size=sums[0].size,
    )
    for chunks, costs in zip(np.split(order.chunks, calls), np.hsplit(all_costs, calls), strict=True):
        units = pointer(shares(costs.ravel(), threads))
        steps.calls.append(
            launch(convolve, plan(chunks=pointer(chunks), chunk_count=len(chunks), shares=units), threads)
        )
