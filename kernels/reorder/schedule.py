"""A tiling as the tables that the kernel reads."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..dtypes import Array
from ..layouts import Axis, Layout
from ..simd import CACHE_LINE, LANES
from .nest import DST, SRC, nest_of
from .operands import ADJACENT, SCATTERED, UNIFORM
from .tiles import ROWS, TILE, Shuffle
from .tiling import Tiling, tiling

# Bytes in src and dst together. A last-level cache is some 32 MB, and shared.
PREFETCH_FROM = 12 << 20
STREAM_FROM = 24 << 20


@dataclass(frozen=True)
class Spread:
    """Where the elements of a tile find their scale, zero point or sum."""

    offsets: Array
    along_lanes: int
    rows_differ: bool


@dataclass(frozen=True)
class Schedule:
    shuffle: Shuffle
    vectors: int
    steps: Array
    runs: Array  # their words are named in `tiles`, as are the rows of a pattern
    first_runs: Array
    patterns: Array
    has_dense_tiles: bool
    has_other_tiles: bool
    spreads: tuple[Spread, ...]


# Problems that differ only in their types and values share a schedule.
@lru_cache(maxsize=128)
def schedule(
    dst: Layout,
    tensors: tuple[tuple[Axis, ...], ...],
    itemsizes: tuple[int, int],
    threads: int,
    *,
    may_stream: bool,
    may_be_dense: bool,
) -> Schedule:
    """`tensors` has the axes of src, of dst, and then of each operand."""
    nbytes = int(np.prod(dst.dims)) * itemsizes[SRC] + int(np.prod(dst.padded)) * itemsizes[DST]
    tiled = _tiling(dst, tensors, threads, nbytes < PREFETCH_FROM)
    origins, steps = tiled.origins[:, : DST + 1] * itemsizes, tiled.step[: DST + 1] * itemsizes
    read, written, has_data = (
        mask @ (1 << np.arange(LANES)) for mask in (tiled.read, tiled.written, tiled.has_data)
    )
    # A vector without lanes points at the origin: a masked access to an unmapped page is slow.
    src_offsets = np.where(read, tiled.loaded[:, 0, SRC] * itemsizes[SRC], 0)
    dst_offsets = np.where(written, tiled.stored[:, 0, DST] * itemsizes[DST], 0)
    patterns = np.zeros((len(read), 5, ROWS), np.int64)
    patterns[..., : read.shape[1]] = np.stack([src_offsets, read, dst_offsets, written, has_data], 1)

    whole_lines = np.all((written == 2**LANES - 1) & (dst_offsets % CACHE_LINE == 0), axis=1)
    streams = whole_lines[tiled.patterns] & ((origins[:, DST] | steps[DST]) % CACHE_LINE == 0)
    streams &= may_stream and nbytes >= STREAM_FROM and 4 * LANES == CACHE_LINE
    unbroken = all(np.array_equal(tiled.stored[..., side].ravel(), np.arange(TILE)) for side in (SRC, DST))
    dense = np.all(has_data == 2**LANES - 1, axis=1)[tiled.patterns] & (unbroken and may_be_dense)

    operands = tiled.origins[:, DST + 1 :]
    new_operands = np.append(True, np.diff(operands, axis=0).any(1))
    new_operands[tiled.first_runs[:-1]] = True
    heads = tiled.counts, tiled.patterns * patterns[0].size, dense, streams, new_operands
    return Schedule(
        shuffle=tiled.shuffle,
        vectors=len(tiled.stored),
        steps=steps,
        runs=np.column_stack([*heads, tiled.lookaheads * itemsizes[SRC], origins, operands]),
        first_runs=tiled.first_runs,
        patterns=patterns,
        has_dense_tiles=bool(dense.any()),
        has_other_tiles=not dense.all(),
        spreads=tuple(_spread(tiled, column) for column in range(DST + 1, len(tensors))),
    )


@lru_cache(maxsize=32)
def _tiling(dst: Layout, tensors: tuple[tuple[Axis, ...], ...], threads: int, cached: bool) -> Tiling:
    return tiling(nest_of(dst, tensors), threads, cached)


def _spread(tiled: Tiling, column: int) -> Spread:
    offsets, unused = tiled.stored[..., column], ~tiled.in_use
    along = offsets - offsets[:, :1]
    uniform, adjacent = ((unused | (along == lanes)).all() for lanes in (0, np.arange(LANES)))
    return Spread(
        offsets=np.resize(offsets, TILE).astype(np.int32),
        along_lanes=UNIFORM if uniform else ADJACENT if adjacent else SCATTERED,
        rows_differ=not (unused | (offsets == offsets[0])).all(),
    )
