"""A tiling as the tables that the kernel reads."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..simd import CACHE_LINE, LANES, buffer
from ..spec.dtypes import Array
from ..spec.layouts import Axis, Layout
from . import microkernels as tiles
from .interleave import ROWS, Shuffle
from .microkernels import TILE, VECTOR_BYTES
from .nest import DST, SRC, nest_of
from .operands import ADJACENT, SCATTERED, UNIFORM
from .tiling import Tiling, tiling

# Bytes in src and dst together. A last-level cache is some 32 MB, and shared.
PREFETCH_FROM = 12 << 20
STREAM_FROM = 24 << 20

# A stretch is some runs that one call moves. These are its words; its origin in each operand follows.
FIRST_RUN, RUN_COUNT, DENSE, NEW_OPERANDS, OPERANDS = range(5)


@dataclass(frozen=True)
class Spread:
    """Where the elements of a tile find their scale, zero point or sum."""

    offsets: Array
    along_lanes: int
    rows_differ: bool


@dataclass(frozen=True)
class Schedule:
    shuffle: Shuffle
    dst_step: int
    patterns: Array  # their words are named in `tiles`, as are those of the runs
    runs: Array
    stretches: Array
    first_stretches: Array  # of each thread, and then their number
    spreads: tuple[Spread, ...]


# Problems that differ only in their types and values share a schedule.
@lru_cache(maxsize=128)
def schedule(
    dst: Layout,
    tensors: tuple[tuple[Axis, ...], ...],
    itemsizes: tuple[int, int],
    threads: int,
    *,
    moves_bits: bool,
    compensates: bool,
    may_be_dense: bool,
    may_stream: bool,
    stores_as_is: bool,
) -> Schedule:
    """`tensors` has the axes of src, of dst, and then of each operand."""
    nbytes = math.prod(dst.dims) * itemsizes[SRC] + math.prod(dst.padded) * itemsizes[DST]
    lane_bytes = itemsizes[DST] if moves_bits else 4
    tiled = _tiling(dst, tensors, threads, nbytes < PREFETCH_FROM, VECTOR_BYTES // lane_bytes)
    origins, steps = tiled.origins[:, : DST + 1] * itemsizes, tiled.step[: DST + 1] * itemsizes
    patterns = _patterns(tiled, itemsizes, lane_bytes, compensates)

    def by_run(by_pattern: ArrayLike) -> Array:
        return np.asarray(np.take(by_pattern, tiled.patterns))

    rows = tiled.shuffle.rows(tiled.shuffle.stores)
    in_order = [
        np.array_equal(places, np.arange(places.size))
        for places in (tiled.stored[rows, :, side].ravel() for side in (SRC, DST))
    ]
    fills_registers = tiled.stored[rows, :, DST].size * lane_bytes == ROWS * VECTOR_BYTES
    dense = by_run(tiled.has_data.all((1, 2))) & (may_be_dense and all(in_order) and fills_registers)
    whole = by_run(tiled.written[:, rows].all((1, 2)))
    stores = whole * (tiles.ADJACENT if in_order[DST] else tiles.WHOLE if stores_as_is else tiles.IN_PART)
    if may_stream and nbytes >= STREAM_FROM and _fills_lines(tiled, itemsizes[DST]):
        aligned = (origins[:, DST] | steps[DST]) % CACHE_LINE == 0
        stores[whole & aligned & (dense | stores_as_is)] = tiles.STREAMED
    reads = by_run(tiled.read.any((1, 2)))  # tiles of padding alone may lie far beyond src
    of_src = [reads * word for word in (tiled.lookaheads * itemsizes[SRC], steps[SRC], origins[:, SRC])]
    runs = np.column_stack(
        [tiled.counts, tiled.patterns * patterns.shape[1], stores, *of_src, origins[:, DST]]
    )
    stretches = _stretches(tiled, dense)
    return Schedule(
        shuffle=tiled.shuffle,
        dst_step=int(steps[DST]),
        patterns=patterns,
        runs=runs,
        stretches=stretches,
        first_stretches=np.searchsorted(stretches[:, FIRST_RUN], tiled.first_runs),
        spreads=tuple(_spread(tiled, column) for column in range(DST + 1, len(tensors))),
    )


@lru_cache(maxsize=32)
def _tiling(
    dst: Layout, tensors: tuple[tuple[Axis, ...], ...], threads: int, cached: bool, widest: int
) -> Tiling:
    return tiling(nest_of(dst, tensors), threads, cached, widest)


def _patterns(tiled: Tiling, itemsizes: tuple[int, int], lane_bytes: int, compensates: bool) -> Array:
    count, rows, lanes = tiled.written.shape
    patterns = buffer((count, tiles.HAS_DATA + ROWS * VECTOR_BYTES // 8), "s64")
    for side, live, places, start, reach in (
        (SRC, tiled.read, tiled.loaded, tiles.SRC_OFFSETS, tiles.SRC_REACH),
        (DST, tiled.written, tiled.stored, tiles.DST_OFFSETS, tiles.DST_REACH),
    ):
        # A vector without lanes stays at the origin.
        offsets = live.any(2) * places[:, 0, side] * itemsizes[side]
        patterns[:, start : start + rows] = offsets
        patterns[:, reach] = offsets.max(1) + lanes * itemsizes[side]
    worth = 1 << np.arange(lanes) if tiles.STORES_BY_MASK else np.ones(lanes, np.int64)
    patterns[:, tiles.WRITTEN : tiles.WRITTEN + rows] = tiled.written @ worth
    counted = tiled.written | compensates  # the sums take in every lane
    alike = (~counted | (tiled.has_data == tiled.has_data[:, np.arange(rows) % 2])).all((1, 2))
    patterns[:, tiles.CLEARS] = (counted & ~tiled.has_data).any((1, 2)) * np.where(
        alike, tiles.AS_FIRST_PAIR, tiles.BY_ROW
    )
    has_data = patterns[:, tiles.HAS_DATA :].view(f"i{lane_bytes}")
    has_data[:, : rows * lanes] = -1 * tiled.has_data.reshape(count, -1)
    return patterns


def _fills_lines(tiled: Tiling, itemsize: int) -> bool:
    """Whether a whole tile stores aligned vectors, which together make whole cache lines."""
    size = tiled.shuffle.lanes * itemsize
    offsets = tiled.stored[tiled.shuffle.rows(tiled.shuffle.stores), 0, DST] * itemsize
    covered = np.unique(offsets // CACHE_LINE, return_counts=True)[1] * size
    return bool((covered == CACHE_LINE).all() and not (offsets % size).any())


def _stretches(tiled: Tiling, dense: Array) -> Array:
    operands = tiled.origins[:, DST + 1 :]
    new_operands = np.append(True, np.diff(operands, axis=0).any(1))
    new_operands[tiled.first_runs[:-1]] = True
    firsts = np.flatnonzero(new_operands | np.append(True, np.diff(dense)))
    counts = np.diff(firsts, append=len(dense))
    return np.column_stack([firsts, counts, dense[firsts], new_operands[firsts], operands[firsts]])


def _spread(tiled: Tiling, column: int) -> Spread:
    offsets, unused = tiled.stored[..., column], ~tiled.in_use
    along = offsets - offsets[:, :1]
    uniform, adjacent = ((unused | (along == lanes)).all() for lanes in (0, np.arange(LANES)))
    return Spread(
        offsets=np.resize(offsets, TILE).astype(np.int32),
        along_lanes=UNIFORM if uniform else ADJACENT if adjacent else SCATTERED,
        rows_differ=not (unused | (offsets == offsets[0])).all(),
    )
