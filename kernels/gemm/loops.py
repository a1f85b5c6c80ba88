"""The kernel of a whole product: the loops around the tiles, in one variant for all types and layouts."""

from typing import NamedTuple

from ..epilogue import Epilogue, write
from ..simd import (
    CACHE_LINE,
    LANES,
    Ptr,
    Routine,
    Team,
    call,
    compiled,
    length,
    load_raw,
    prefetch,
    share,
    store,
    view,
)
from .blocking import Blocks, Region
from .formats import WORD
from .tile import Left, Right, Tiles, multiply

IN_PLACE, COPIED, TRANSPOSED = range(3)  # how A reaches the tiles
TRANSPOSED_STEPS = 16  # read side by side, which is as many as the processor prefetches


class Operand(NamedTuple):
    """Where a batch of matrices lies. All distances are in bytes."""

    memory: Ptr
    batches: Ptr
    line: int  # between rows of A, or columns of B
    step: int  # between steps
    packer: Routine
    pitch: int  # for the packer
    tile_step: int  # `a_step` or `b_step` where the tiles read it


class Correction(NamedTuple):
    """What zero points take off integer sums, as far as that cannot be known ahead.

    sums[i, j] -= a_zero * column sums[j] + b_zeros[j] * (row sums[i] - row_base)
    """

    a_zero: int
    has_b_zeros: bool
    b_zeros: Ptr
    row_base: int
    a_ones: Ptr  # a row that counts as ones once shifted
    b_ones: Ptr
    row_tiles: Tiles  # for one column


class Output(NamedTuple):
    """Where the results go, in bytes, if they lie in plain rows."""

    memory: Ptr
    batches: Ptr
    row: int
    column: int
    direct: bool  # the tiles store them, as the epilogue would do no more
    as_row: bool  # the one column goes to the epilogue as a row, which fills its vectors
    prefetches: bool


class Scratch(NamedTuple):
    """One thread's."""

    a: Ptr
    b: Ptr
    sums: Ptr
    row_sums: Ptr
    column_sums: Ptr


class Product(NamedTuple):
    tiles: Tiles
    epilogue: Epilogue
    batches: int
    regions: list[Region]
    blocks: Blocks
    depth: int  # elements
    steps: int
    group: int  # elements in a step
    a: Operand
    a_way: int
    row_offsets: Ptr  # within a block of A, as the tiles read it
    a_pitch: int  # bytes between the copied rows of A, or between its transposed groups of rows
    b: Operand
    packed_from: int  # the first column of B that cannot be read in place
    kept_column: int  # bytes between columns and between steps of the packed B; 0 if each block is used once
    kept_step: int
    ahead: int  # bytes from one part of a B that is read in place to the next
    starts: Ptr  # rows of first values, with one for each column
    start_rows: Ptr  # for each batch, the bytes to its row
    open_column: int  # bytes between columns of open sums in different panels; 0 if one is open at a time
    correction: Correction
    output: Output
    scratch: list[Scratch]


@compiled
def run_product(plan: Product, team: Team) -> None:
    scratch, blocks, count = plan.scratch[team.thread], plan.blocks, length(plan.regions)
    first, last = share(team, plan.batches * count)
    for task in range(first, last):
        batch, region = task // count, plan.regions[task % count]
        top = region.top
        while top < region.bottom:
            bottom = min(top + blocks.rows, region.bottom)
            a = _block_of_a(plan, scratch, batch, top, bottom - top)
            left = region.left
            while left < region.right:
                right = min(left + blocks.columns, region.right)
                row = top
                while row < bottom:
                    rows = min(blocks.chunk, bottom - row)
                    _chunk(plan, scratch, a, batch, top, row, rows, left, right)
                    row += rows
                left = right
            top = bottom


