"""Lay a matrix out as tiles read B: for each step, one word for each column."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ...simd import (
    CACHE_LINE,
    LANES,
    Number,
    Ptr,
    Routine,
    Vec,
    bitcast,
    buffer,
    compiled,
    inline,
    interleave,
    load,
    minimum,
    narrow,
    pointer,
    prefetch,
    routine,
    store,
    transpose,
    view,
    when,
)
from ...spec.dtypes import NUMPY, Array, is_integer
from .formats import GROUPS, WORD, Arithmetic

# The processor does not prefetch short runs that lie far apart, so packers ask for them this far ahead.
LINES_AHEAD = 48


def pack(arithmetic: Arithmetic, width: int, weights: Array, leading: int = 0) -> Array:
    """Ahead of time: `weights[..., depth, columns]` as zero-padded words `[panel, ..., step, width]`.

    So many `leading` dims stay in front of the panels.
    """
    *taps, depth, columns = weights.shape
    group, steps = arithmetic.per_word, arithmetic.words(depth)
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
    return narrow(load(elements, count, lanes, to if elements.dtype == to or is_integer(to) else "f32"), to)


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
    whole = columns - columns % (LANES * group)
    for row in range(rows):
        elements, words = view(matrix + row * pitch, source), view(out + row * out_step, "s32")
        for column in range(0, whole, LANES * group):
            store(words + column // group, load_words(elements + column, None, to))
        if whole < columns:
            store(words + whole // group, load_words(elements + whole, columns - whole, to))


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
    whole, size = columns - columns % LANES, columns * view(matrix, source).itemsize
    ahead = (LINES_AHEAD * CACHE_LINE // max(size, CACHE_LINE) + group) * pitch
    for row in range(0, depth, group):
        rows, words = view(matrix + row * pitch, source), view(out + row // group * out_step, "s32")
        for line in range(0, size + CACHE_LINE - 1, CACHE_LINE):
            _prefetch_rows(matrix + (row * pitch + ahead + line), pitch, group)
        for column in range(0, whole, LANES):
            store(words + column, load_step(rows + column, pitch, depth - row, None, to))
        if whole < columns:
            store(words + whole, load_step(rows + whole, pitch, depth - row, columns - whole, to))


@inline
def _prefetch_rows(corner: Ptr, pitch: int, rows: int) -> None:
    for row in range(rows):
        prefetch(corner + row * pitch)


@inline
def load_step(corner: Ptr, pitch: int, rows: int, columns: int | None, to: str) -> Vec:
    """A vector of one step's words, from `rows` rows or more. Past the last, they are zero."""
    group = GROUPS[to]
    places = (view(corner, "u8") + (row and minimum(row, rows - 1) * pitch) for row in range(group))
    members = [_converted(view(place, corner.dtype), columns, LANES, to) for place in places]
    words = bitcast(interleave(members), "s32")
    return words & (1 << minimum(rows, group) * (8 * WORD // group)) - 1 if group > 1 else words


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
    lines = []
    for place in places:
        prefetch(place + LANES * pitch, 2)
        lines.append(load_words(view(place, corner.dtype), depth, to))
    for step, words in enumerate(transpose(lines)):
        with when(step * GROUPS[to] < depth):
            store(view(out + step * out_step, "s32"), words)
