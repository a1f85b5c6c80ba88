"""The kernel of a whole product: the loops around the microkernel, compiled once for all types and layouts.

`k0` is the first K iteration of a part of K, and `kc` is how many it has.
"""

from typing import NamedTuple

from ..epilogue import Epilogue, write
from ..simd import CACHE_LINE, LANES, Ptr, Team, compiled, fence, length, prefetch, share, view
from ..simd.links import follow
from .blocking import Blocks, Region
from .corrections import Correction, correct, sum_columns, sum_rows
from .finishing import Finishing, finish
from .microkernels.formats import WORD
from .microkernels.outer_product import Microkernels, PanelB, RowsA, multiply
from .operands import NOWHERE, OperandA, OperandB, block_of_a, next_of_b, panel_of_b, with_prefetch

# Some rows of a block of A, to multiply by a block of B: the batch, the first row of A's block, the chunk's
# first row, its rows, the first and the end column, and whether the block of B is yet to be packed.
Chunk = tuple[int, int, int, int, int, int, bool]


class GemmOutput(NamedTuple):
    """How results reach the output. Strides are in bytes, and 0 if the output has no even ones."""

    memory: Ptr
    batches: Ptr
    row_stride: int
    column_stride: int
    direct: bool  # the microkernel stores to the output, and there is no epilogue
    buffer_pitch: int  # of the accumulators that are buffered for the epilogue
    transposed: bool  # the output is column-major, so the epilogue takes columns as rows
    transposer: int  # the routine that transposes the buffer, or 0; a single column needs none
    prefetches: bool
    non_temporal: bool


class GemmScratch(NamedTuple):
    """One thread's buffers."""

    a: Ptr
    b: Ptr
    accumulators: Ptr
    transposed: Ptr
    row_sums: Ptr
    column_sums: Ptr


class GemmPlan(NamedTuple):
    tiles: Microkernels
    finishing: Finishing
    epilogue: Epilogue
    batches: int
    regions: list[Region]
    blocks: Blocks
    words: int  # K iterations in all
    a: OperandA
    b: OperandB
    starts: Ptr  # rows of initial values for the accumulators
    start_rows: Ptr  # for each batch, the byte offset of its row in `starts`
    correction: Correction
    output: GemmOutput
    scratch: list[GemmScratch]


@compiled
def run_product(plan: GemmPlan, team: Team) -> None:
    scratch, blocks, count = plan.scratch[team.thread], plan.blocks, length(plan.regions)
    first, last = share(team, plan.batches * count)
    for task in range(first, last):
        batch, region = task // count, plan.regions[task % count]
        top, has_one_b = region.top, region.right - region.left <= blocks.nc
        while top < region.bottom:
            bottom = min(top + blocks.mc, region.bottom)
            block = block_of_a(plan.a, scratch.a, batch, top, bottom - top)
            if plan.correction.has_b_zeros:
                a = block, plan.a.row_offsets, plan.a.k_stride
                sum_rows(plan.correction, a, bottom - top, plan.words, scratch.row_sums)
            left = region.left
            while left < region.right:
                row, right = top, min(left + blocks.nc, region.right)
                while row < bottom:
                    rows, is_new = min(blocks.chunk, bottom - row), row == (region.top if has_one_b else top)
                    _chunk(plan, scratch, block, (batch, top, row, rows, left, right, is_new))
                    row += rows
                left = right
            top = bottom
    if plan.output.non_temporal:
        fence()


@compiled
def _chunk(plan: GemmPlan, scratch: GemmScratch, block: Ptr, chunk: Chunk) -> None:
    batch, top, row, _, left, _, _ = chunk
    a = block, plan.a.row_offsets + (row - top), plan.a.k_stride
    starts = plan.starts + plan.start_rows[batch]
    if plan.correction.is_start:
        starts = view(scratch.column_sums - left, "u8")
    if plan.finishing.last:
        _finish_chunk(plan, scratch, a, starts, chunk)
    else:
        _multiply_chunk(plan, scratch, a, starts, chunk)


