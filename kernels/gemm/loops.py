"""The kernel of a whole product: the loops around the tiles, in one variant for all types and layouts."""

from typing import NamedTuple

from ..epilogue import Epilogue, write
from ..simd import CACHE_LINE, LANES, Ptr, Team, compiled, fence, length, prefetch, share, view
from ..simd.links import follow
from .blocking import Blocks, Region
from .corrections import Correction, correct, sum_columns, sum_rows
from .finishing import Finishing, finish
from .microkernels.formats import WORD
from .microkernels.outer_product import Left, Microkernels, PanelB, multiply
from .operands import NOWHERE, OperandA, OperandB, block_of_a, next_of_b, panel_of_b, with_prefetch

# Some rows of a block of A, and a block of B: the batch, the top of A's block, the first row, the rows, the
# first and the end column, and whether this block of B is yet to be packed.
Chunk = tuple[int, int, int, int, int, int, bool]


class Output(NamedTuple):
    """Where the results go, in bytes, if they lie in plain rows."""

    memory: Ptr
    batches: Ptr
    row: int
    column: int
    direct: bool  # the tiles store them
    sums_pitch: int  # of those that wait for the epilogue
    turned: bool  # columns go to the epilogue as rows, since that is how they lie
    transposer: int  # which a lone column can do without
    prefetches: bool
    streams: bool


class Scratch(NamedTuple):
    """One thread's."""

    a: Ptr
    b: Ptr
    sums: Ptr
    turned_sums: Ptr
    row_sums: Ptr
    column_sums: Ptr


class Product(NamedTuple):
    tiles: Microkernels
    finishing: Finishing
    epilogue: Epilogue
    batches: int
    regions: list[Region]
    blocks: Blocks
    steps: int
    a: OperandA
    b: OperandB
    starts: Ptr  # rows of first values, with one for each column
    start_rows: Ptr  # for each batch, the bytes to its row
    correction: Correction
    output: Output
    scratch: list[Scratch]


@compiled
def run_product(plan: Product, team: Team) -> None:
    scratch, blocks, count = plan.scratch[team.thread], plan.blocks, length(plan.regions)
    first, last = share(team, plan.batches * count)
    for task in range(first, last):
        batch, region = task // count, plan.regions[task % count]
        top, has_one_b = region.top, region.right - region.left <= blocks.columns
        while top < region.bottom:
            bottom = min(top + blocks.rows, region.bottom)
            block = block_of_a(plan.a, scratch.a, batch, top, bottom - top)
            if plan.correction.has_b_zeros:
                a = block, plan.a.row_offsets, plan.a.tile_step
                sum_rows(plan.correction, a, bottom - top, plan.steps, scratch.row_sums)
            left = region.left
            while left < region.right:
                row, right = top, min(left + blocks.columns, region.right)
                while row < bottom:
                    rows, is_new = min(blocks.chunk, bottom - row), row == (region.top if has_one_b else top)
                    _chunk(plan, scratch, block, (batch, top, row, rows, left, right, is_new))
                    row += rows
                left = right
            top = bottom
    if plan.output.streams:
        fence()


@compiled
def _chunk(plan: Product, scratch: Scratch, block: Ptr, chunk: Chunk) -> None:
    batch, top, row, _, left, _, _ = chunk
    a, starts = (
        (block, plan.a.row_offsets + (row - top), plan.a.tile_step),
        plan.starts + plan.start_rows[batch],
    )
    if plan.correction.is_start:
        starts = view(scratch.column_sums - left, "u8")
    if plan.finishing.last:
        _finish_chunk(plan, scratch, a, starts, chunk)
    else:
        _multiply_chunk(plan, scratch, a, starts, chunk)


