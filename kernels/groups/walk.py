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

from ..epilogue import Epilogue, Grid
from ..harness.workspace import Tensors
from ..simd import LANES, Ptr, Routine, Team, barrier, buffer, pointer, routine
from ..spec.collapse import collapse
from ..spec.dtypes import NUMPY, Array
from ..spec.layouts import Layout
from ..spec.tensors import Axes, Role, group_size

# The columns of both tables, and their number. INDEX counts groups for a block, and the elements of a group
# for a piece. AHEAD leads to what is fetched early: a piece's in the first pass, and a block's in another.
LINE, WITHIN, COUNT, INDEX, AHEAD, ENTRY = range(6)
SLOTS = 12  # arrays of one value for each group of a block, in a thread's scratch

# In elements.
SECOND_CACHE = 1 << 17
STREAK = 1024  # adjacent ones that make the processor's own prefetching work
LONGEST_PIECE = 4096  # a longer sum is a sum of sums, which rounds less
WIDEST_BLOCK = 2048
PER_THREAD = 8192  # fewer are not worth waking one

# In bytes.
FIRST_CACHE = 20 << 10  # a block of this size stays there from one pass to the next
LOOKAHEAD = 8192
STREAM_FROM = 24 << 20  # of all the tensors; more than the caches hold


@dataclass(frozen=True)
class Style:
    """What a kernel is compiled for."""

    rows: bool
    lanes: int  # elements in a step: a vector's, half as many in so short a line, or four bytes to a lane
    narrow: bool  # one step takes a whole line of the block
    ragged: bool  # a line does not end with a whole step
    padded: bool  # a row ends with the padding of a blocked layout
    direct: bool  # the kernel stores its results itself, and not through the epilogue
    far: bool  # the tensors come from memory, so their lines are fetched early
    streams: bool  # stores go past the caches


class Walk(NamedTuple):
    blocks: Ptr
    block_count: int
    pieces: Ptr
    piece_count: int
    line: int  # elements
    groups: int  # those beyond are the padding of a blocked layout
    inner_groups: int  # for each outer index of the epilogue's grid
    group_size: int
    together: bool  # the threads share the pieces of every block, and not the blocks
    barrier: Routine
    scratch: Ptr
    scratch_size: int  # for each thread
    slot_size: int
    # The tiles follow the slots, one for each piece.
    pitch: int  # between their lines
    piece_room: int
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
    # The second stride is 0 along the axes that are kept, so that they never merge with summed ones.
    merged = collapse((a.size, (a.stride, a.stride * (a.dim in axes))) for a in reversed(layout.axes))
    runs = [_Run(summed > 0, size, stride) for size, (stride, summed) in merged[::-1]] or [_Run(False, 1, 1)]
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
    entries = table.reshape(-1, ENTRY)
    entries[:-1, AHEAD] = np.diff(entries[:, LINE] * line.size + entries[:, WITHIN])
    return entries


def rounded_up(count: int, unit: int = LANES) -> int:
    return count + -count % unit


def _is_balanced(parts: int, threads: int) -> bool:
    return parts >= 0.9 * rounded_up(parts, threads)


def grid_of(layout: Layout, axes: Axes) -> Grid:
    """How the epilogue must see the output, for groups along one dim, which alone may have blocks."""
    line, (dim,) = _runs(layout, axes)[-1], axes
    others = [axis for axis in layout.axes if axis.dim != dim]
    reach = max((axis.stride for axis in layout.axes if axis.dim == dim and axis.size > 1), default=0)
    inside = any(axis.stride < reach and axis.size > 1 for axis in others)
    outer = tuple(axis.dim for axis in others if inside and axis.stride > reach)
    inner = tuple(axis.dim for axis in others if axis.dim not in outer)
    if line.summed:
        return Grid(outer, inner, axes, aligned=not inside or line.size % LANES == 0)
    return Grid(outer, axes, inner, aligned=True)