@compiled
def _finish_chunk(plan: GemmPlan, scratch: GemmScratch, a: RowsA, starts: Ptr, chunk: Chunk) -> None:
    """With microkernels that take all of K at once, and have the epilogue fused in."""
    batch, _, row, rows, column, right, is_new = chunk
    nr, k = plan.tiles.width, (plan.tiles.one_tap, 1, plan.words)
    pitch = nr * (plan.b.kept_column_stride if plan.b.readable == NOWHERE else plan.b.column_stride)
    while column < right:
        columns, b = min(nr, right - column), _panel(plan, scratch, chunk, 0, plan.words, column)
        if plan.finishing.spans and not is_new:  # all the panels are packed already
            columns = max((right - column) // nr * nr, columns)
        start, place = starts + column * WORD, (batch, row, column)
        finish(plan.finishing, rows, columns, a, b, k, start, place, None, 0, pitch)
        column += columns


@compiled
def _multiply_chunk(plan: GemmPlan, scratch: GemmScratch, a: RowsA, starts: Ptr, chunk: Chunk) -> None:
    batch, _, row, rows, left, right, _ = chunk
    tiles, output = plan.tiles, plan.output
    origin = output.memory + (output.batches[batch] + row * output.row_stride)
    k0, is_last = 0, False
    while not is_last:
        kc, first, column = min(plan.blocks.kc, plan.words - k0), left, left
        is_last, part = k0 + kc == plan.words, (a[0] + k0 * a[2], a[1], a[2])
        while column < right:
            columns, corner = min(tiles.width, right - column), origin + column * output.column_stride
            b, c = _panel(plan, scratch, chunk, k0, kc, column), (corner, output.row_stride)
            if not output.direct:
                c = scratch.accumulators + (column - first) * WORD, output.buffer_pitch
            if is_last and output.prefetches:
                _prefetch_output(corner, output.row_stride, rows, columns * output.column_stride)
            start = c if k0 else (starts + column * WORD, 0)
            multiply(tiles, rows, columns, part, b, (tiles.one_tap, 1, kc), c, start)
            column += columns
            if column == right or column - first == plan.blocks.buffered:
                if is_last and not output.direct:
                    _write(plan, scratch, chunk, first, column - first)
                first = column
        k0 += kc


@compiled
def _panel(plan: GemmPlan, scratch: GemmScratch, chunk: Chunk, k0: int, kc: int, column: int) -> PanelB:
    """A KC x NR part of B, with what to prefetch meanwhile: more of B if that is not cached, else of A."""
    batch, _, row, rows, left, right, is_new = chunk
    a, nr, part, columns = plan.a, plan.tiles.width, (k0, kc), (left, column, right)
    panel = panel_of_b(plan.b, scratch.b, nr, batch, part, columns, is_new)
    if is_new and plan.correction.a_zero:
        sums, is_last = scratch.column_sums + (column - left), k0 + kc == plan.words
        sum_columns(plan.correction, plan.tiles, panel, (k0, kc, is_last), min(nr, right - column), sums)
    if plan.b.prefetches and (is_new or (kc < plan.words and not plan.b.packer)):
        return with_prefetch(panel, next_of_b(plan.b, nr, batch, part, columns))
    if a.rows_ahead and column - left < rows:  # the prefetches during one panel cover NR rows of A
        upcoming = a.memory + (a.batches[batch] + (row + a.rows_ahead + column - left) * a.row_stride)
        return with_prefetch(panel, (upcoming, nr * WORD))
    return panel


@compiled
def _write(plan: GemmPlan, scratch: GemmScratch, chunk: Chunk, first: int, columns: int) -> None:
    """Take the buffered accumulators, which start at column `first`, through the epilogue."""
    batch, top, row, rows, left, _, _ = chunk
    c, pitch = scratch.accumulators, plan.output.buffer_pitch
    if plan.correction.is_pass:
        sums = scratch.row_sums + (row - top), scratch.column_sums + (first - left)
        correct(plan.correction, c, pitch, rows, first, columns, sums)
    stride = pitch // WORD
    if plan.output.transposer:
        c, stride = scratch.transposed, (rows + LANES - 1) & -LANES
        follow(plan.output.transposer, scratch.accumulators, pitch, columns, rows, c, stride * WORD)
    if plan.output.transposed:
        row, first, rows, columns = first, row, columns, rows
    write(plan.epilogue, c, stride, batch, row, first, rows, columns)


@compiled
def _prefetch_output(corner: Ptr, pitch: int, rows: int, size: int) -> None:
    for row in range(rows):
        for line in range(0, size, CACHE_LINE):
            prefetch(corner + (row * pitch + line), 1, True)
