"""Cut an image into tiles of a few results along a line, each with a table of what it reads.

A tile goes through pieces of its windows. A piece is a line of positions in the source, with a bit for each
that is not padding, so that one tile serves the middle, the borders and the ends of lines.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opsweep.kernels.simd import REGISTERS, Ptr, Vec, loop, pointer, prefetch, switch
from opsweep.kernels.spec.dtypes import Array
from opsweep.kernels.spec.spatial import Axis

from ..common.images import Images
from ..common.passes import UNCACHED_BYTES
from ..common.schedule import reads_of
from .groups import Groups, spread

HEIGHT = 8  # results in a tile, at most
SLIDES = (7, 5, 3)  # taps; each count is a variant to compile
PIXELS_AHEAD = 48  # at least
LONG_LINE = 320  # pixels, beyond which the next line is too far ahead


Sums = tuple[Vec, ...]
Use = Callable[[list[Vec], int, int, Sequence[Vec]], None]


class Tile(NamedTuple):
    """A row of the table of tiles; in Python, its columns."""

    source: Any
    pixel: Any
    rows: Any
    first_piece: Any
    pieces: Any


class Piece(NamedTuple):
    """Likewise."""

    shift: Any  # from the tile's source
    tap: Any  # the first
    bits: Any


@dataclass(frozen=True)
class Slide:
    """In a piece, tap `t` of row `r` reads position `r * spacing + t`, so rows share what they load."""

    taps: int = 1
    spacing: int = 1


def slide_of(line: Axis, groups: Groups, backward: bool) -> Slide:
    """Windows must overlap, and a piece's weights fit in registers."""
    fitting = [
        taps for taps in SLIDES if line.kernel % taps == 0 and taps * groups.words <= REGISTERS // 2 - 2
    ]
    if line.dilation or not fitting or line.stride > (1 if backward else 2):
        return Slide()
    return Slide(fitting[0], line.stride)


class Prefetching(NamedTuple):
    """Tiles jump from pixel to pixel, which the processor's own prefetching does not follow."""

    lines: int  # of the source that a tile is the first to read; 0 if the tensors are in the caches
    line_pitch: int
    source: int  # from a tile's origin to the last of those lines of a later tile
    pixels: int  # of the results, to that tile


