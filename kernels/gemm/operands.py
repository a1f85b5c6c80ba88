"""How A and B reach the tiles: in place or through a copy, and what is prefetched meanwhile.

All distances are in bytes.
"""

from typing import NamedTuple

import numpy as np

from ..simd import CACHE_LINE, LANES, Ptr, address, compiled, pointer
from ..simd.links import follow, link
from ..simd.memory import PAGE
from . import blocking
from .blocking import Access, Blocks, round_up
from .matrices import Matrices
from .microkernels.formats import WORD, Arithmetic
from .microkernels.outer_product import GEMV_ROWS, Microkernels, PanelB
from .microkernels.packing import pack, packer, row_copier
from .scaling import Scaling, scale_panel, scaling

IN_PLACE, COPIED, TRANSPOSED = range(3)
TRANSPOSED_STEPS = 16  # read side by side, which is as many as the processor prefetches
NEAR_STEPS = 1024  # bytes; steps that lie further apart crowd a few sets of the caches
FEW_STEPS, CROWDED_ROWS = 128, 16  # with no more, that costs less than a copy
FLAT_ELEMENTS = 1 << 13  # a smaller B is not worth more variants of the tiles
CACHED_BYTES = 512 << 10  # an operand up to this size stays in the second cache from call to call
NOWHERE, EVERYWHERE = -1, 1 << 62


class OperandA(NamedTuple):
    memory: Ptr
    batches: Ptr
    line: int  # between rows
    element: int  # between columns
    depth: int  # elements
    group: int  # elements in a step
    way: int
    packer: int
    copy_pitch: int  # between the copied rows, or between the transposed groups of rows
    copy_bytes: int
    row_offsets: Ptr  # within a block, as the tiles read it
    tile_step: int
    rows_ahead: int  # from the rows at work to those to prefetch, or 0


class OperandB(NamedTuple):
    memory: Ptr
    batches: Ptr
    line: int  # between columns
    step: int
    tile_step: int  # where the tiles read it in place
    readable: int = EVERYWHERE  # how far into its memory they may do so
    packer: int = 0
    pitch: int = 0  # for the packer
    depth: int = 0
    group: int = 1
    # Between columns and between steps of the packed copy; 0 if each part is used once.
    kept_column: int = 0
    kept_step: int = 0
    copy_bytes: int = 0
    prefetches: bool = False
    by_rows: bool = False
    scaling: Scaling = Scaling()


def operand_a(arithmetic: Arithmetic, a: Matrices, blocks: Blocks, dots: bool, read_once: bool) -> OperandA:
    assert a.pitches
    (line, element), depth, indices = a.pitches, len(a.columns), np.arange(blocks.rows)
    steps, as_it_is = arithmetic.words(depth), a.dtype == arithmetic.a
    way, packing, pitch, size, tile_step = IN_PLACE, 0, 0, 0, WORD
    if dots or (a.is_row_major and as_it_is and depth % arithmetic.per_word == 0):
        offsets = indices * line
    elif a.is_row_major:
        # An odd number of cache lines apart, so that the rows of a tile fall in different sets.
        way, pitch = COPIED, round_up(steps * WORD, CACHE_LINE) | CACHE_LINE
        packing, offsets, size = link(row_copier(arithmetic.a, a.dtype)), indices * pitch, blocks.rows * pitch
    elif (
        as_it_is
        and arithmetic.per_word == 1
        and (element <= NEAR_STEPS or (read_once and steps <= FEW_STEPS))
    ):
        offsets, tile_step = indices * line, element
    else:
        strip = CACHE_LINE // a.itemsize  # rows that are transposed together
        way, tile_step = TRANSPOSED, strip * WORD
        pitch = steps * tile_step | CACHE_LINE
        packing = link(packer(arithmetic.a, a.dtype, depth_contiguous=False))
        offsets, size = indices // strip * pitch + indices % strip * WORD, -(-blocks.rows // strip) * pitch
    is_one_run = not dots and line == depth * element and blocks.kc >= steps
    prefetches = is_one_run and a.tensor.array.nbytes > CACHED_BYTES
    return OperandA(
        *a.start,
        line=line,
        element=element,
        depth=depth,
        group=arithmetic.per_word,
        way=way,
        packer=packing,
        copy_pitch=pitch,
        copy_bytes=size,
        row_offsets=pointer(offsets),
        tile_step=tile_step,
        rows_ahead=prefetches * (blocks.chunk if way == IN_PLACE else blocks.rows),
    )


def access_to(arithmetic: Arithmetic, b: Matrices, rows: int) -> Access:
    """For tiles other than dots, and so many rows of A. B lies in plain rows or columns."""
    if b.constant:
        return Access.PANELS
    if not b.bare.is_row_major:
        return Access.COLUMNS
    is_flat = rows <= GEMV_ROWS and len(b.rows) % arithmetic.per_word == 0 and not b.parameters
    is_large = len(b.batches) * len(b.rows) * len(b.columns) >= FLAT_ELEMENTS
    return Access.GEMV if is_flat and is_large else Access.ROWS


