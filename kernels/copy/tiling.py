"""Cut a nest into register tiles, and list them in the order that suits the caches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from ..simd import LANES
from ..spec.dtypes import Array
from .interleave import ROWS, Shuffle
from .nest import DST, SRC, Limit, Loop, Nest

MIN_TILES_PER_THREAD = 64  # fewer take less time than handing them over
TILES_PER_OPERAND_LOAD = 32  # enough to hide the load, and few enough to leave the order of memory alone
BLOCK_TILES = 16  # along each side of the blocks of a large transpose
LOOKAHEAD_TILES = 4
SHORT_RUN = 32
FEW = 4  # vectors: enough for the colours of an image


@dataclass(frozen=True)
class Tiling:
    shuffle: Shuffle
    loaded: Array  # [vector, lane, column]: a tile's elements as they are loaded, from its origin
    stored: Array  # and as they are stored
    in_use: Array  # [vector, lane] of `stored`: the loops may not fill a tile
    # [pattern, vector, lane]: the lanes that take part. They differ where a tile passes the end of a dim.
    read: Array
    has_data: Array
    written: Array
    step: Array  # from one tile of a run to the next
    # A run is a row of tiles with one pattern, and with the same scales, zero points and sums.
    origins: Array  # [run, column]
    counts: Array
    patterns: Array
    lookaheads: Array  # how far on in src the tile to prefetch lies
    first_runs: Array  # of each thread, and then the number of runs


def tiling(nest: Nest, threads: int, cached: bool, widest: int) -> Tiling:
    """Uses up the nest. `cached` tensors are small enough to stay in cache. A register has `widest` lanes."""
    shuffle, lanes, across = _take_shuffle(nest, widest)
    repeats = _take(nest, _by_stride(nest.loops, DST), ROWS // shuffle.ways)
    order = _order(nest, threads, cached)
    loaded, stored = _elements(nest, shuffle, repeats, across, lanes)

    data, padding = np.array(nest.limits).T
    offsets, positions = np.hsplit(nest.points(order, nest.starts), [nest.tensors])
    inside = (positions < padding).all(1)
    # All tiles that end short of a limit look alike to it.
    reach = loaded[..., nest.tensors :].max((0, 1))
    offsets, edges = offsets[inside], np.maximum(positions[inside], data - 1 - reach)
    step = np.zeros(nest.tensors, np.int64)
    step[: DST + 1] = order[-1].strides[: DST + 1] if order else 0

    tiles = len(offsets)
    threads = max(1, min(threads, tiles // MIN_TILES_PER_THREAD))
    first_tiles = np.arange(threads + 1) * tiles // threads
    breaks = np.append(True, (np.diff(offsets, axis=0) != step).any(1) | np.diff(edges, axis=0).any(1))
    breaks[first_tiles[:-1]] = True
    firsts = np.flatnonzero(breaks)

    distinct, patterns = np.unique(edges[firsts], axis=0, return_inverse=True)
    read, has_data, written = (
        (distinct[:, None, None] + side[..., nest.tensors :] < bound).all(-1)
        for side, bound in ((loaded, data), (stored, data), (stored, padding))
    )
    # Short runs look ahead by whole runs, so that the distance is right for each of their tiles.
    turns = order[-1].size if order else 1
    lead = LOOKAHEAD_TILES + (-LOOKAHEAD_TILES % turns if turns <= SHORT_RUN else 0)
    lookaheads = offsets[np.minimum(firsts + lead, tiles - 1), SRC] - offsets[firsts, SRC]
    return Tiling(
        shuffle=replace(shuffle, loads=_needed(read, shuffle.ways), stores=_needed(written, shuffle.ways)),
        loaded=loaded,
        stored=stored,
        in_use=stored[..., -1] == 0,
        read=read,
        has_data=has_data,
        written=written,
        step=step,
        origins=offsets[firsts],
        counts=np.diff(firsts, append=tiles),
        patterns=patterns,
        lookaheads=lookaheads * (not cached),
        first_runs=np.searchsorted(firsts, first_tiles),
    )


def _needed(live: Array, ways: int) -> int:
    """How many of each `ways` vectors have live lanes, rounded up so that few variants serve."""
    beyond_few = live[:, np.arange(live.shape[1]) % ways >= FEW]
    return FEW if ways >= 2 * FEW and not beyond_few.any() else ROWS


def _by_stride(loops: Sequence[Loop], column: int) -> list[Loop]:
    return sorted(loops, key=lambda loop: loop.strides[column])


def _size(loops: Sequence[Loop]) -> int:
    return math.prod(loop.size for loop in loops)


def _contiguous(nest: Nest, columns: list[int], unit: Sequence[Loop] = ()) -> list[Loop]:
    """The loops, innermost first, that together walk through adjacent units in each of some tensors."""
    chain = list(unit)
    for loop in _by_stride(nest.loops, columns[0]):
        adjacent = (loop.strides[columns] == _size(chain)).all()
        if adjacent and not (chain and DST in columns and not nest.may_follow(chain[-1], loop)):
            chain.append(loop)
    return chain[len(unit) :]


def _until(loops: Sequence[Loop], stops: Sequence[Loop]) -> list[Loop]:
    return list(takewhile(lambda loop: loop not in stops, loops))


def _take(nest: Nest, loops: Sequence[Loop], most: int) -> list[Loop]:
    """Remove as many turns of some loops, innermost first, as fit in `most`."""
    taken: list[Loop] = []
    for loop in loops:
        if (room := most // _size(taken)) > 1:
            taken.append(nest.take(loop, room))
    return taken


def _take_shuffle(nest: Nest, widest: int) -> tuple[Shuffle, list[Loop], list[Loop]]:
    """The shuffle, the loops along the lanes of its unwoven side, and those across that side's vectors."""
    shared = _contiguous(nest, [SRC, DST])
    unit = _size(shared)
    along_src, along_dst = (_contiguous(nest, [column], shared) for column in (SRC, DST))
    if widest % unit or unit == widest or not (along_src or along_dst):
        width = min(widest, max(LANES, 1 << (unit - 1).bit_length()))
        return Shuffle(width), _take(nest, shared, width), []
    weaves = []
    for parts, woven, apart in ((False, along_dst, along_src), (True, along_src, along_dst)):
        # A few rows, such as three colours, that lie woven together in one tensor and apart in the other.
        across = _until(woven, apart[:1])
        pairs = zip(woven[len(across) :], apart, strict=False)
        lanes = [loop for loop, _ in takewhile(lambda pair: pair[0] is pair[1], pairs)]
        weaves += [
            (Shuffle(width, _size(across), unit, parts), lanes, across)
            for width in (widest, widest // 2, widest // 4)
            if width >= LANES
            and 1 < _size(across) <= min(width // unit // 2, ROWS)
            and width // unit // 2 < _size(lanes)
        ]
    _take(nest, shared, unit)
    if weaves:
        shuffle, lanes, across = min(weaves, key=lambda choice: choice[0].ways)
        return (
            shuffle,
            [*shared, *_take(nest, lanes, shuffle.lanes // unit)],
            _take(nest, across, shuffle.ways),
        )
    side = min(widest // unit, ROWS)
    across = _take(nest, _until(along_dst, along_src[:1]), side)
    return (
        Shuffle(side * unit, side, unit),
        [*shared, *_take(nest, _contiguous(nest, [SRC], shared), side)],
        across,
    )


def _order(nest: Nest, threads: int, cached: bool) -> list[Loop]:
    """The loops around the tile, outermost first: dst's order, but for a few that move to the inside."""
    loops = _by_stride(nest.loops, DST)
    if not loops:
        return []
    along_dst, along_src = loops[0], _by_stride(loops, SRC)[0]
    # Long strides crowd into few cache sets. But threads must not share the lines of dst.
    shorter = along_src.strides[: DST + 1].max() < along_dst.strides[: DST + 1].max()
    follows_src = cached and shorter and (threads == 1 or along_src is not loops[-1])
    loops.sort(key=lambda loop: not (follows_src and loop is along_src))
    same_operands = [loop for loop in loops if not loop.strides[DST + 1 : nest.tensors].any()]
    if len(same_operands) < len(loops):
        inner = _take(nest, same_operands, TILES_PER_OPERAND_LOAD)
    elif not cached and along_src is not along_dst and along_dst.size > BLOCK_TILES:
        inner = [nest.take(along_dst, BLOCK_TILES), nest.take(along_src, BLOCK_TILES)]
    elif loops[0].size <= FEW and len(loops) > 1:  # such short runs would cost more than their tiles
        inner = [nest.take(loops[1], BLOCK_TILES), nest.take(loops[0], FEW)]
    else:
        return loops[::-1]
    return [*inner, *_by_stride(nest.loops, DST)][::-1]


def _elements(
    nest: Nest, shuffle: Shuffle, repeats: list[Loop], across: list[Loop], lanes: list[Loop]
) -> tuple[Array, Array]:
    """A tile as it is loaded, and as it is stored. Unused lanes lie past the limit of a last column."""
    unused = nest.points([Loop(2, nest.add_limit(Limit(1, 1)))])[1]

    def filled(loops: list[Loop], count: int) -> Array:
        return np.vstack([nest.points(loops[::-1]), *[unused] * (count - _size(loops))])

    units = filled(lanes, shuffle.lanes).reshape(-1, shuffle.unit, len(unused))
    rows = filled(repeats, ROWS // shuffle.ways)[:, None] + filled(across, shuffle.ways)
    tile = rows[:, :, None, None] + units
    apart, woven = (side.reshape(-1, shuffle.lanes, len(unused)) for side in (tile, tile.swapaxes(1, 2)))
    return (woven, apart) if shuffle.parts else (apart, woven)