def _prefetching(
    axes: Sequence[Axis], source: Images, other: Array, backward: bool, last_line: int
) -> Prefetching:
    _, height, width = axes
    size, down, across = (width.input, 1, 1) if backward else (width.output, height.stride, width.stride)
    lines, pixels = (0, PIXELS_AHEAD) if size > LONG_LINE else (-(-PIXELS_AHEAD // size), 0)
    ahead = lines * down * source.dhw[1] + pixels * across * source.dhw[2]
    pays = source.array.nbytes + other.nbytes > UNCACHED_BYTES // 2
    return Prefetching(
        min(down, height.kernel) * pays, source.dhw[1], last_line + ahead, lines * size + pixels
    )


class Tiling(NamedTuple):
    """For a plan."""

    tiles: Ptr
    pieces: Ptr
    position_step: int  # in the source
    tap_step: int  # from one tap of a piece to its next
    row_step: int  # in pixels: going backward, the rows of a tile have one phase of the stride
    prefetching: Prefetching


def tiling_of(
    axes: Sequence[Axis], source: Images, other: Array, slide: Slide, backward: bool
) -> tuple[Tiling, Array]:
    """Also gives the first pixel of each tile, which are in order. `other` has the results' dims."""
    (*outer, line), pitches = axes, source.dhw
    lines, along = reads_of(outer, pitches[:-1], backward), reads_of([line], pitches[-1:], backward)
    size, row_step = len(along.origins), line.stride if backward else 1
    in_phase = -(-size // row_step)
    count = -(-in_phase // HEIGHT)
    edges = np.minimum(np.arange(count + 1) * in_phase // count * row_step, size)
    firsts = np.add.outer(edges[:-1], np.arange(row_step)).ravel()
    firsts = firsts[firsts < size]
    results = np.add.outer(firsts, np.arange(HEIGHT) * row_step)
    live = results < edges[np.searchsorted(edges, firsts, "right"), None]

    taps = np.arange(line.kernel)[:: -1 if backward else 1].reshape(-1, slide.taps)
    has_tap = along.has_tap[along.classes[results * live]] & live[..., None]
    positions = np.add.outer(np.arange(HEIGHT) * slide.spacing, np.arange(slide.taps))
    bits = np.bitwise_or.reduce(has_tap[..., taps] << positions[:, None], (1, 3))  # [tile, piece]
    patterns, pattern_of = np.unique(bits, axis=0, return_inverse=True)

    present = lines.has_tap[:, None, :, None] & (patterns != 0)[:, None]
    _, pattern, line_tap, piece = np.nonzero(present)
    tap = taps[piece, 0]
    pieces = Piece(
        lines.shifts[line_tap] + along.shifts[tap],
        line_tap * line.kernel + tap,
        patterns[pattern, piece],
    )
    counts = present.sum((2, 3)).ravel()
    kinds = np.add.outer(lines.classes * len(patterns), pattern_of)
    fields = Tile(
        np.add.outer(lines.origins, along.origins[firsts]),
        np.add.outer(np.arange(len(lines.origins)) * size, firsts),
        live.sum(1),
        (np.cumsum(counts) - counts)[kinds],
        counts[kinds],
    )
    tiles = np.stack(np.broadcast_arrays(*fields), -1).reshape(-1, len(fields))
    position_step = pitches[-1] * (1 if backward else line.stride // slide.spacing)
    tiling = Tiling(
        tiles=pointer(tiles),
        pieces=pointer(np.stack(pieces, 1)),
        position_step=position_step,
        tap_step=-1 if backward else 1,
        row_step=row_step,
        prefetching=_prefetching(axes, source, other, backward, int(lines.shifts.max())),
    )
    return tiling, Tile(*tiles.T).pixel


def prefetch_source(slide: Slide, tiling: Tiling, source: Ptr) -> None:
    """In an inline function."""

    def prefetch_line(line: Any) -> None:
        start = source + (tiling.prefetching.source - line * tiling.prefetching.line_pitch)
        for position in range(HEIGHT * slide.spacing):
            prefetch(start + position * tiling.position_step, 2)

    loop(tiling.prefetching.lines, prefetch_line)


def tile_of(tiling: Tiling, number: Any) -> Tile:
    return Tile(*_row(tiling.tiles, number, len(Tile._fields)))


def piece_of(tiling: Tiling, tile: Tile, number: Any) -> Piece:
    return Piece(*_row(tiling.pieces, tile.first_piece + number, len(Piece._fields)))


def _row(table: Ptr, number: Any, fields: int) -> list[Any]:
    return [table[number * fields + field] for field in range(fields)]


def through_piece(
    groups: Groups, slide: Slide, tiling: Tiling, piece: Piece, source: Ptr, sums: Sums, use: Use
) -> Sums:
    """In an inline function: `use(sums, row, tap, words)` for all that a piece reads. It updates the sums."""

    def read(sums: Sums, source: Ptr, users: list[tuple[int, int, int]]) -> Sums:
        updated, words = list(sums), spread(groups, source)
        for _, row, tap in users:
            use(updated, row, tap, words)
        return tuple(updated)

    source += piece.shift
    uses = sorted((row * slide.spacing + tap, row, tap) for row in range(HEIGHT) for tap in range(slide.taps))
    for position, users in itertools.groupby(uses, lambda use: use[0]):
        sums = switch(
            piece.bits & 1 << position != 0, [partial(tuple, sums), partial(read, sums, source, list(users))]
        )
        source += tiling.position_step
    return sums
