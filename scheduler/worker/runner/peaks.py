"""Measure this host's peaks: the GEMM microkernels on data in L1, and a copy too large for the caches."""

import statistics
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Team,
    buffer,
    compiled,
    fence,
    launch,
    load,
    pointer,
    share,
    stream,
)
from opsweep.records import Peaks

K_ITERATIONS = 64  # a panel with this many fits in any L1
TILES_PER_CALL, CALLS = 8, 1000  # a millisecond or two: long beside a launch, and seldom interrupted
TILE_REPEATS, COPY_REPEATS = 11, 5
# The copy must not fit in L3. Its size is fixed, so that probes of different nights and hosts compare.
COPY_BYTES_PER_THREAD, MIN_COPY_BYTES = 16 << 20, 96 << 20


class _PeakProduct(NamedTuple):
    tiles: gemm.Microkernels
    operands: Ptr  # serves as A and as B
    row_offsets: Ptr
    outputs: list[Ptr]  # for each thread


class _PeakCopy(NamedTuple):
    source: Ptr
    target: Ptr
    vectors: int


def measure_peaks(threads: int) -> Peaks:
    """Each figure is the median of several short repeats."""
    low, f32, high = statistics.quantiles(_microkernel_rates("f32", "f32", threads))
    others = (
        _microkernel_rates("bf16", "bf16", threads),
        _microkernel_rates("u8", "s8", threads),
        _copy_rates(threads),
    )
    bf16, int8, memory = map(statistics.median, others)
    return Peaks(f32, bf16, int8, memory, noise=(high - low) / f32)


def _rates(run: Callable[[], None], work: int, repeats: int) -> list[float]:
    """In billions a second. The first call only wakes the threads and touches the memory."""
    return [work / seconds / 1e9 for seconds in timeit.repeat(run, number=1, repeat=1 + repeats)[1:]]


def _microkernel_rates(src: str, wei: str, threads: int) -> list[float]:
    arithmetic = gemm.arithmetic(src, wei).widened()
    tiles = gemm.tiles(arithmetic, gemm.MAX_WIDTH)
    rows, depth = TILES_PER_CALL * tiles.mr, K_ITERATIONS * arithmetic.per_word
    operands = gemm.pack(
        arithmetic, tiles.width, np.random.default_rng(0).integers(1, 9, (depth, tiles.width))
    )
    row_offsets = np.arange(rows) % tiles.mr * K_ITERATIONS * gemm.WORD
    outputs = [pointer(buffer(tiles.width)) for _ in range(threads)]
    run = launch(_multiply, _PeakProduct(tiles, pointer(operands), pointer(row_offsets), outputs), threads)
    return _rates(run, 2 * rows * tiles.width * depth * CALLS * threads, TILE_REPEATS)


@compiled
def _multiply(plan: _PeakProduct, team: Team) -> None:
    tiles = plan.tiles
    a, b = (plan.operands, plan.row_offsets, gemm.WORD), (plan.operands, tiles.width * gemm.WORD, 0)
    rows, depth, outputs = (
        TILES_PER_CALL * tiles.mr,
        (tiles.one_tap, 1, K_ITERATIONS),
        plan.outputs[team.thread],
    )
    for _ in range(CALLS):
        gemm.multiply(tiles, rows, tiles.width, a, b, depth, (outputs, 0), (tiles.zeros, 0))


def _copy_rates(threads: int) -> list[float]:
    source, target = buffer((2, max(MIN_COPY_BYTES, threads * COPY_BYTES_PER_THREAD) // gemm.WORD))
    # The first copy runs the other way, since untouched memory reads as one shared page of zeros.
    launch(_copy, _PeakCopy(pointer(target), pointer(source), source.size // LANES), threads)()
    run = launch(_copy, _PeakCopy(pointer(source), pointer(target), source.size // LANES), threads)
    return _rates(run, 2 * source.nbytes, COPY_REPEATS)


@compiled
def _copy(plan: _PeakCopy, team: Team) -> None:
    start, stop = share(team, plan.vectors)
    for place in range(start * LANES, stop * LANES, LANES):
        stream(plan.target + place, load(plan.source + place))
    fence()