@compiled
def _finish_chunk(plan: Product, scratch: Scratch, a: Left, starts: Ptr, chunk: Chunk) -> None:
    """By tiles that take the whole depth, and then the epilogue's part too."""
    batch, _, row, rows, column, right, is_new = chunk
    width, depth = plan.tiles.width, (plan.tiles.one_tap, 1, plan.steps)
    pitch = width * (plan.b.kept_column if plan.b.readable == NOWHERE else plan.b.line)
    while column < right:
        columns, b = min(width, right - column), _panel(plan, scratch, chunk, 0, plan.steps, column)
        if plan.finishing.spans and not is_new:  # all the panels are ready
            columns = max((right - column) // width * width, columns)
        start, place = starts + column * WORD, (batch, row, column)
        finish(plan.finishing, rows, columns, a, b, depth, start, place, None, 0, pitch)
        column += columns


@compiled
def _multiply_chunk(plan: Product, scratch: Scratch, a: Left, starts: Ptr, chunk: Chunk) -> None:
    batch, _, row, rows, left, right, _ = chunk
    tiles, output = plan.tiles, plan.output
    origin = output.memory + (output.batches[batch] + row * output.row)
    step, is_last = 0, False
    while not is_last:
        steps, first, column = min(plan.blocks.kc, plan.steps - step), left, left
        is_last, part = step + steps == plan.steps, (a[0] + step * a[2], a[1], a[2])
        while column < right:
            columns, corner = min(tiles.width, right - column), origin + column * output.column
            b, c = _panel(plan, scratch, chunk, step, steps, column), (corner, output.row)
            if not output.direct:
                c = scratch.sums + (column - first) * WORD, output.sums_pitch
            if is_last and output.prefetches:
                _prefetch(corner, output.row, rows, columns * output.column)
            start = c if step else (starts + column * WORD, 0)
            multiply(tiles, rows, columns, part, b, (tiles.one_tap, 1, steps), c, start)
            column += columns
            if column == right or column - first == plan.blocks.span:
                if is_last and not output.direct:
                    _write(plan, scratch, chunk, first, column - first)
                first = column
        step += steps


@compiled
def _panel(plan: Product, scratch: Scratch, chunk: Chunk, step: int, steps: int, column: int) -> PanelB:
    """Part of a panel, with what to prefetch meanwhile: more of B where that is new, and else more of A."""
    batch, _, row, rows, left, right, is_new = chunk
    a, width, part, span = plan.a, plan.tiles.width, (step, steps), (left, column, right)
    panel = panel_of_b(plan.b, scratch.b, width, batch, part, span, is_new)
    if is_new and plan.correction.a_zero:
        totals, is_last = scratch.column_sums + (column - left), step + steps == plan.steps
        sum_columns(
            plan.correction, plan.tiles, panel, (step, steps, is_last), min(width, right - column), totals
        )
    if plan.b.prefetches and (is_new or (steps < plan.steps and not plan.b.packer)):
        return with_prefetch(panel, next_of_b(plan.b, width, batch, part, span))
    if a.rows_ahead and column - left < rows:  # a panel is as long as `width` rows of A
        coming = a.memory + (a.batches[batch] + (row + a.rows_ahead + column - left) * a.line)
        return with_prefetch(panel, (coming, width * WORD))
    return panel


@compiled
def _write(plan: Product, scratch: Scratch, chunk: Chunk, first: int, columns: int) -> None:
    """Take the open sums through the epilogue."""
    batch, top, row, rows, left, _, _ = chunk
    if plan.correction.is_pass:
        totals = scratch.row_sums + (row - top), scratch.column_sums + (first - left)
        correct(plan.correction, scratch.sums, plan.output.sums_pitch, rows, first, columns, totals)
    sums, stride = scratch.sums, plan.output.sums_pitch // WORD
    if plan.output.transposer:
        sums, stride = scratch.turned_sums, (rows + LANES - 1) & -LANES
        follow(
            plan.output.transposer, scratch.sums, plan.output.sums_pitch, columns, rows, sums, stride * WORD
        )
    if plan.output.turned:
        row, first, rows, columns = first, row, columns, rows
    write(plan.epilogue, sums, stride, batch, row, first, rows, columns)


@compiled
def _prefetch(corner: Ptr, pitch: int, rows: int, size: int) -> None:
    for row in range(rows):
        for line in range(0, size, CACHE_LINE):
            prefetch(corner + (row * pitch + line), 1, True)
