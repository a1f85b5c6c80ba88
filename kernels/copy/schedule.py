"""Turn a tiling into the tables that the copy kernel reads."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..simd import CACHE_LINE, LANES, buffer
from ..spec.dtypes import Array
from ..spec.layouts import Layout
from . import microkernels as mk
from .interleave import ROWS, Shuffle
from .microkernels import TILE, VECTOR_BYTES
from .nest import DST, SRC
from .operands import CONTIGUOUS, SCATTERED, UNIFORM
from .tiling import TensorAxes, Tiling, tiling


@dataclass(frozen=True)
class OperandOffsets:
    """Where the elements of a tile find their scale, zero point or sum."""

    offsets: Array
    along_lanes: int
    rows_differ: bool


@dataclass(frozen=True)
class CopySchedule:
    shuffle: Shuffle
    dst_stride: int
    patterns: Array  # `microkernels` names the fields of patterns, runs and segments
    runs: Array
    segments: Array
    first_segments: Array  # of each thread, and then the number of segments
    operands: tuple[OperandOffsets, ...]


# Problems that differ only in their types and values share a schedule.
@lru_cache(maxsize=128)
def schedule(
    dst: Layout,
    tensors: TensorAxes,
    itemsizes: tuple[int, int],
    threads: int,
    *,
    cached: bool,
    moves_bits: bool,
    compensates: bool,
    may_be_dense: bool,
    non_temporal: bool,
    stores_as_is: bool,
) -> CopySchedule:
    """`stores_as_is` says that the values in the registers already have dst's type."""
    lane_bytes = itemsizes[DST] if moves_bits else 4
    tiled = tiling(dst, tensors, threads, cached, VECTOR_BYTES // lane_bytes)
    origins, strides = tiled.origins[:, : DST + 1] * itemsizes, tiled.tile_stride[: DST + 1] * itemsizes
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
    stores = whole * (mk.CONTIGUOUS if in_order[DST] else mk.UNMASKED if stores_as_is else mk.MASKED)
    if non_temporal and _fills_lines(tiled, itemsizes[DST]):
        aligned = (origins[:, DST] | strides[DST]) % CACHE_LINE == 0
        stores[whole & aligned & (dense | stores_as_is)] = mk.NON_TEMPORAL
    reads = by_run(tiled.read.any((1, 2)))  # tiles that are all padding may lie far beyond src
    of_src = [reads * field for field in (tiled.lookaheads * itemsizes[SRC], strides[SRC], origins[:, SRC])]
    pattern_offsets = tiled.patterns * patterns.shape[1]
    runs = np.column_stack([tiled.counts, pattern_offsets, stores, *of_src, origins[:, DST]])
    segments = _segments(tiled, dense)
    return CopySchedule(
        shuffle=tiled.shuffle,
        dst_stride=int(strides[DST]),
        patterns=patterns,
        runs=runs,
        segments=segments,
        first_segments=np.searchsorted(segments[:, mk.FIRST_RUN], tiled.first_runs),
        operands=tuple(_operand_offsets(tiled, column) for column in range(DST + 1, len(tensors))),
    )


def _patterns(tiled: Tiling, itemsizes: tuple[int, int], lane_bytes: int, compensates: bool) -> Array:
    count, rows, lanes = tiled.written.shape
    patterns = buffer((count, mk.HAS_DATA + ROWS * VECTOR_BYTES // 8), "s64")
    for side, active, places, start, span in (
        (SRC, tiled.read, tiled.loaded, mk.SRC_OFFSETS, mk.SRC_SPAN),
        (DST, tiled.written, tiled.stored, mk.DST_OFFSETS, mk.DST_SPAN),
    ):
        # A vector without active lanes gets offset 0, which is safe to load.
        offsets = active.any(2) * places[:, 0, side] * itemsizes[side]
        patterns[:, start : start + rows] = offsets
        patterns[:, span] = offsets.max(1) + lanes * itemsizes[side]
    lane_weights = 1 << np.arange(lanes) if mk.STORES_BY_MASK else np.ones(lanes, np.int64)
    patterns[:, mk.WRITTEN : mk.WRITTEN + rows] = tiled.written @ lane_weights
    counted = tiled.written | compensates  # compensation sums every lane, even unwritten ones
    alike = (~counted | (tiled.has_data == tiled.has_data[:, np.arange(rows) % 2])).all((1, 2))
    patterns[:, mk.CLEARS] = (counted & ~tiled.has_data).any((1, 2)) * np.where(
        alike, mk.AS_FIRST_PAIR, mk.BY_ROW
    )
    has_data = patterns[:, mk.HAS_DATA :].view(f"i{lane_bytes}")
    has_data[:, : rows * lanes] = -1 * tiled.has_data.reshape(count, -1)
    return patterns


def _fills_lines(tiled: Tiling, itemsize: int) -> bool:
    """Whether a whole tile stores aligned vectors, which together make whole cache lines."""
    size = tiled.shuffle.lanes * itemsize
    offsets = tiled.stored[tiled.shuffle.rows(tiled.shuffle.stores), 0, DST] * itemsize
    covered = np.unique(offsets // CACHE_LINE, return_counts=True)[1] * size
    return bool((covered == CACHE_LINE).all() and not (offsets % size).any())


def _segments(tiled: Tiling, dense: Array) -> Array:
    operands = tiled.origins[:, DST + 1 :]
    new_operands = np.append(True, np.diff(operands, axis=0).any(1))
    new_operands[tiled.first_runs[:-1]] = True
    firsts = np.flatnonzero(new_operands | np.append(True, np.diff(dense)))
    counts = np.diff(firsts, append=len(dense))
    return np.column_stack([firsts, counts, dense[firsts], new_operands[firsts], operands[firsts]])


def _operand_offsets(tiled: Tiling, column: int) -> OperandOffsets:
    offsets, unused = tiled.stored[..., column], ~tiled.in_use
    along = offsets - offsets[:, :1]
    uniform, adjacent = ((unused | (along == lanes)).all() for lanes in (0, np.arange(LANES)))
    return OperandOffsets(
        offsets=np.resize(offsets, TILE).astype(np.int32),
        along_lanes=UNIFORM if uniform else CONTIGUOUS if adjacent else SCATTERED,
        rows_differ=not (unused | (offsets == offsets[0])).all(),
    )
