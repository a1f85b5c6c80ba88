"""The kernel of the gradient by weights: the source's windows, transposed, times the result's gradient.

Steps run along the pixels of a chunk. The sums have a row for each tap and input channel, and come in panels
of output channels.
"""

from typing import NamedTuple

from opsweep.kernels import gemm
from opsweep.kernels.gemm import WORD
from opsweep.kernels.simd import LANES, Ptr, Team, address, barrier, compiled, length, store, view, zeros

from ..common.partials import Partials, collect
from ..common.schedule import CHUNK, CLASS, END_OF_RUNS, FIRST_ROW, FIRST_RUN, RUN
from .gathering import Gathering, first_pixel, gather

VECTOR = LANES * WORD
# What is prefetched during a chunk: bytes of the gradient, and then of the source.
GRADIENT_ADDRESS, GRADIENT_BYTES, SOURCE_ADDRESS, BYTES, COMING = range(5)

# A thread's work on a chunk: the thread, its part, the chunk, and whether that is the part's first and last.
Turn = tuple[int, int, int, bool, bool]


class Block(NamedTuple):
    """Rows of the sums, whose strips of the source are gathered together."""

    first_strip: int
    strips: int
    first_row: int
    rows: int
    is_read: Ptr  # by each class of pixel


class Band(NamedTuple):
    """Panels of one group, which are gathered together. Its offsets are those of their first column."""

    source: int  # the offset of the group's channels, as the next
    gradient: int
    first_column: int
    columns: int
    bias: int
    sums: int


class Plan(NamedTuple):
    tiles: gemm.Microkernels
    last_tiles: gemm.Microkernels  # for the last chunk
    source: Gathering
    gradient: Gathering
    chunks: Ptr
    chunk_count: int
    run_steps: Ptr  # the steps before each run
    line: int  # the pixels in one, if a source in place has gaps between lines; else 0
    line_offsets: Ptr
    blocks: list[Block]
    bands: list[Band]
    rows: int
    row_offsets: Ptr
    strip_bytes: int  # of a gathered block
    column_bytes: int  # from a panel of the gradient to the next, for each of its columns
    coming: Ptr
    fetching_rows: int  # those of the tiles that prefetch in one call
    fetching_pace: int  # the bytes that they fetch for a step
    ones: Ptr
    sums: Ptr  # those of the first part
    weights: Partials
    bias: Partials
    itemsize: int  # of the weights, if the last tiles store them; else 0


