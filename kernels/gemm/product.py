"""Plan a whole product of batches of matrices, in any types and layouts, with its epilogue."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..attributes import Attributed
from ..dtypes import Array
from ..epilogue import Grid, Operand, chain, epilogue
from ..simd import CACHE_LINE, LANES, Routine, buffer, launch, pointer
from ..workspace import Tensors
from . import blocking, loops
from .blocking import Access, round_up
from .dots import SHORT_SIDE, dot_tiles
from .formats import WORD, Arithmetic
from .matrices import Matrices, matrices, row_major
from .packing import pack, packer, row_copier
from .tile import VECTOR, Tiles, tiles

Run = Callable[[], None]

DOT_ROWS = 16  # up to here, dots beat transposing B
STEPS_TO_SUM_LANES = 3
IN_PLACE_TILES = 2  # up to so many tiles share a row-major B before packing it pays


@dataclass(frozen=True)
class Result:
    """Where a product goes, and what happens on the way. The arrays broadcast to the output's dims."""

    problem: Attributed
    tensors: Tensors
    name: str
    grid: Grid
    factors: Sequence[Array] = ()
    bias: Array | None = None
    multiplier: Operand | None = None  # read in each call, and applied after the bias

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours in memory lie down a column."""
        output = matrices(self.tensors, self.name, self.grid)
        return len(output.rows) > 1 and (len(output.columns) == 1 or output.is_nearer_down_columns)


@dataclass(frozen=True)
class ZeroPoints:
    """Of an integer product: one for all of A, and one for all of B or for each of its columns."""

    a: int = 0
    b: Array | None = None


NO_ZERO_POINTS = ZeroPoints()


def in_turn(runs: Sequence[Run]) -> Run:
    def run_all() -> None:
        for run in runs:
            run()

    return runs[0] if len(runs) == 1 else run_all


def product(
    arithmetic: Arithmetic, a: Matrices, b: Matrices, result: Result, zero_points: ZeroPoints = NO_ZERO_POINTS
) -> list[Run]:
    """The calls that compute a @ b. Unless the sums are integers, the operands may have any types."""
    if not (len(a.batches) and len(a.rows) and len(b.columns)):
        return []
    if arithmetic.total == "f32" and result.is_transposed:
        grid = replace(result.grid, rows=result.grid.columns, columns=result.grid.rows)
        a, b, result = b.transposed, a.transposed, replace(result, grid=grid)
    work = len(a.batches) * len(a.rows) * -(-len(b.columns) // LANES) * (arithmetic.steps(len(b.rows)) + 4)
    threads, runs = blocking.useful_threads(result.tensors.threads, work), []

    def in_rows(source: Matrices, dtype: str) -> Matrices:
        if source.is_row_major:
            return source
        copy, run = row_major(source, dtype if source.zero_points or source.scales else source.dtype, threads)
        if source.constant:
            run()
        else:
            runs.append(run)
        return copy

    def in_rows_or_columns(source: Matrices, dtype: str) -> Matrices:
        by_columns = source.transposed.is_row_major or source.is_nearer_down_columns
        if by_columns and not source.is_row_major:
            return in_rows(source.transposed, dtype).transposed
        return in_rows(source, dtype)

    if _prefers_dots(arithmetic, a, b):
        a, b, access = in_rows(a, arithmetic.a), in_rows(b.transposed, arithmetic.b).transposed, Access.DOTS
    else:
        a, b = (
            (in_rows if a.constant else in_rows_or_columns)(a, arithmetic.a),
            in_rows_or_columns(b, arithmetic.b),
        )
        access = Access.PANELS if b.constant else Access.ROWS if b.is_row_major else Access.COLUMNS
    return [
        *runs,
        launch(loops.run_product, _plan(arithmetic, a, b, access, result, zero_points, threads), threads),
    ]


def _prefers_dots(arithmetic: Arithmetic, a: Matrices, b: Matrices) -> bool:
    rows, columns, steps = len(a.rows), len(b.columns), arithmetic.steps(len(b.rows))
    dot = -(-steps // LANES) + STEPS_TO_SUM_LANES
    if 4 * columns * dot < 3 * steps * -(-columns // LANES) and a.is_row_major:  # most lanes would be idle
        return True
    if steps < 2 * LANES or b.zero_points or b.scales:
        return False
    if b.constant:  # packing would widen it, and reading it is all the work there is
        return rows <= SHORT_SIDE and b.itemsize * arithmetic.group < WORD
    return rows <= DOT_ROWS and b.transposed.is_row_major and not b.is_row_major


def _plan(
    arithmetic: Arithmetic,
    a: Matrices,
    b: Matrices,
    access: Access,
    result: Result,
    zero_points: ZeroPoints,
    threads: int,
) -> loops.Product:
    batches, rows, depth, columns = len(a.batches), len(a.rows), len(b.rows), len(b.columns)
    dots = access is Access.DOTS
    chosen = dot_tiles(arithmetic, (a.dtype, b.dtype), rows, columns) if dots else tiles(arithmetic, columns)
    group, steps = (1, depth) if dots else (arithmetic.group, arithmetic.steps(depth))
    regions = blocking.regions(batches, rows, columns, chosen.width, threads)
    tall = max(region.bottom - region.top for region in regions)
    blocks = blocking.blocks(
        chosen, tall, max(region.right - region.left for region in regions), steps, access
    )

    left, a_way, row_offsets, a_pitch, a_bytes = _left(arithmetic, a, blocks.rows, dots)
    right, packed_from = _right(arithmetic, b, chosen, access, tall)
    keeps_b, keeps_sums = blocks.chunk < blocks.rows, blocks.steps < steps
    b_words = blocks.columns * steps if keeps_b else chosen.width * blocks.steps
    sizes = (
        a_bytes,
        b_words * WORD if packed_from < columns else 0,
        blocks.chunk * (blocks.columns if keeps_sums else chosen.width) * WORD,
    )
    counts = blocks.rows, blocks.columns
    scratch = [
        loops.Scratch(
            *(pointer(buffer(n + VECTOR, "u8")) for n in sizes), *(pointer(buffer(n, "s32")) for n in counts)
        )
        for _ in range(threads)
    ]
    starts, start_rows, bias = _starts(arithmetic, b, result, zero_points.a + arithmetic.shift)
    ending = epilogue(
        result.problem,
        result.tensors,
        result.grid,
        accumulator=arithmetic.total,
        factors=result.factors,
        bias=bias,
        then=chain.binary("mul", result.multiplier, None) if result.multiplier else (),
        output=result.name,
    )
    return loops.Product(
        tiles=chosen,
        epilogue=ending,
        batches=batches,
        regions=regions,
        blocks=blocks,
        depth=depth,
        steps=steps,
        group=group,
        a=left,
        a_way=a_way,
        row_offsets=pointer(row_offsets),
        a_pitch=a_pitch,
        b=right,
        packed_from=packed_from,
        kept_column=keeps_b * steps * WORD,
        kept_step=keeps_b * chosen.width * WORD,
        ahead=blocks.steps * chosen.width * WORD if access is Access.PANELS else 0,
        starts=pointer(starts, "u8"),
        start_rows=pointer(start_rows),
        open_column=keeps_sums * blocks.chunk * WORD,
        correction=_correction(arithmetic, b, zero_points, chosen, dots),
        scratch=scratch,
    )


def _unused_packer() -> Routine:
    """A plan's fields have the same types whether they are used or not."""
    return row_copier("f32", "f32")


