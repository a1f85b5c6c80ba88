"""Lay a matrix out as tiles read B: for each step, one word for each column."""

from functools import cache

import numpy as np

from ..dtypes import NUMPY, Array
from ..simd import (
    LANES,
    Ptr,
    Routine,
    Vec,
    bitcast,
    buffer,
    compiled,
    inline,
    load,
    minimum,
    pointer,
    routine,
    select,
    store,
    transpose,
    view,
    when,
)
from .formats import GROUPS, WORD, Arithmetic


def pack(arithmetic: Arithmetic, width: int, weights: Array) -> Array:
    """Ahead of time: `weights[..., depth, columns]` as zero-padded words `[panel, ..., step, width]`."""
    *taps, depth, columns = weights.shape
    group, steps = arithmetic.group, arithmetic.steps(depth)
    packed = buffer((-(-columns // width), *taps, steps, width), "s32")
    elements = packed.view(NUMPY[arithmetic.b]).reshape(*packed.shape, group)
    for panel, target in enumerate(elements):
        for member in range(group):
            part = weights[..., member::group, panel * width : (panel + 1) * width]
            target[..., : part.shape[-2], : part.shape[-1], member] = part
    return packed


@cache
def packer(to: str, source: str, depth_contiguous: bool) -> Routine:
    """For a plan: `call(packer, matrix, pitch, depth, columns, out, out_step)`, on u8 pointers and bytes.

    The pitch lies between columns if depth is contiguous, and else between rows. Each step of `out` gets
    whole vectors. Depth is padded with zeros; spare columns hold zeros or copies. Only f32 takes other types.
    """
    data = pointer(np.empty(0, np.uint8))
    function = _pack_columns if depth_contiguous else _pack_rows
    return routine(function, data, 0, 0, 0, data, 0, to=to, source=source, group=GROUPS[to])


@compiled
def _pack_rows(
    matrix: Ptr,
    pitch: int,
    depth: int,
    columns: int,
    out: Ptr,
    out_step: int,
    *,
    to: str,
    source: str,
    group: int,
) -> None:
    for row in range(0, depth, group):
        rows, words = view(matrix + row * pitch, source), view(out + row // group * out_step, "s32")
        for column in range(0, columns, LANES):
            store(words + column, _interleaved(rows + column, pitch, depth - row, columns - column, to))


@inline
def _interleaved(corner: Ptr, pitch: int, rows: int, columns: int, to: str) -> Vec:
    if to == "f32":
        return bitcast(load(corner, columns), "s32")
    bits = 8 * WORD // GROUPS[to]
    members = (
        load(view(view(corner, "u8") + row * pitch, f"u{bits}"), select(row < rows, columns, 0), dtype="s32")
        << row * bits
        for row in range(GROUPS[to])
    )
    return sum(members, next(members))


@compiled
def _pack_columns(
    matrix: Ptr,
    pitch: int,
    depth: int,
    columns: int,
    out: Ptr,
    out_step: int,
    *,
    to: str,
    source: str,
    group: int,
) -> None:
    for column in range(0, columns, LANES):
        first = view(matrix + column * pitch, source)
        for row in range(0, depth, LANES * group):
            words = out + (row // group * out_step + column * WORD)
            _transpose_square(first + row, pitch, depth - row, columns - column, words, out_step, to)


@inline
def _transpose_square(
    corner: Ptr, pitch: int, depth: int, columns: int, out: Ptr, out_step: int, to: str
) -> None:
    places = (view(corner, "u8") + minimum(column, columns - 1) * pitch for column in range(LANES))
    lines = [load(view(place, corner.dtype), depth, LANES * GROUPS[to], to) for place in places]
    for step, words in enumerate(transpose([bitcast(line, "s32") for line in lines])):
        with when(step * GROUPS[to] < depth):
            store(view(out + step * out_step, "s32"), words)
