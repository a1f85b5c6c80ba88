"""The kernel of a direct convolution and its gradient by data: tiles read windows where they lie."""

from typing import NamedTuple

from opsweep.kernels import gemm
from opsweep.kernels.epilogue import Epilogue, write
from opsweep.kernels.gemm import WORD
from opsweep.kernels.gemm.finishing import Finishing, finish
from opsweep.kernels.simd import CACHE_LINE, Ptr, Team, compiled, fence, prefetch, view

from ..common.schedule import (
    CHUNK,
    CLASS,
    END_OF_RUNS,
    FIRST_ROW,
    FIRST_RUN,
    NEXT,
    ORIGIN,
    PIXEL,
    PIXELS,
    ROWS,
    RUN,
)

WEIGHTS, COLUMN, COLUMNS, SOURCE, AHEAD, FETCHES_NEXT, PANEL = range(7)  # a panel's fields, and their number


class Output(NamedTuple):
    """Tiles finish their sums if they can, else store them to plain rows, else leave them to a pass."""

    finishing: Finishing
    ahead: int  # the elements by which finishing tiles prefetch it, or 0
    stores: bool
    epilogue: Epilogue
    rows: int  # for each outer index of its grid
    fetches: bool  # the plain rows, for the epilogue
    array: Ptr
    pitch: int
    itemsize: int


class Plan(NamedTuple):
    tiles: gemm.Microkernels
    source: Ptr
    source_step: int
    weights: Ptr
    weights_step: int
    origins: Ptr
    places: Ptr
    runs: Ptr
    chunks: Ptr
    chunk_count: int
    tap_pairs: Ptr
    tap_lists: Ptr
    starts: Ptr  # what sums start from: the bias, or each class's compensation
    starts_pitch: int
    panels: Ptr
    bands: Ptr
    shares: Ptr
    output: Output
    sums: Ptr
    sums_pitch: int
    sums_size: int


@compiled
def convolve(plan: Plan, team: Team) -> None:
    """A unit of work is a chunk of pixels by a band of panels."""
    sums = plan.sums + team.thread * plan.sums_size
    for unit in range(plan.shares[team.thread], plan.shares[team.thread + 1]):
        band, chunk = unit // plan.chunk_count, plan.chunks + CHUNK * (unit % plan.chunk_count)
        for number in range(plan.bands[band], plan.bands[band + 1]):
            panel = plan.panels + PANEL * number
            ahead = panel[AHEAD] + panel[FETCHES_NEXT] * chunk[NEXT]
            _multiply(plan, chunk, panel, ahead, sums)
            if not (plan.output.finishing.last or plan.output.stores):
                _write(plan.output, sums, plan.sums_pitch, chunk, panel)
    fence()


@compiled
def _multiply(plan: Plan, chunk: Ptr, panel: Ptr, ahead: int, sums: Ptr) -> None:
    output, columns = plan.output, panel[COLUMNS]
    corner = output.array + (chunk[PIXEL] * output.pitch + panel[COLUMN] * output.itemsize)
    target, pitch = (corner, output.pitch) if output.stores else (view(sums, "u8"), plan.sums_pitch * WORD)
    place = chunk[PIXEL] // output.rows, chunk[PIXEL] % output.rows, panel[COLUMN]
    for index in range(chunk[FIRST_RUN], chunk[END_OF_RUNS]):
        run = plan.runs + RUN * index
        first, rows, taps = run[FIRST_ROW], run[ROWS], plan.tap_lists + 3 * run[CLASS]
        a = plan.source + (chunk[ORIGIN] + panel[SOURCE]), plan.origins + first, plan.source_step
        b = plan.weights + panel[WEIGHTS], plan.weights_step, ahead
        depth = plan.tap_pairs + 2 * taps[0], taps[1], taps[2]
        start, places = plan.starts + (run[CLASS] * plan.starts_pitch + panel[COLUMN]), plan.places + first
        if output.finishing.last:
            finish(output.finishing, rows, columns, a, b, depth, start, place, places, output.ahead)
        else:
            for row in range(rows * output.fetches):
                for line in range(0, columns * output.itemsize, CACHE_LINE):
                    prefetch(corner + (places[row] * output.pitch + line), 2)
            gemm.multiply(plan.tiles, rows, columns, a, b, depth, (target, places, pitch), (start, 0))


@compiled
def _write(output: Output, sums: Ptr, pitch: int, chunk: Ptr, panel: Ptr) -> None:
    outer = chunk[PIXEL] // output.rows
    row = chunk[PIXEL] % output.rows
    rows = min(chunk[PIXELS], output.rows)
    for done in range(0, chunk[PIXELS], rows):
        write(output.epilogue, sums + done * pitch, pitch, outer, row, panel[COLUMN], rows, panel[COLUMNS])
        outer += 1