@compiled
def _block_of_a(plan: Product, scratch: Scratch, batch: int, top: int, rows: int) -> Ptr:
    a = plan.a
    source, block = a.memory + (a.batches[batch] + top * a.line), scratch.a
    if plan.a_way == IN_PLACE:
        block = source
    elif plan.a_way == COPIED:
        call(a.packer, source, a.pitch, rows, plan.depth, block, plan.a_pitch)
    else:
        for step in range(0, plan.steps, TRANSPOSED_STEPS):
            depth = min(TRANSPOSED_STEPS * plan.group, plan.depth - step * plan.group)
            for row in range(0, rows, LANES):
                part = source + (step * a.step + row * a.line)
                out = block + (row // LANES * plan.a_pitch + step * a.tile_step)
                call(a.packer, part, a.pitch, depth, min(LANES, rows - row), out, a.tile_step)
    if plan.correction.has_b_zeros:
        tiles, ones = plan.correction.row_tiles, (plan.correction.b_ones, 0, 0)
        whole, totals = (tiles.one_tap, 1, plan.steps), (scratch.row_sums, WORD)
        multiply(
            tiles, rows, 1, (block, plan.row_offsets, a.tile_step), ones, whole, totals, (tiles.zeros, 0)
        )
    return block


@compiled
def _chunk(
    plan: Product,
    scratch: Scratch,
    block: Ptr,
    batch: int,
    top: int,
    row: int,
    rows: int,
    left: int,
    right: int,
) -> None:
    """Some rows of a block of A, which starts at `top`, times a block of B."""
    tiles, correction, output = plan.tiles, plan.correction, plan.output
    step, is_last = 0, False
    while not is_last:
        steps = min(plan.blocks.steps, plan.steps - step)
        is_last = step + steps == plan.steps
        a = block + step * plan.a.tile_step, plan.row_offsets + (row - top), plan.a.tile_step
        column = left
        while column < right:
            columns = min(tiles.width, right - column)
            b = _panel_of_b(plan, scratch, batch, step, steps, column, columns, left, row == top)
            c = (
                scratch.sums + (column - left) * plan.open_column,
                WORD if output.as_row else tiles.width * WORD,
            )
            corner = output.memory + (output.batches[batch] + row * output.row + column * output.column)
            if output.direct:
                c = corner, output.row
            start = c if step else (plan.starts + (plan.start_rows[batch] + column * WORD), 0)
            if is_last and output.prefetches:
                _prefetch(corner, output.row, rows, columns * output.column)
            multiply(tiles, rows, columns, a, b, (tiles.one_tap, 1, steps), c, start)
            if is_last and not output.direct:
                sums = view(c[0], "s32")
                if correction.a_zero or correction.has_b_zeros:
                    sides = scratch.row_sums + (row - top), scratch.column_sums + (column - left)
                    _correct(correction, sums, tiles.width, rows, columns, sides, correction.b_zeros + column)
                if output.as_row:
                    write(plan.epilogue, sums, 0, batch, 0, row, 1, rows)
                else:
                    write(plan.epilogue, sums, tiles.width, batch, row, column, rows, columns)
            column += columns
        step += steps


@compiled
def _panel_of_b(
    plan: Product,
    scratch: Scratch,
    batch: int,
    step: int,
    steps: int,
    column: int,
    columns: int,
    left: int,
    is_new: bool,
) -> Right:
    """Some steps of a panel, as the tiles take them. They are packed, and summed, when first needed."""
    b, tiles = plan.b, plan.tiles
    source = b.memory + (b.batches[batch] + column * b.line + step * b.step)
    panel = source, b.tile_step, plan.ahead if is_new or steps < plan.steps else 0
    if column >= plan.packed_from:
        panel = (
            scratch.b + ((column - left) * plan.kept_column + step * plan.kept_step),
            tiles.width * WORD,
            0,
        )
        if is_new:
            depth = min(steps * plan.group, plan.depth - step * plan.group)
            call(b.packer, source, b.pitch, depth, columns, panel[0], panel[1])
    if is_new and plan.correction.a_zero:
        ones: Left = plan.correction.a_ones, tiles.one_tap, 0
        totals = view(scratch.column_sums + (column - left), "u8"), 0
        start = totals if step else (tiles.zeros, 0)
        multiply(tiles, 1, columns, ones, panel, (tiles.one_tap, 1, steps), totals, start)
    return panel


@compiled
def _prefetch(corner: Ptr, pitch: int, rows: int, size: int) -> None:
    for line in range(0, size, CACHE_LINE):
        for row in range(rows):
            prefetch(corner + (row * pitch + line), 1, True)


@compiled
def _correct(
    correction: Correction,
    sums: Ptr,
    stride: int,
    rows: int,
    columns: int,
    sides: tuple[Ptr, Ptr],
    b_zeros: Ptr,
) -> None:
    for column in range(0, columns, LANES):
        common, zeros = load_raw(sides[1] + column) * correction.a_zero, load_raw(b_zeros + column)
        for row in range(rows):
            place = sums + (row * stride + column)
            store(place, load_raw(place) - common - zeros * (sides[0][row] - correction.row_base))