def _block_width(line: _Run, groups: int, fits: int, tiled: bool, threads: int) -> int:
    """The groups in a block, of which the first cache holds `fits`."""
    if line.summed:
        return min(max(fits, -(-STREAK // line.size)), LANES, -(-groups // threads))
    return rounded_up(min(max(fits, 4 * LANES if tiled else WIDEST_BLOCK), WIDEST_BLOCK, line.size))


def _step_lanes(line: _Run, packed: bool) -> int:
    if packed and line.summed and line.size > 2 * LANES:
        return 4 * LANES
    return LANES // 2 if line.size == LANES // 2 else LANES


def _aim_fetches(blocks: Array, pieces: Array, summed: list[_Run], itemsize: int) -> None:
    """Each entry's AHEAD leads to the next. Where that is too far, or no better, just look down the line."""
    width = blocks[0, COUNT]
    block, run = width * math.prod(run.size for run in summed), width * summed[-1].size
    # The processor's own prefetching is late for each of many short pieces that lie apart.
    if run * itemsize <= FIRST_CACHE < block * itemsize:
        pieces[-1, AHEAD] = blocks[0, AHEAD] - pieces[:, AHEAD].sum()
    else:
        pieces[:, AHEAD] = LOOKAHEAD // itemsize
    if block > SECOND_CACHE:
        blocks[:, AHEAD] = LOOKAHEAD // itemsize


def route(
    layout: Layout,
    axes: Axes,
    tensors: Tensors,
    *,
    passes: int,
    tiled: bool = False,
    packed: bool = False,
    epilogue: Epilogue | None = None,
) -> Route:
    """For a layout without gaps. One that is padded along `axes` must be so along one, which is innermost.

    `tiled` gives each thread room for a block in f32. `packed` offers to take long rows four bytes to a lane.
    """
    runs = _runs(layout, axes)
    line, summed, kept = runs[-1], [r for r in runs if r.summed], [r for r in runs if not r.summed]
    size, unpadded_size = math.prod(run.size for run in summed), group_size(layout.dims, axes)
    threads = max(1, min(tensors.threads, layout.span // PER_THREAD))
    owners = [spec for spec in tensors.specs.values() if not spec.over]
    read = sum(spec.nbytes for spec in owners if spec.role is Role.INPUT) / layout.span
    moved = sum(spec.nbytes for spec in owners if spec.role is not Role.PARAMETER)

    fits = FIRST_CACHE // (size * max(round(read), 4 * tiled, 1)) if passes > 1 else WIDEST_BLOCK
    width, lanes = _block_width(line, layout.span // size, fits, tiled, threads), _step_lanes(line, packed)
    blocks = _table(kept, line, width)
    together = not _is_balanced(len(blocks), threads) and width * size >= PER_THREAD * threads
    longest = LONGEST_PIECE if line.summed else min(LONGEST_PIECE, SECOND_CACHE // width)
    parts = -(-summed[-1].size // longest)
    parts += -parts % threads * together
    pieces = _table(summed, line, rounded_up(-(-summed[-1].size // parts), lanes if line.summed else 1))
    _aim_fetches(blocks, pieces, summed, NUMPY[max(owners, key=lambda spec: spec.nbytes).dtype].itemsize)

    slot_size = (LANES * LANES if line.summed else width) + LANES
    ragged, length = line.size % lanes > 0, int(pieces[0, COUNT])
    pitch = rounded_up(length + ragged) if line.summed else width  # room for a last step, even an empty one
    piece_room = pitch * (width if line.summed else length)
    scratch = buffer((threads, SLOTS * slot_size + tiled * len(pieces) * piece_room + STREAK))
    walk = Walk(
        blocks=pointer(blocks),
        block_count=len(blocks),
        pieces=pointer(pieces),
        piece_count=len(pieces),
        line=line.size,
        groups=math.prod(layout.dims) // unpadded_size,
        inner_groups=kept[-1].size,
        group_size=unpadded_size,
        together=together,
        barrier=routine(barrier, Team(0, 1, pointer(np.zeros(0, np.int64)))),
        scratch=pointer(scratch),
        scratch_size=scratch.shape[1],
        slot_size=slot_size,
        pitch=pitch,
        piece_room=piece_room,
        epilogue=epilogue or 0,
    )
    # A block that waits in the caches for its next pass leaves less room for the rest.
    far, in_place = moved * (1.5 if passes > 1 else 1) >= STREAM_FROM, len(owners) < len(tensors)
    style = Style(
        rows=line.summed,
        lanes=lanes,
        narrow=line.size <= lanes,
        ragged=ragged,
        padded=size > unpadded_size,
        direct=not epilogue,
        far=far,
        streams=far and line.size % LANES == 0 and not (epilogue or in_place),
    )
    return Route(walk, style, threads)
