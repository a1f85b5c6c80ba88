"""Plan the order in which a kernel visits a tensor's groups.

Memory is seen as lines: the runs of adjacent elements that are all in one group, or else all in different
ones. Groups go through their passes a block at a time, and the elements of a group are cut into pieces. A
block and a piece then name a rectangle of lines. In `rows` style, each of its lines belongs to one group;
otherwise each column does.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..dtypes import Array
from ..epilogue import Epilogue, Grid
from ..layouts import Layout
from ..simd import LANES, Ptr, Routine, Team, barrier, buffer, pointer, routine
from ..tensors import Role
from ..workspace import Tensors
from .data import Axes

# The columns of both tables. INDEX counts groups for a block, and the elements of a group for a piece.
LINE, WITHIN, COUNT, INDEX = range(4)
ENTRY = 4
SLOTS = 12  # arrays of one value for each group of a block, in a thread's scratch

# In elements.
SECOND_CACHE = 1 << 17
STREAK = 1024  # adjacent ones that make the processor's own prefetching work
LONGEST_PIECE = 4096  # a longer sum is a sum of sums, which rounds less
WIDEST_BLOCK = 2048
PER_THREAD = 8192  # fewer are not worth waking one

# In bytes.
FIRST_CACHE = 20 << 10  # a block of this size stays there from one pass to the next
STREAM_FROM = 24 << 20  # of all the tensors; more than the caches hold


@dataclass(frozen=True)
class Style:
    """What a kernel is compiled for."""

    rows: bool
    narrow: bool  # the columns fit one vector
    ragged: bool  # a line does not end with a whole vector
    direct: bool  # the kernel stores its results itself, and not through the epilogue
    far: bool  # the tensors come from memory, and a block fits the caches
    streams: bool  # stores go past the caches


class Walk(NamedTuple):
    blocks: Ptr
    block_count: int
    pieces: Ptr
    piece_count: int
    line: int  # elements
    groups: int  # those beyond are the padding of a blocked layout
    group_size: float
    together: bool  # the threads share the pieces of every block, and not the blocks
    barrier: Routine
    scratch: Ptr
    scratch_size: int  # for each thread
    slot_size: int
    pitch: int  # between the lines of the tile, which follows the slots
    epilogue: Epilogue | int


class Route(NamedTuple):
    walk: Walk
    style: Style
    threads: int


class _Run(NamedTuple):
    """Adjacent axes of storage that are all summed over, or all not."""

    summed: bool
    size: int
    stride: int


def _runs(layout: Layout, axes: Axes) -> list[_Run]:
    """Outermost first, and at least one of each kind. The last is a line."""
    runs: list[_Run] = []
    for axis in (axis for axis in layout.axes if axis.size > 1):
        summed = axis.dim in axes
        outer = runs.pop().size if runs and runs[-1].summed == summed else 1
        runs.append(_Run(summed, outer * axis.size, axis.stride))
    runs = runs or [_Run(False, 1, 1)]
    return runs if len(runs) > 1 else [_Run(not runs[0].summed, 1, runs[0].size), *runs]


def _table(runs: list[_Run], line: _Run, most: int) -> Array:
    """Cut the innermost of some runs into parts of at most `most`."""
    *outer, inner = runs
    lines = np.zeros(1, np.int64)
    for run in outer:
        lines = np.add.outer(lines, np.arange(run.size) * (run.stride // line.size)).ravel()
    starts = np.arange(0, inner.size, most)
    table = np.zeros((len(lines), len(starts), ENTRY), np.int64)
    table[..., LINE] = lines[:, None]
    table[..., WITHIN if inner is line else LINE] += starts
    table[..., COUNT] = np.minimum(inner.size - starts, most)
    table[..., INDEX] = np.add.outer(np.arange(len(lines)) * inner.size, starts)
    return table.reshape(-1, ENTRY)


def rounded_up(count: int, unit: int = LANES) -> int:
    return count + -count % unit


def _is_balanced(parts: int, threads: int) -> bool:
    return parts >= 0.9 * rounded_up(parts, threads)


def grid_of(layout: Layout, axes: Axes) -> Grid:
    """How the epilogue must see the output, for groups along one dim of a layout without blocks."""
    order = tuple(axis.dim for axis in layout.axes)
    place = order.index(*axes)
    if _runs(layout, axes)[-1].summed:
        return Grid((), order[:place] + order[place + 1 :], axes, aligned=True)
    if layout.dims[axes[0]] == 1:
        return Grid((), axes, order[:place] + order[place + 1 :], aligned=True)
    return Grid(order[:place], axes, order[place + 1 :], aligned=True)


def route(
    layout: Layout,
    axes: Axes,
    tensors: Tensors,
    *,
    passes: int,
    tiled: bool = False,
    epilogue: Epilogue | None = None,
) -> Route:
    """For a layout without gaps, and without padding along `axes`.

    `tiled` gives each thread room for a block in f32.
    """
    runs = _runs(layout, axes)
    line, summed, kept = runs[-1], [r for r in runs if r.summed], [r for r in runs if not r.summed]
    size = math.prod(run.size for run in summed)
    threads = max(1, min(tensors.threads, layout.span // PER_THREAD))
    read = sum(spec.nbytes for spec in tensors.specs.values() if spec.role is Role.INPUT) / layout.span
    fits = FIRST_CACHE // (size * max(round(read), 4 * tiled, 1)) if passes > 1 else WIDEST_BLOCK
    if line.summed:
        width = min(max(fits, -(-STREAK // line.size)), LANES, -(-layout.span // size // threads))
    else:
        width = rounded_up(min(max(fits, 4 * LANES if tiled else WIDEST_BLOCK), WIDEST_BLOCK, line.size))
    blocks = _table(kept, line, width)
    together = not _is_balanced(len(blocks), threads) and width * size >= PER_THREAD * threads
    longest = LONGEST_PIECE if line.summed else min(LONGEST_PIECE, SECOND_CACHE // width)
    parts = -(-summed[-1].size // longest)
    parts += -parts % threads * together
    pieces = _table(summed, line, rounded_up(-(-summed[-1].size // parts), LANES if line.summed else 1))
    slot_size = (LANES * LANES if line.summed else width) + LANES
    pitch = rounded_up(size) if line.summed else width
    scratch = buffer((threads, SLOTS * slot_size + tiled * width * (pitch if line.summed else size) + STREAK))
    walk = Walk(
        blocks=pointer(blocks),
        block_count=len(blocks),
        pieces=pointer(pieces),
        piece_count=len(pieces),
        line=line.size,
        groups=math.prod(layout.dims) // size,
        group_size=float(size),
        together=together,
        barrier=routine(barrier, Team(0, 1, pointer(np.zeros(0, np.int64)))),
        scratch=pointer(scratch),
        scratch_size=scratch.shape[1],
        slot_size=slot_size,
        pitch=pitch,
        epilogue=epilogue or 0,
    )
    ragged = line.size % LANES > 0
    owners = [spec for spec in tensors.specs.values() if not spec.over]
    large = sum(spec.nbytes for spec in owners if spec.role is not Role.PARAMETER) >= STREAM_FROM
    far = large and passes > 1 and width * size <= SECOND_CACHE
    streams = large and not (ragged or epilogue) and len(owners) == len(tensors)
    narrow = not line.summed and width == LANES
    return Route(walk, Style(line.summed, narrow, ragged, not epilogue, far, streams), threads)