def operand_b(
    arithmetic: Arithmetic, b: Matrices, chosen: Microkernels, access: Access, blocks: Blocks, rows: int
) -> OperandB:
    """For regions of so many rows."""
    assert b.pitches
    (element, line), depth, panel_step = b.pitches, len(b.rows), chosen.width * WORD
    if access is Access.DOTS:
        return OperandB(*b.start, line=line, step=0, tile_step=line)
    # Each tile prefetches one cache line of a step. With too few for all of them, it only gets in the way.
    tiles_needed = panel_step // CACHE_LINE if access is Access.PANELS else min(2, panel_step // CACHE_LINE)
    prefetches = b.tensor.array.nbytes > CACHED_BYTES and blocks.chunk > (tiles_needed - 1) * chosen.mr
    if access is Access.PANELS:
        values, shared = b.distinct()
        packed = pack(arithmetic, chosen.width, values, leading=1)
        start = pointer(packed, "u8"), pointer(shared * packed[0].nbytes)
        return OperandB(*start, packed.shape[2] * WORD, panel_step, panel_step, prefetches=prefetches)
    if access is Access.GEMV:
        step = arithmetic.per_word * element
        return OperandB(*b.start, line, step, step)
    by_rows, keeps, steps = access is Access.ROWS, blocks.chunk < rows, arithmetic.words(depth)
    as_it_is = b.is_row_major and b.dtype == arithmetic.b == "f32"
    in_place = as_it_is and _reads_in_place(element, panel_step, rows)
    packs = not in_place or len(b.columns) % LANES
    return OperandB(
        *b.start,
        line=line,
        step=arithmetic.per_word * element,
        tile_step=element,
        readable=b.tensor.layout.span * WORD if in_place else NOWHERE,
        packer=link(packer(arithmetic.b, b.dtype, not by_rows)) if packs else 0,
        pitch=element if by_rows else line,
        depth=depth,
        group=arithmetic.per_word,
        kept_column=keeps * steps * WORD,
        kept_step=keeps * panel_step,
        copy_bytes=WORD * (blocks.columns * steps if keeps else chosen.width * blocks.kc),
        prefetches=prefetches,
        by_rows=by_rows,
        scaling=scaling(arithmetic, b),
    )


def _reads_in_place(pitch: int, panel_step: int, rows: int) -> bool:
    """Whether rows of B so far apart are multiplied about as fast as packed ones."""
    # Steps of a single line, nearly whole pages apart, all fall in one set of the first cache.
    crowds = panel_step <= CACHE_LINE and pitch > NEAR_STEPS and min(pitch % PAGE, -pitch % PAGE) < CACHE_LINE
    return pitch == panel_step or rows <= (CROWDED_ROWS if crowds else blocking.FEW_ROWS)


@compiled
def block_of_a(a: OperandA, copy: Ptr, batch: int, top: int, rows: int) -> Ptr:
    source: Ptr = a.memory + (a.batches[batch] + top * a.line)
    if a.way == IN_PLACE:
        return source
    if a.way == COPIED:
        follow(a.packer, source, a.line, rows, a.depth, copy, a.copy_pitch)
        return copy
    for first in range(0, a.depth, TRANSPOSED_STEPS * a.group):
        depth = min(TRANSPOSED_STEPS * a.group, a.depth - first)
        out, strip = copy + first // a.group * a.tile_step, a.tile_step // WORD
        for row in range(0, rows, strip):
            part = source + (first * a.element + row * a.line)
            follow(a.packer, part, a.element, depth, min(strip, rows - row), out, a.tile_step)
            out += a.copy_pitch
    return copy


@compiled
def panel_of_b(
    b: OperandB,
    copy: Ptr,
    width: int,
    batch: int,
    part: tuple[int, int],
    span: tuple[int, int, int],
    is_new: bool,
) -> PanelB:
    """Some steps of a panel, as the tiles take them. They are packed when first needed.

    `part` is the first step and the steps. `span` is the block's first column, the panel's, and the
    block's end.
    """
    (step, steps), (left, column, right) = part, span
    columns, offset = min(width, right - column), b.batches[batch] + column * b.line + step * b.step
    panel, panel_step = b.memory + offset, b.tile_step
    # Tiles read whole vectors, which at the very end of a matrix may leave its tensor.
    if offset + (steps - 1) * b.step + ((columns + LANES - 1) & -LANES) * WORD > b.readable:
        panel, panel_step = copy + ((column - left) * b.kept_column + step * b.kept_step), width * WORD
        if is_new and steps:
            depth = min(steps * b.group, b.depth - step * b.group)
            follow(b.packer, b.memory + offset, b.pitch, depth, columns, panel, panel_step)
            scale_panel(b.scaling, panel, panel_step, step, steps, column, columns)
    return panel, panel_step, 0, panel_step


@compiled
def with_prefetch(panel: PanelB, coming: tuple[Ptr, int]) -> PanelB:
    return panel[0], panel[1], address(coming[0]) - address(panel[0]), coming[1]


@compiled
def next_of_b(
    b: OperandB, width: int, batch: int, part: tuple[int, int], span: tuple[int, int, int]
) -> tuple[Ptr, int]:
    """Where to prefetch while tiles work on what `panel_of_b` gave, and how far to move in each step."""
    (step, steps), (left, column, right) = part, span
    matrix = b.memory + b.batches[batch]
    if not b.by_rows:  # each panel is one run of bytes
        if b.packer:
            return matrix + ((column + width) * b.line + step * width * WORD), width * WORD
        return matrix + (column * b.line + (step + steps) * b.step), b.step
    # A step has `group` rows, which are as much shorter. So `group` panels take a row each of as many more.
    member = (column - left) // width & b.group - 1
    following = column + (b.group - member) * width
    if following >= right:
        following, step = left, step + steps
    return matrix + (following * b.line + step * b.step + member * b.pitch + CACHE_LINE - 1), b.step
