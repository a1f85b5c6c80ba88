"""Move a run of register tiles: load, shuffle, scale, convert and store.

Shuffles and types do not multiply: `move_tiles` is compiled for a shuffle and learns the types at run time,
and `move_dense_tiles`, which has no shuffle, is compiled for its types.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .. import simd
from ..simd import DTYPES, LANES, REGISTERS, Ptr, Routine, Vec, compiled, inline, load, mask_of, store, view

ROWS = REGISTERS // 2  # vectors in a tile
TILE = ROWS * LANES
FEW = 4

# The words of a run. Offsets are in bytes; those of the scales, zero points and sums follow, in elements.
COUNT, PATTERN, MOVER, STREAMS, NEW_OPERANDS, LOOKAHEAD, ORIGIN = range(7)
SRC_ORIGIN, DST_ORIGIN = ORIGIN, ORIGIN + 1
# A pattern has a row of each of these, with a word for each vector: byte offsets, and masks as bits.
SRC_OFFSETS, READ, DST_OFFSETS, WRITTEN, HAS_DATA = range(0, 5 * ROWS, ROWS)
# A thread's scratch has a tile of each of these. dst = src * factor + shift + old dst * weight.
FACTORS, SHIFTS, WEIGHTS, VALUES, TOTALS, SCRATCH = range(0, 6 * TILE, TILE)
COPY, SCALE, SCALE_AND_SHIFT, ANYTHING = range(4)


@dataclass(frozen=True)
class Shuffle:
    """Weaves each `ways` vectors together, `unit` lanes at a time, or else parts vectors that were woven.

    One way changes nothing, and `LANES` ways transpose.
    """

    ways: int
    unit: int = 1
    parts: bool = False
    sparse: bool = False  # only the first `FEW` of the ways hold data, as with colours in a block of 16


class Move(NamedTuple):
    src: Ptr
    dst: Ptr
    sdt: int
    ddt: int
    src_step: int  # bytes from one tile of a run to the next
    dst_step: int
    vectors: int
    arithmetic: int
    sums: bool
    rounds_down: bool
    compensates: bool


def _woven(rows: Sequence[Vec], shuffle: Shuffle) -> list[Vec]:
    ways, unit = len(rows), shuffle.unit
    whole = simd.join([*rows, *rows][: 1 << (ways - 1).bit_length()])
    inner, outer = (LANES // unit, ways) if shuffle.parts else (ways, LANES // unit)
    picks = [(i % inner * outer + i // inner) * unit + j for i in range(inner * outer) for j in range(unit)]
    return [simd.shuffle(whole, whole, picks[start : start + LANES]) for start in range(0, len(picks), LANES)]


def _shuffled(rows: Sequence[Vec], shuffle: Shuffle) -> Sequence[Vec]:
    if shuffle.ways == LANES:
        return simd.transpose(rows)
    if shuffle.ways.bit_count() > 1:
        return _woven(rows, shuffle)
    half = shuffle.ways // 2
    for _ in range(half.bit_length()):  # a power of two goes faster in rounds of two ways
        if shuffle.parts:
            parted = [_woven(rows[2 * i : 2 * i + 2], shuffle) for i in range(half)]
            rows = [pair[odd] for odd in (0, 1) for pair in parted]
        else:
            rows = [row for i in range(half) for row in _woven(rows[i::half], shuffle)]
    return rows


def _kept(scratch: Ptr, part: int, row: int) -> Vec:
    return load(scratch + part + row * LANES)


def _computed(value: Vec, scratch: Ptr, row: int, arithmetic: int) -> Vec:
    if arithmetic == COPY:
        return value
    factor = _kept(scratch, FACTORS, row)
    return value * factor if arithmetic == SCALE else simd.fma(value, factor, _kept(scratch, SHIFTS, row))


@inline
def _move_tile(
    move: Move, run: Ptr, tile: int, pattern: Ptr, scratch: Ptr, finish: Routine, shuffle: Shuffle
) -> None:
    rows = range(ROWS - ROWS % shuffle.ways)
    live = [row for row in rows if not shuffle.sparse or row % shuffle.ways < FEW]
    src = move.src + run[SRC_ORIGIN] + tile * move.src_step
    dst = move.dst + run[DST_ORIGIN] + tile * move.dst_step
    with simd.when(lookahead := run[LOOKAHEAD]):
        for row in live:
            simd.prefetch(src + lookahead + pattern[SRC_OFFSETS + row])

    def load_all(typed: Ptr) -> list[Vec]:
        places = {row: view(src + pattern[SRC_OFFSETS + row], typed.dtype) for row in live}
        return [load(places[row], mask_of(pattern[READ + row])) for row in live]

    found = dict(zip(live, simd.by_dtype(move.sdt, src, load_all), strict=True))
    loaded = [found.get(row, simd.zeros()) for row in rows]
    groups = (loaded[row : row + shuffle.ways] for row in rows[:: shuffle.ways])
    values = [value for group in groups for value in _shuffled(group, shuffle)]

    def compute(arithmetic: int) -> list[Vec]:
        if arithmetic == ANYTHING:
            for row in rows:
                store(scratch + VALUES + row * LANES, values[row])
            simd.call(finish, move, dst, pattern, scratch)
            return [_kept(scratch, VALUES, row) for row in rows]
        computed = [_computed(values[row], scratch, row, arithmetic) for row in rows]
        if arithmetic == SCALE_AND_SHIFT:
            return [simd.select(mask_of(pattern[HAS_DATA + row]), computed[row], 0.0) for row in rows]
        return computed

    results = simd.switch(move.arithmetic, [partial(compute, kind) for kind in range(ANYTHING + 1)])

    def store_all(dtype: str) -> None:
        for row in rows:
            place = view(dst + pattern[DST_OFFSETS + row], dtype)
            store(place, results[row], mask_of(pattern[WRITTEN + row]))

    def stream_all() -> None:
        for row in rows:
            simd.stream(view(dst + pattern[DST_OFFSETS + row], "f32"), results[row])

    way = simd.select(run[STREAMS], len(DTYPES), move.ddt)
    stores: list[Callable[[], None]] = [partial(store_all, dtype) for dtype in DTYPES]
    simd.switch(way, [*stores, stream_all])


@compiled
def move_tiles(
    move: Move, run: Ptr, pattern: Ptr, scratch: Ptr, finish: Routine, *, shuffle: Shuffle
) -> None:
    for tile in range(run[COUNT]):
        _move_tile(move, run, tile, pattern, scratch, finish, shuffle)


@inline
def _move_dense_run(move: Move, run: Ptr, scratch: Ptr, sdt: str, ddt: str) -> None:
    first_src, first_dst = move.src + run[SRC_ORIGIN], move.dst + run[DST_ORIGIN]

    def move_tile(arithmetic: int, tile: int, _: None) -> None:
        src, dst = view(first_src + tile * move.src_step, sdt), view(first_dst + tile * move.dst_step, ddt)
        if arithmetic == COPY and sdt == ddt:
            for at in range(0, TILE * src.itemsize // 4, LANES):
                store(view(dst, "f32") + at, load(view(src, "f32") + at))
        else:
            for row in range(ROWS):
                store(dst + row * LANES, _computed(load(src + row * LANES), scratch, row, arithmetic))

    loops = [partial(simd.repeat, run[COUNT], None, partial(move_tile, kind)) for kind in range(ANYTHING)]
    simd.switch(move.arithmetic, loops)


@compiled
def move_dense_tiles(
    move: Move, run: Ptr, pattern: Ptr, scratch: Ptr, finish: Routine, *, sdt: str, ddt: str
) -> None:
    """For tiles that are one unbroken stretch of both tensors, with any arithmetic short of `ANYTHING`."""
    _move_dense_run(move, run, scratch, sdt, ddt)


@inline
def _load_as(dtype: int, place: Ptr, mask: Vec) -> Any:
    return simd.by_dtype(dtype, place, lambda typed: load(typed, mask))


@compiled
def finish_tile(move: Move, dst: Ptr, pattern: Ptr, scratch: Ptr) -> None:
    """All the arithmetic that a reorder can have, on a tile in scratch."""
    for row in range(move.vectors):
        kept, has_data = scratch + row * LANES, mask_of(pattern[HAS_DATA + row])
        value = simd.fma(load(kept + VALUES), load(kept + FACTORS), load(kept + SHIFTS))
        if move.sums:
            old = _load_as(move.ddt, dst + pattern[DST_OFFSETS + row], has_data)
            value = simd.fma(old, load(kept + WEIGHTS), value)
        if move.rounds_down:
            value = simd.floor(value)
        value = simd.select(has_data, value, 0.0)
        if move.compensates:
            totals = view(kept + TOTALS, "s32")
            store(totals, simd.load_raw(totals) + simd.widen(simd.narrow(value, "s8"), "s32"))
        store(kept + VALUES, value)
