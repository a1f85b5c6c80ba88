"""Lay a matrix out as tiles read B: for each step, one word for each column."""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_

import numpy as np

from ..dtypes import NUMPY, Array
from ..simd import (
    LANES,
    Number,
    Ptr,
    Routine,
    Vec,
    bitcast,
    buffer,
    compiled,
    convert,
    inline,
    load,
    minimum,
    narrow,
    pointer,
    routine,
    select,
    store,
    transpose,
    view,
    when,
)
from .formats import GROUPS, WORD, Arithmetic


def pack(arithmetic: Arithmetic, width: int, weights: Array, leading: int = 0) -> Array:
    """Ahead of time: `weights[..., depth, columns]` as zero-padded words `[panel, ..., step, width]`.

    So many `leading` dims stay in front of the panels.
    """
    *taps, depth, columns = weights.shape
    group, steps = arithmetic.group, arithmetic.steps(depth)
    packed = buffer((*taps[:leading], -(-columns // width), *taps[leading:], steps, width), "s32")
    elements = packed.view(NUMPY[arithmetic.b]).reshape(*packed.shape, group)
    for panel, target in enumerate(np.moveaxis(elements, leading, 0)):
        for member in range(group):
            part = weights[..., member::group, panel * width : (panel + 1) * width]
            target[..., : part.shape[-2], : part.shape[-1], member] = part
    return packed


def packer(to: str, source: str, depth_contiguous: bool) -> Routine:
    """For a plan: `call(packer, matrix, pitch, depth, columns, out, out_step)`, on u8 pointers and bytes.

    The pitch lies between columns if depth is contiguous, and else between rows. Each step of `out` gets
    whole vectors. Depth is padded with zeros; spare columns hold zeros or copies.
    """
    return _routine(_pack_columns if depth_contiguous else _pack_rows, to, source)


def row_copier(to: str, source: str) -> Routine:
    """As a `packer`, but rows stay rows: each is converted, and padded with zeros to whole vectors."""
    return _routine(_copy_rows, to, source)


@cache
def _routine(function: Callable[..., None], to: str, source: str) -> Routine:
    data = pointer(np.empty(0, np.uint8))
    return routine(function, data, 0, 0, 0, data, 0, to=to, source=source, group=GROUPS[to])


def _converted(elements: Ptr, count: Number | None, lanes: int, to: str) -> Vec:
    return narrow(load(elements, count, lanes, to if elements.dtype == to else "f32"), to)


@inline
def load_words(elements: Ptr, count: Number | None, to: str) -> Vec:
    """A vector of words of type `to`, from consecutive elements. Those from `count` on are zero."""
    return bitcast(_converted(elements, count, LANES * GROUPS[to], to), "s32")


@compiled
def _copy_rows(
    matrix: Ptr,
    pitch: int,
    rows: int,
    columns: int,
    out: Ptr,
    out_step: int,
    *,
    to: str,
    source: str,
    group: int,
) -> None:
    for row in range(rows):
        elements, words = view(matrix + row * pitch, source), view(out + row * out_step, "s32")
        for column in range(0, columns, LANES * group):
            store(words + column // group, load_words(elements + column, columns - column, to))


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
    bits = 8 * WORD // GROUPS[to]

    def member(row: int) -> Vec:
        elements = view(view(corner, "u8") + row * pitch, corner.dtype)
        values = _converted(elements, select(row < rows, columns, 0) if row else columns, LANES, to)
        return convert(bitcast(values, f"u{bits}"), "s32") << row * bits

    return reduce(or_, map(member, range(GROUPS[to])))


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
    lines = [load_words(view(place, corner.dtype), depth, to) for place in places]
    for step, words in enumerate(transpose(lines)):
        with when(step * GROUPS[to] < depth):
            store(view(out + step * out_step, "s32"), words)
