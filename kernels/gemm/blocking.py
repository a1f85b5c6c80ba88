"""How a product is shared among threads, and cut into blocks that stay in the caches."""

import math
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from .microkernels.formats import WORD
from .microkernels.outer_product import Microkernels

# A tile takes B from the second cache and A from the third at full speed, so only B is held close.
B_BLOCK_BYTES = 256 << 10
A_BLOCK_BYTES, USED_ONCE_BYTES = 2 << 20, 128 << 10
MAX_STEPS = 1024  # of one panel at a time
# Rows that go across a block of B together. More of them share each part of a deep B.
CHUNK_ROWS, DEEP_CHUNK_ROWS = 48, 192
SUMS_BYTES = 12 << 10  # that wait in the first cache for the epilogue
FEW_ROWS = 256  # up to here, waiting for B and packing it would cost more than reloading the sums does
SHORT_KC = 64  # steps of B that are read side by side
STREAMED_SUMS_BYTES = 384 << 10
# What it costs a thread to fetch its share of an operand, as so many more rows or columns to multiply.
ROWS_TO_FETCH_B, COLUMNS_TO_FETCH_A = 12, 8
SHARED_ROW_COST = 2048  # in columns of one step: threads that write one row prefetch each other's lines


class Access(Enum):
    """How the memory of B wants to be read."""

    PANELS = auto()  # it was packed ahead
    ROWS = auto()
    GEMV = auto()  # by rows, in place and in its own type
    COLUMNS = auto()
    DOTS = auto()  # by columns, in place and to their ends


class Region(NamedTuple):
    """The part of one result matrix that one task computes."""

    top: int
    bottom: int
    left: int
    right: int


class Blocks(NamedTuple):
    """The sizes of the loops, from the outermost in."""

    rows: int  # of A that are packed together
    columns: int  # of B that are kept packed; whole panels
    chunk: int  # rows whose sums are open at a time
    kc: int
    span: int  # columns whose sums are open at a time; whole panels


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _even(total: int, limit: int, multiple: int) -> int:
    """The size of the fewest, most even parts that are about `limit` at most."""
    parts = max(-(-total // max(limit, multiple)), 1)
    return max(round_up(-(-total // parts), multiple), multiple)


def regions(batches: int, rows: int, columns: int, steps: int, width: int, threads: int) -> list[Region]:
    """Cut each matrix so that all of them together deal evenly to the threads."""
    parts, panels = (
        1 if batches >= 8 * threads else threads // math.gcd(batches, threads),
        -(-columns // width),
    )

    def cost(across: int) -> int:
        tall, wide = -(-rows // (parts // across)), min(-(-panels // across) * width, columns)
        return (tall + ROWS_TO_FETCH_B) * (
            wide + COLUMNS_TO_FETCH_A + (across > 1) * SHARED_ROW_COST // max(steps, 1)
        )

    across = min((count for count in range(1, parts + 1) if parts % count == 0), key=cost)
    tops = [rows * part * across // parts for part in range(parts // across + 1)]
    lefts = [min(-(-panels * part // across) * width, columns) for part in range(across + 1)]
    return [Region(*tall, *wide) for tall in pairwise(tops) for wide in pairwise(lefts)]


def row_wise_blocks(rows: int, columns: int) -> Blocks:
    """For a B that is used once: it is read along its rows, and the sums wait in the cache instead."""
    return Blocks(rows, columns, rows, SHORT_KC * (1 + (rows > CHUNK_ROWS)), columns)


def blocks(tiles: Microkernels, rows: int, columns: int, steps: int, access: Access) -> Blocks:
    """For regions of at most so many rows and columns."""
    width, steps = tiles.width, max(steps, 1)
    if access is Access.DOTS:
        return Blocks(round_up(rows, tiles.mr), width, DEEP_CHUNK_ROWS, steps, width)
    by_rows = access in (Access.ROWS, Access.GEMV)
    if by_rows and rows <= FEW_ROWS and steps > 2 * SHORT_KC and steps * columns * WORD > B_BLOCK_BYTES:
        span = _even(columns, STREAMED_SUMS_BYTES // (rows * WORD), width)
        return row_wise_blocks(rows, span)
    block_rows = _even(rows, max(A_BLOCK_BYTES // (steps * WORD), 2 * DEEP_CHUNK_ROWS), tiles.mr)
    if steps > MAX_STEPS:
        chunk = _even(block_rows, DEEP_CHUNK_ROWS, tiles.mr)
        return Blocks(block_rows, width, chunk, _even(steps, MAX_STEPS // 2, SHORT_KC), width)
    block_columns = _even(columns, max(B_BLOCK_BYTES // (steps * width * WORD), 1) * width, width)
    if block_columns >= columns:  # each row of A is used once, so a copy of it need not leave the cache
        block_rows = _even(rows, max(USED_ONCE_BYTES // (steps * WORD), CHUNK_ROWS), tiles.mr)
    chunk = _even(block_rows, CHUNK_ROWS, tiles.mr)
    span = _even(block_columns, SUMS_BYTES // (chunk * WORD), width)
    return Blocks(block_rows, block_columns, chunk, steps, span)
