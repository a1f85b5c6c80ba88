"""Direct convolution and its gradient by data: tiles read the windows where they lie in the source."""

import math
from typing import NamedTuple

import numpy as np

from .. import gemm
from ..dtypes import Array
from ..epilogue import Epilogue, write
from ..gemm import WORD
from ..simd import CACHE_LINE, LANES, Ptr, Team, buffer, compiled, launch, pointer, prefetch, view
from .passes import Pass, Target
from .schedule import Schedule, schedule, shares, tap_lists
from .staging import Steps
from .walks import Walk, walk_of
from .weights import Packed, compensation, pack

BAND_BYTES = 400 << 10  # of weights, which stay in the second cache while chunks pass
UNCACHED_BYTES = 16 << 20  # a smaller output is in some cache, and prefetching it only costs
STEPS_TO_STORE = 8  # what finishing a vector costs
ORIGIN, PIXEL, PIXELS, FIRST_RUN, END_OF_RUNS, NEXT, CHUNK = range(
    7
)  # the fields of a chunk, and their number
WEIGHTS, COLUMN, COLUMNS, SOURCE, AHEAD, FETCHES_NEXT, PANEL = range(7)  # those of a panel


class Plan(NamedTuple):
    tiles: gemm.Tiles
    epilogue: Epilogue
    source: Ptr
    source_step: int
    weights: Ptr
    weights_step: int
    origins: Ptr
    places: Ptr
    runs: Ptr
    chunks: Ptr
    chunk_count: int
    tap_pairs: Ptr
    tap_lists: Ptr
    starts: Ptr  # what sums start from: the bias, or each class's compensation
    starts_pitch: int
    panels: Ptr
    bands: Ptr
    shares: Ptr
    stores: bool  # whether tiles store to the output, with no epilogue
    fetches_output: bool  # for the epilogue, while the tiles work
    output: Ptr
    output_pitch: int
    output_itemsize: int
    sums: Ptr
    sums_pitch: int
    sums_size: int


@compiled
def convolve(plan: Plan, team: Team) -> None:
    """A unit of work is a chunk of pixels by a band of panels."""
    sums = plan.sums + team.thread * plan.sums_size
    for unit in range(plan.shares[team.thread], plan.shares[team.thread + 1]):
        band, chunk = unit // plan.chunk_count, plan.chunks + CHUNK * (unit % plan.chunk_count)
        for number in range(plan.bands[band], plan.bands[band + 1]):
            panel, target, pitch = plan.panels + PANEL * number, view(sums, "u8"), plan.sums_pitch * WORD
            corner = plan.output + (chunk[PIXEL] * plan.output_pitch + panel[COLUMN] * plan.output_itemsize)
            if plan.stores:
                target, pitch = corner, plan.output_pitch
            ahead = panel[AHEAD] + panel[FETCHES_NEXT] * chunk[NEXT]
            for index in range(chunk[FIRST_RUN], chunk[END_OF_RUNS]):
                first_row, rows, kind = (
                    plan.runs[3 * index],
                    plan.runs[3 * index + 1],
                    plan.runs[3 * index + 2],
                )
                taps = plan.tap_lists + 3 * kind
                if plan.fetches_output:
                    for row in range(first_row, first_row + rows):
                        for line in range(0, panel[COLUMNS] * plan.output_itemsize, CACHE_LINE):
                            prefetch(corner + (plan.places[row] * plan.output_pitch + line), 2)
                gemm.multiply(
                    plan.tiles,
                    rows,
                    panel[COLUMNS],
                    (
                        plan.source + (chunk[ORIGIN] + panel[SOURCE]),
                        plan.origins + first_row,
                        plan.source_step,
                    ),
                    (
                        plan.weights + panel[WEIGHTS],
                        plan.weights_step,
                        ahead,
                    ),
                    (plan.tap_pairs + 2 * taps[0], taps[1], taps[2]),
                    (target, plan.places + first_row, pitch),
                    (plan.starts + (kind * plan.starts_pitch + panel[COLUMN]), 0),
                )
            if not plan.stores:
                write(
                    plan.epilogue,
                    sums,
                    plan.sums_pitch,
                    0,
                    chunk[PIXEL],
                    panel[COLUMN],
                    chunk[PIXELS],
                    panel[COLUMNS],
                )