def _operand(
    source: Matrices, line: int, step: int, tile_step: int, packing: Routine, pitch: int
) -> loops.Operand:
    batches = pointer(source.batches * source.itemsize)
    return loops.Operand(pointer(source.memory, "u8"), batches, line, step, packing, pitch, tile_step)


def _left(
    arithmetic: Arithmetic, a: Matrices, rows: int, dots: bool
) -> tuple[loops.Operand, int, Array, int, int]:
    """A, its way to the tiles, the offsets of a block's rows there, and the pitch and bytes of its copy."""
    assert a.pitches
    (line, element), depth, indices = a.pitches, len(a.columns), np.arange(rows)
    if dots or (a.is_row_major and a.dtype == arithmetic.a and depth % arithmetic.group == 0):
        return _operand(a, line, WORD, WORD, _unused_packer(), 0), loops.IN_PLACE, indices * line, 0, 0
    # An odd number of cache lines apart, so that the rows of a tile fall in different sets.
    if a.is_row_major:
        pitch = round_up(arithmetic.steps(depth) * WORD, CACHE_LINE) | CACHE_LINE
        operand = _operand(a, line, WORD, WORD, row_copier(arithmetic.a, a.dtype), line)
        return operand, loops.COPIED, indices * pitch, pitch, rows * pitch
    pitch = round_up(arithmetic.steps(depth) * VECTOR, CACHE_LINE) | CACHE_LINE
    packing = packer(arithmetic.a, a.dtype, depth_contiguous=False)
    operand = _operand(a, line, arithmetic.group * element, VECTOR, packing, element)
    places = indices // LANES * pitch + indices % LANES * WORD
    return operand, loops.TRANSPOSED, places, pitch, -(-rows // LANES) * pitch


def _right(
    arithmetic: Arithmetic, b: Matrices, chosen: Tiles, access: Access, rows: int
) -> tuple[loops.Operand, int]:
    """B, and the first of its columns that the kernel must pack."""
    assert b.pitches
    (element, line), columns, width = b.pitches, len(b.columns), chosen.width
    if access is Access.DOTS:
        return _operand(b, line, 0, line, _unused_packer(), 0), columns
    if access is Access.PANELS:
        values, shared = b.distinct()
        packed = pack(arithmetic, width, values, leading=1)
        ready = replace(b, memory=packed, dtype="s32", batches=shared * packed[0].size)
        return _operand(
            ready, packed.shape[2] * WORD, width * WORD, width * WORD, _unused_packer(), 0
        ), columns
    by_rows = access is Access.ROWS
    in_place = by_rows and b.dtype == arithmetic.b == "f32" and rows <= IN_PLACE_TILES * chosen.height
    packed_from = 0 if not in_place else columns // width * width if columns % LANES else columns
    packing = packer(arithmetic.b, b.dtype, depth_contiguous=not by_rows)
    return _operand(
        b, line, arithmetic.group * element, element, packing, element if by_rows else line
    ), packed_from


def _starts(
    arithmetic: Arithmetic, b: Matrices, result: Result, a_zero: int
) -> tuple[Array, Array, Array | None]:
    """The rows that sums start from, the offset of each batch's, and the bias if they do not hold it."""
    columns, bias, rows = len(b.columns), result.bias, np.zeros_like(b.batches)
    if b.constant and a_zero:
        values, shared = b.distinct()
        return (values.sum(1, np.int32) * np.int64(-a_zero)).astype(np.int32), shared * columns * WORD, bias
    row = np.zeros(columns, np.float32)
    if bias is not None and arithmetic.total == "f32" and not result.factors:
        along_row = math.prod(bias.shape[dim] for dim in result.grid.columns)
        if along_row == bias.size and along_row in (1, columns):
            row[:], bias = bias.ravel(), None
    return row, rows, bias


def _correction(
    arithmetic: Arithmetic, b: Matrices, zero_points: ZeroPoints, chosen: Tiles, dots: bool
) -> loops.Correction:
    depth, a_zero = len(b.rows), zero_points.a + arithmetic.shift
    b_zeros = np.zeros(len(b.columns) + LANES, np.int32)
    if has_b_zeros := zero_points.b is not None:
        b_zeros[:-LANES] = zero_points.b
        chosen = dot_tiles(arithmetic, (arithmetic.a, "s8"), LANES, 1) if dots else tiles(arithmetic, 1)
    padding = 0 if dots else -depth % arithmetic.group  # which a tile shifts as well
    size = VECTOR + depth * (dots and arithmetic.total == "s32")
    return loops.Correction(
        a_zero=0 if b.constant else a_zero,
        has_b_zeros=has_b_zeros,
        b_zeros=pointer(b_zeros),
        row_base=depth * a_zero + padding * arithmetic.shift,
        a_ones=pointer(np.full(size, 1 - arithmetic.shift, np.int8), "u8"),
        b_ones=pointer(np.ones(size, np.uint8)),
        row_tiles=chosen,
    )
