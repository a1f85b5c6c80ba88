"""Work out the run-time data of a product's loops."""

from dataclasses import replace

import numpy as np

from ..dtypes import Array
from ..simd import CACHE_LINE, LANES, Ptr, Routine, buffer, pointer
from . import blocking, loops
from .blocking import Access, Blocks, round_up
from .dots import dot_tiles
from .formats import WORD, Arithmetic
from .matrices import Matrices
from .packing import pack, packer, row_copier
from .results import Result, ZeroPoints
from .tile import VECTOR, Tiles, tiles

# Up to this depth and from this size, a pass of the epilogue is worth a variant of the tiles that converts.
CONVERTING_STEPS, CONVERTING_RESULTS = 256, 1 << 14
UNCACHED_OUTPUT_BYTES = 1 << 20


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
    dots, output = access is Access.DOTS, result.output
    chosen = dot_tiles(arithmetic, (a.dtype, b.dtype), rows, columns) if dots else tiles(arithmetic, columns)
    group, steps = (1, depth) if dots else (arithmetic.group, arithmetic.steps(depth))
    regions = blocking.regions(batches, rows, columns, arithmetic.steps(depth), chosen.width, threads)
    tall, wide = max(r.bottom - r.top for r in regions), max(r.right - r.left for r in regions)
    blocks = blocking.blocks(chosen, tall, wide, steps, access)
    keeps_b, keeps_sums = blocks.chunk < blocks.rows, blocks.steps < steps

    correction = _correction(arithmetic, b, zero_points, chosen, dots)
    starts, start_rows, result = _starts(arithmetic, b, result, zero_points.a + arithmetic.shift)
    corrects = bool(correction.a_zero) or correction.has_b_zeros
    direct, as_row = result.is_only_stored and not corrects, columns == 1 and not corrects
    if direct and output.dtype != arithmetic.total:
        pays = steps <= CONVERTING_STEPS and batches * rows * columns >= CONVERTING_RESULTS
        direct = pays and not (dots or keeps_sums)
        chosen = tiles(arithmetic, columns, stored=output.dtype) if direct else chosen
    prefetches = (
        not direct and output.is_row_major and output.tensor.array.nbytes > UNCACHED_OUTPUT_BYTES * threads
    )

    left, a_way, row_offsets, a_pitch, a_bytes = _left(arithmetic, a, blocks.rows, dots)
    right, packed_from = _right(arithmetic, b, chosen, access, tall)
    b_words = (packed_from < columns) * (blocks.columns * steps if keeps_b else chosen.width * blocks.steps)
    sums = blocks.chunk * (blocks.columns if keeps_sums else chosen.width)
    return loops.Product(
        tiles=chosen,
        epilogue=(result.transposed if as_row else result).epilogue(arithmetic.total),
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
        ahead=_ahead(chosen, blocks, access, right),
        starts=pointer(starts, "u8"),
        start_rows=pointer(start_rows),
        open_column=keeps_sums * blocks.chunk * WORD,
        correction=correction,
        output=loops.Output(*_start_of(output), *(output.pitches or (0, 0)), direct, as_row, prefetches),
        scratch=[_scratch(blocks, a_bytes, b_words * WORD, sums * WORD) for _ in range(threads)],
    )


def _ahead(chosen: Tiles, blocks: Blocks, access: Access, b: loops.Operand) -> int:
    step = chosen.width * WORD
    if access is not Access.PANELS:
        # The next steps of a narrow B, which the caches can hold beside these; else the next panel.
        narrow = blocks.steps * blocks.columns * WORD <= blocking.B_BLOCK_BYTES // 2
        return blocks.steps * b.step if narrow else step
    # Each tile prefetches one cache line of a step. With too few for all of them, it only gets in the way.
    return step * blocks.steps if blocks.chunk >= step // CACHE_LINE * chosen.height else 0


def _scratch(blocks: Blocks, *sizes: int) -> loops.Scratch:
    a, b, sums = (pointer(buffer(size + VECTOR, "u8")) for size in sizes)
    return loops.Scratch(
        a, b, sums, pointer(buffer(blocks.rows, "s32")), pointer(buffer(blocks.columns, "s32"))
    )


def _start_of(source: Matrices) -> tuple[Ptr, Ptr]:
    """Its memory, and the bytes to each batch."""
    return pointer(source.tensor.array, "u8"), pointer(source.batches * source.itemsize)


def _unused_packer() -> Routine:
    """A plan's fields have the same types whether they are used or not."""
    return row_copier("f32", "f32")


def _operand(
    source: Matrices, line: int, step: int, tile_step: int, packing: Routine, pitch: int
) -> loops.Operand:
    return loops.Operand(*_start_of(source), line, step, packing, pitch, tile_step)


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
        start, step = (pointer(packed, "u8"), pointer(shared * packed[0].nbytes)), width * WORD
        return loops.Operand(*start, packed.shape[2] * WORD, step, _unused_packer(), 0, step), columns
    by_rows = access is Access.ROWS
    in_place = by_rows and b.dtype == arithmetic.b == "f32" and rows <= blocking.FEW_ROWS
    packed_from = 0 if not in_place else columns // width * width if columns % LANES else columns
    packing = packer(arithmetic.b, b.dtype, depth_contiguous=not by_rows)
    return _operand(
        b, line, arithmetic.group * element, element, packing, element if by_rows else line
    ), packed_from


def _starts(arithmetic: Arithmetic, b: Matrices, result: Result, a_zero: int) -> tuple[Array, Array, Result]:
    """The rows that sums start from, the bytes to each batch's, and what is then left to do."""
    row = np.zeros(len(b.columns), np.float32)
    if b.constant and a_zero:
        values, shared = b.distinct()
        return (values.sum(1, np.int32) * np.int64(-a_zero)).astype(np.int32), shared * row.nbytes, result
    if arithmetic.total == "f32" and result.bias is not None and result.bias_is_a_row:
        row[:], result = result.bias.ravel(), replace(result, bias=None)
    return row, np.zeros_like(b.batches), result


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
