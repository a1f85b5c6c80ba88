"""Work out the run-time data of a product's loops."""

from dataclasses import replace

import numpy as np

from ..simd import CACHE_LINE, LANES, buffer, pointer
from ..simd.links import link
from ..spec.attributes.postops import Sum
from ..spec.dtypes import Array
from . import blocking, loops
from .blocking import Access, Blocks, round_up
from .corrections import ZeroPoints, correction
from .finishing import Finishing, finishing_tiles
from .matrices import Matrices
from .microkernels.dot_product import dot_tiles
from .microkernels.formats import WORD, Arithmetic
from .microkernels.outer_product import VECTOR, Microkernels, gemv_microkernels, gemv_width, tiles
from .microkernels.packing import packer
from .operands import operand_a, operand_b
from .results import Result

SHALLOW_STEPS = 32  # up to here, storing costs so much of the time that tiles had best go along the rows
# Of an output: more than a thread's second cache holds, and more than the third does.
FAR_BYTES, STREAMED_BYTES = 1 << 20, 24 << 20


def make_plan(
    arithmetic: Arithmetic,
    a: Matrices,
    b: Matrices,
    access: Access,
    result: Result,
    zero_points: ZeroPoints,
    threads: int,
) -> loops.Product:
    batches, rows, depth, columns = len(a.batches), len(a.rows), len(b.rows), len(b.columns)
    chosen, dots = _tiles(arithmetic, a, b, access), access is Access.DOTS
    steps = depth if dots else arithmetic.words(depth)
    regions = blocking.regions(batches, rows, columns, arithmetic.words(depth), chosen.width, threads)
    tall, wide = max(r.bottom - r.top for r in regions), max(r.right - r.left for r in regions)
    blocks = blocking.blocks(chosen, tall, wide, steps, access)
    in_parts = blocks.kc < steps

    corrected = correction(arithmetic, b, zero_points, chosen, dots, in_parts)
    starts, start_rows, result = _starts(arithmetic, b, result, zero_points.a + arithmetic.shift)
    output = _output(arithmetic, result, chosen.width, blocks, corrected.is_pass, threads)
    epilogue = (result.transposed if output.turned else result).epilogue(
        arithmetic.accumulator, output.streams
    )
    finishing, spans = Finishing(epilogue.head), steps <= SHALLOW_STEPS and wide >= 2 * chosen.width
    can_finish = not (access in (Access.DOTS, Access.GEMV) or in_parts or output.turned or corrected.is_pass)
    if can_finish and (spans or output.streams or not output.direct):
        finishing = finishing_tiles(arithmetic, columns, chosen.width, steps, epilogue, spans=spans)

    left = operand_a(arithmetic, a, blocks, dots, read_once=columns <= chosen.width)
    right = operand_b(arithmetic, b, chosen, access, blocks, tall)
    return loops.Product(
        tiles=chosen,
        finishing=finishing,
        epilogue=epilogue,
        batches=batches,
        regions=regions,
        blocks=blocks,
        steps=steps,
        a=left,
        b=right,
        starts=pointer(starts, "u8"),
        start_rows=pointer(start_rows),
        correction=corrected,
        output=output,
        scratch=[_scratch(blocks, left.copy_bytes, right.copy_bytes, output) for _ in range(threads)],
    )


def _output(
    arithmetic: Arithmetic, result: Result, width: int, blocks: Blocks, corrects: bool, threads: int
) -> loops.Output:
    """If it `corrects`, the sums take a pass before the epilogue."""
    matrices = result.output
    is_column = len(matrices.columns) == 1 and not corrects
    turned = is_column or result.runs_down_columns
    size = matrices.tensor.array.nbytes if matrices.is_row_major and not turned else 0
    direct = result.is_only_stored and matrices.dtype == arithmetic.accumulator and not corrects
    row, column = matrices.pitches or (0, 0)
    # Storing past the caches pays only for whole lines that were not read just before.
    in_lines = row % CACHE_LINE == 0 and width * column % CACHE_LINE == 0
    streams = (
        size > STREAMED_BYTES and in_lines and not any(isinstance(op, Sum) for op in result.problem.post_ops)
    )
    return loops.Output(
        *matrices.start,
        row,
        column,
        direct=direct,
        # An odd number of cache lines, so that the rows fall in different sets.
        sums_pitch=WORD if is_column else round_up(blocks.span * WORD, CACHE_LINE) | CACHE_LINE,
        turned=turned,
        transposer=link(packer("f32", "f32", depth_contiguous=True)) if turned and not is_column else 0,
        prefetches=size > FAR_BYTES * threads and not (direct or streams),
        streams=streams,
    )


def _tiles(arithmetic: Arithmetic, a: Matrices, b: Matrices, access: Access) -> Microkernels:
    rows, columns = len(a.rows), len(b.columns)
    if access is Access.DOTS:
        return dot_tiles(arithmetic, (a.dtype, b.dtype), rows, columns)
    if access is Access.GEMV:
        return gemv_microkernels(arithmetic, columns, gemv_width(rows), b.dtype)
    return tiles(arithmetic, columns)


def _scratch(blocks: Blocks, a_bytes: int, b_bytes: int, output: loops.Output) -> loops.Scratch:
    sums_bytes = round_up(blocks.chunk, LANES) * output.sums_pitch
    sizes = a_bytes, b_bytes, sums_bytes, sums_bytes * bool(output.transposer)
    a, b, sums, turned_sums = (pointer(buffer(size + VECTOR, "u8")) for size in sizes)
    row_sums, column_sums = (pointer(buffer(count, "s32")) for count in (blocks.rows, blocks.columns))
    return loops.Scratch(a, b, sums, turned_sums, row_sums, column_sums)


def _starts(arithmetic: Arithmetic, b: Matrices, result: Result, a_zero: int) -> tuple[Array, Array, Result]:
    """The rows that sums start from, the bytes to each batch's, and what is then left to do."""
    row = np.zeros(len(b.columns), np.float32)
    if b.constant and a_zero:
        values, shared = b.distinct()
        return (values.sum(1, np.int32) * np.int64(-a_zero)).astype(np.int32), shared * row.nbytes, result
    if arithmetic.accumulator == "f32" and result.bias is not None and result.bias_is_a_row:
        row[:], result = result.bias.ravel(), replace(result, bias=None)
    return row, np.zeros_like(b.batches), result