@compiled
def correlate(plan: Plan, team: Team) -> None:
    """The parts of the team share out the chunks, and the threads of a part the blocks of all bands."""
    parts, blocks = plan.bias.part_count, length(plan.blocks)
    part, peer, peers = team.thread % parts, team.thread // parts, team.threads // parts
    units = length(plan.bands) * blocks
    first_unit, end_of_units = peer * units // peers, (peer + 1) * units // peers
    start, stop = part * plan.chunk_count // parts, (part + 1) * plan.chunk_count // parts
    for number in range(start, stop):
        turn = (team.thread, part, number, number == start, number + 1 == stop)
        fetched = 0
        gradients = plan.ones
        for unit in range(first_unit, end_of_units):
            band, block = plan.bands[unit // blocks], plan.blocks[unit % blocks]
            if unit == first_unit or block.first_row == 0:
                gradients = _gradients(plan, band, team.thread, number)
            if block.first_row == 0 and plan.bias.size:
                _add_bias(plan, band, gradients, turn)
            fetched = _add_block(plan, band, block, gradients, turn, fetched)
    if plan.bias.size or not plan.itemsize:
        barrier(team)
        collect(plan.bias, team)
        if not plan.itemsize:
            collect(plan.weights, team)


@compiled
def _gradients(plan: Plan, band: Band, thread: int, number: int) -> Ptr:
    gradient, width, chunk = plan.gradient, plan.tiles.width, plan.chunks + CHUNK * number
    if gradient.in_place:
        return first_pixel(gradient, number, chunk[FIRST_RUN]) + (band.gradient + band.first_column * WORD)
    panels = gradient.room + thread * gradient.room_size
    for column in range(0, band.columns, LANES):
        out = panels + (column // width * width * plan.column_bytes + column % width * WORD)
        strip = (band.first_column + column) // LANES
        gather(gradient, number, band.gradient, strip, (chunk[FIRST_RUN], chunk[END_OF_RUNS]), out)
    return panels


@compiled
def _windows(plan: Plan, band: Band, block: Block, thread: int, number: int, runs: tuple[int, int]) -> Ptr:
    if plan.source.in_place:
        return first_pixel(plan.source, number, runs[0]) + band.source
    strips = plan.source.room + thread * plan.source.room_size
    for strip in range(block.strips):
        gather(
            plan.source,
            number,
            band.source,
            block.first_strip + strip,
            runs,
            strips + strip * plan.strip_bytes,
        )
    return strips


@compiled
def _add_bias(plan: Plan, band: Band, gradients: Ptr, turn: Turn) -> None:
    """A row of ones times the gradient."""
    _, part, number, is_first, _ = turn
    tiles, chunk = plan.tiles, plan.chunks + CHUNK * number
    for column in range(0, band.columns, tiles.width):
        sums = plan.bias.parts + (part * plan.bias.pitch + band.bias + column)
        gemm.multiply(
            tiles,
            1,
            min(band.columns - column, tiles.width),
            (plan.ones, tiles.one_tap, 0),
            (gradients + column * plan.column_bytes, plan.gradient.step, 0),
            (tiles.one_tap, 1, plan.run_steps[chunk[END_OF_RUNS]] - plan.run_steps[chunk[FIRST_RUN]]),
            (sums, 0),
            (view(tiles.zeros, "f32") if is_first else sums, 0),
        )


@compiled
def _reading_runs(plan: Plan, block: Block, chunk: Ptr) -> tuple[int, int]:
    """Less those at either end for which the whole block is padding."""
    first, end = chunk[FIRST_RUN], chunk[END_OF_RUNS]
    while first + 1 < end and not block.is_read[plan.source.runs[RUN * first + CLASS]]:
        first += 1
    while first < end and not block.is_read[plan.source.runs[RUN * (end - 1) + CLASS]]:
        end -= 1
    return first, end


@compiled
def _add_block(plan: Plan, band: Band, block: Block, gradients: Ptr, turn: Turn, fetched: int) -> int:
    """Also counts on the bytes that have been prefetched for the next chunk."""
    thread, part, number, is_first, is_last = turn
    chunk, coming, width = plan.chunks + CHUNK * number, plan.coming + COMING * number, plan.tiles.width
    first, end = _reading_runs(plan, block, chunk)
    windows = _windows(plan, band, block, thread, number, (first, end))
    steps = plan.run_steps[end] - plan.run_steps[first]
    gradients += (plan.run_steps[first] - plan.run_steps[chunk[FIRST_RUN]]) * plan.gradient.step
    depth = plan.tiles.one_tap, 1, steps
    if plan.line:
        lines = plan.line_offsets + 2 * (plan.source.runs[RUN * first + FIRST_ROW] // plan.line)
        depth = lines, steps // plan.line, plan.line
    for column in range(0, band.columns, width):
        panel, columns = gradients + column * plan.column_bytes, min(band.columns - column, width)
        row, end_of_rows = block.first_row, block.first_row + block.rows
        while row < end_of_rows:
            rows, ahead = end_of_rows - row, 0
            if fetched < coming[BYTES]:
                region = coming[GRADIENT_ADDRESS if fetched < coming[GRADIENT_BYTES] else SOURCE_ADDRESS]
                rows = rows if rows < 2 * plan.fetching_rows else plan.fetching_rows
                ahead, fetched = region + fetched - address(panel), fetched + steps * plan.fetching_pace
            corner = band.sums + column * plan.rows + row * width
            sums = plan.sums + (part * plan.weights.pitch + corner)
            target, itemsize = view(sums, "u8"), WORD
            if is_last and plan.itemsize:
                target, itemsize = plan.weights.result + corner * plan.itemsize, plan.itemsize
                _clear_padding(target, rows, columns * itemsize, width * itemsize)
            gemm.multiply(
                plan.last_tiles if is_last else plan.tiles,
                rows,
                columns,
                (windows, plan.row_offsets + row, plan.source.step),
                (panel, plan.gradient.step, ahead, plan.fetching_pace),
                depth,
                (target, width * itemsize),
                (view(plan.tiles.zeros, "f32") if is_first else sums, 0 if is_first else width * WORD),
            )
            row += rows
    return fetched


@compiled
def _clear_padding(corner: Ptr, rows: int, start: int, pitch: int) -> None:
    for at in range(start, pitch, VECTOR):
        for row in range(rows):
            store(corner + (row * pitch + at), zeros("u8", VECTOR), pitch - at)