def _bands(panels: int, panel_bytes: int, threads: int) -> Array:
    count = -(-panels // max(BAND_BYTES // panel_bytes, 1))
    count = min(-(-count // threads) * threads, panels) if count > 1 else 1
    return np.arange(count + 1) * panels // count


def _chunks(order: Schedule) -> Array:
    starts = order.chunks[:, ORIGIN] + order.origins[order.runs[order.chunks[:, FIRST_RUN], 0]]
    return np.column_stack([order.chunks, np.roll(starts, -1)])


def _prefetches(work: Pass, walk: Walk, packed: Packed, pixels: int, bands: Array) -> tuple[Array, Array]:
    """Each panel's AHEAD and FETCHES_NEXT.

    While tiles work on a panel, they can prefetch as many bytes from anywhere else. So the first panels of
    a band fetch the next chunk's source, which would otherwise arrive too late from memory. It is one run
    of bytes only if channels come last.
    """
    number = np.arange(len(packed.panels))
    if walk.side_by_side:
        return np.full_like(number, walk.ahead), np.zeros_like(number)
    covered = (number - bands[np.searchsorted(bands, number, "right") - 1]) * work.taps * packed.tap_bytes
    needed = pixels * walk.source.image // len(walk.reads.origins)
    fetches = (covered < needed) & (walk.source.dhw[-1] > walk.source.channel and not walk.source.block)
    distance = walk.source.array.ctypes.data - packed.array.ctypes.data
    return (distance + covered - packed.panels[:, WEIGHTS]) * fetches, fetches


def add_direct(steps: Steps, work: Pass, target: Target) -> None:
    walk = walk_of(steps, work, target)
    tiles, source, reads, words = walk.tiles, walk.source, walk.reads, walk.arithmetic.steps(work.depth)
    packed = pack(steps, work, walk.arithmetic, tiles.width, walk.side_by_side)
    blocks = source.at_channels(np.arange(0, work.depth, source.block or work.depth))
    taps = tap_lists(reads, packed.tap_bytes, walk.steps, walk.folded, blocks)
    compensates = walk.arithmetic.shift or work.zero_points is not None
    starts = compensation(steps, work, packed, reads.has_tap) if compensates else target.bias

    _, firsts, columns = packed.panels.T
    vectors, pixels = -(-columns // LANES), work.shape.mb * len(reads.origins)
    threads = steps.team(pixels * vectors.sum() * (work.taps * words + STEPS_TO_STORE) / 2)
    bands = _bands(len(columns), work.taps * words * WORD * tiles.width, threads)
    multiple = threads // math.gcd(threads, len(bands) - 1)
    by_line = (taps.lists[:, 2] == walk.folded) & walk.slides
    order = schedule(reads, work.shape.mb, source.image, walk.chunk, walk.grain, multiple, by_line)
    chunk_costs = order.taps * words + order.chunks[:, PIXELS] * STEPS_TO_STORE
    costs = np.outer(np.add.reduceat(vectors, bands[:-1]), chunk_costs)

    in_source = source.at_channels(firsts // work.columns * work.depth)
    prefetches = _prefetches(work, walk, packed, order.chunks[0, PIXELS], bands)
    panels = np.column_stack([packed.panels, in_source, *prefetches])
    sums = buffer((threads, order.chunks[:, PIXELS].max(), vectors.max() * LANES))
    itemsize = target.output.array.itemsize
    plan = Plan(
        tiles=tiles,
        epilogue=target.epilogue,
        source=pointer(source.array, "u8"),
        source_step=walk.source_step,
        weights=pointer(packed.array, "u8"),
        weights_step=packed.step_bytes,
        origins=pointer(order.origins),
        places=pointer(order.places),
        runs=pointer(order.runs),
        chunks=pointer(_chunks(order)),
        chunk_count=len(order.chunks),
        tap_pairs=pointer(taps.pairs),
        tap_lists=pointer(taps.lists),
        starts=pointer(starts, "s32"),
        starts_pitch=starts.shape[-1] if compensates else 0,
        panels=pointer(panels),
        bands=pointer(bands),
        shares=pointer(shares(costs.ravel(), threads)),
        stores=walk.stores,
        fetches_output=bool(target.pitch) and not walk.stores and target.output.array.nbytes > UNCACHED_BYTES,
        output=pointer(target.output.array, "u8"),
        output_pitch=target.pitch * itemsize,
        output_itemsize=itemsize,
        sums=pointer(sums),
        sums_pitch=sums.shape[-1],
        sums_size=sums[0].size,
    )
    steps.calls.append(launch(convolve, plan, threads))
