"""Move runs of register tiles: load, shuffle, scale, convert and store.

Shuffles and types do not multiply. `move_tiles` is compiled for a shuffle, and either moves bare bits or
learns the types at run time. `move_dense_tiles`, which has no shuffle, is compiled for its types.

Vectors are loaded whole, so lanes without data hold anything until the padding is cleared.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from .. import simd
from ..simd import ISA, LANES, Ptr, Vec, compiled, fma, inline, load, load_raw, store, switch, view
from .interleave import ROWS, Shuffle, shuffled

TILE = ROWS * LANES
VECTOR_BYTES = 4 * LANES
STORES_BY_MASK = ISA == "avx512"  # and else by count

# The words of a run. Offsets are in bytes.
COUNT, PATTERN, STORES, LOOKAHEAD, SRC_STEP, SRC_ORIGIN, DST_ORIGIN, RUN = range(8)
# How a run is stored. Only dense tiles convert as they stream, and no others that are merely whole.
IN_PART, WHOLE, STREAMED, ADJACENT = range(4)
# A pattern has a word for each vector in each of these: byte offsets, and the lanes to store.
SRC_OFFSETS, DST_OFFSETS, WRITTEN = range(0, 3 * ROWS, ROWS)
# Then come the bytes that whole vectors span, and which lanes to clear.
SRC_REACH, DST_REACH, CLEARS = range(3 * ROWS, 3 * ROWS + 3)
AS_FIRST_PAIR, BY_ROW = 1, 2  # or else none
HAS_DATA = 4 * ROWS  # last, a vector for each row, with all bits set in the lanes that have data
# A thread's scratch has a tile of each of these. dst = src * factor + shift + old dst * weight.
FACTORS, SHIFTS, WEIGHTS, TOTALS, SPARE, SCRATCH = range(0, 6 * TILE, TILE)
UNSCALED, ROWS_ALIKE, ROWS_DIFFER = range(3)  # where they are alike, only the first row is in the scratch


class Side(NamedTuple):
    start: Ptr
    end: int  # an address
    dtype: int


class Move(NamedTuple):
    src: Side
    dst: Side
    dst_step: int  # bytes from one tile of a run to the next
    patterns: Ptr
    spare_offsets: Ptr  # of the rows of a tile in the scratch
    scaling: int
    sums: bool
    rounds_down: bool
    compensates: bool


def _kept(scratch: Ptr, part: int, row: Any) -> Vec:
    return load(scratch + part + row * LANES)


def _scaled(values: Sequence[Vec], rows: Sequence[int], scratch: Ptr, scaling: int) -> Sequence[Vec]:
    def by_rows(places: Sequence[int]) -> Sequence[Vec]:
        pairs = zip(values, places, strict=True)
        return [fma(value, _kept(scratch, FACTORS, row), _kept(scratch, SHIFTS, row)) for value, row in pairs]

    return switch(scaling, [lambda: values, lambda: by_rows([0] * len(rows)), lambda: by_rows(rows)])


def _readable(move: Move, side: Side, origin: Ptr, offsets: Ptr, reach: int, scratch: Ptr) -> tuple[Ptr, Ptr]:
    """The origin and the offsets of a tile; of a copy, if whole vectors would pass the end of the tensor."""
    spare = view(scratch + SPARE, "u8")

    def copy_row(row: int) -> None:
        place = origin + offsets[row]
        store(spare + row * VECTOR_BYTES, load_raw(place, side.end - simd.address(place), VECTOR_BYTES))

    def copied() -> tuple[Ptr, Ptr]:
        simd.loop(ROWS, copy_row)
        return spare, move.spare_offsets

    return switch(simd.address(origin) + reach <= side.end, [copied, lambda: (origin, offsets)])


def _if(condition: Any, values: Sequence[Vec], change: Callable[[], Sequence[Vec]]) -> Sequence[Vec]:
    return switch(condition != 0, [lambda: values, change])


def _computed(
    values: Sequence[Vec], rows: Sequence[int], move: Move, dst: Ptr, pattern: Ptr, scratch: Ptr
) -> Sequence[Vec]:
    """`values` are for these `rows` of the tile."""

    def with_old() -> Sequence[Vec]:
        origin, offsets = _readable(move, move.dst, dst, pattern + DST_OFFSETS, pattern[DST_REACH], scratch)
        pitch = simd.select(move.scaling == ROWS_DIFFER, 1, 0)

        def added(typed: Ptr) -> list[Vec]:
            return [
                fma(
                    load(view(origin + offsets[row], typed.dtype)),
                    _kept(scratch, WEIGHTS, row * pitch),
                    value,
                )
                for row, value in zip(rows, values, strict=True)
            ]

        return simd.by_dtype(move.dst.dtype, origin, added)

    values = _scaled(values, rows, scratch, move.scaling)
    values = _if(move.sums, values, with_old)
    return _if(move.rounds_down, values, lambda: list(map(simd.floor, values)))


def _cleared(values: Sequence[Vec], rows: Sequence[int], pattern: Ptr, bits: str) -> Sequence[Vec]:
    def cleared(value: Vec, row: int) -> Vec:
        has_data = load_raw(view(pattern + HAS_DATA, bits) + row * value.lanes, lanes=value.lanes)
        return simd.bitcast(simd.bitcast(value, bits) & has_data, value.dtype)

    def as_rows(like: Sequence[int]) -> Sequence[Vec]:
        return list(map(cleared, values, like))

    return switch(
        pattern[CLEARS], [lambda: values, lambda: as_rows([row % 2 for row in rows]), lambda: as_rows(rows)]
    )


def _put_adjacent(values: Sequence[Vec], put: Callable[[Ptr, Vec], None], dst: Ptr) -> None:
    """Narrow types convert fastest by the register."""
    lanes = values[0].lanes
    most = 1 if values[0].dtype != "f32" else 4 // dst.itemsize
    joined = len(values) - len(values) % most
    for row in (*range(0, joined, most), *range(joined, len(values))):
        put(dst + row * lanes, simd.join(values[row : row + (most if row < joined else 1)]))


def _move_tile(move: Move, run: Ptr, src: Ptr, dst: Ptr, scratch: Ptr, shuffle: Shuffle, bits: str) -> None:
    pattern, lanes = move.patterns + run[PATTERN], shuffle.lanes
    read, rows = shuffle.rows(shuffle.loads), shuffle.rows(shuffle.stores)
    with simd.when(lookahead := run[LOOKAHEAD]):
        for row in read:
            simd.prefetch(src + lookahead + pattern[SRC_OFFSETS + row])
    origin, offsets = _readable(move, move.src, src, pattern + SRC_OFFSETS, pattern[SRC_REACH], scratch)

    def load_all(typed: Ptr) -> list[Vec]:
        return [load(view(origin + offsets[row], typed.dtype), None, lanes, bits or "f32") for row in read]

    loaded = load_all(view(origin, bits)) if bits else simd.by_dtype(move.src.dtype, origin, load_all)
    found = dict(zip(read, loaded, strict=True))
    tile = shuffled([found.get(row, simd.zeros(loaded[0].dtype, lanes)) for row in shuffle.rows()], shuffle)
    values: Sequence[Vec] = [tile[row] for row in rows]
    if not bits:
        values = _computed(values, rows, move, dst, pattern, scratch)
    values = _cleared(values, rows, pattern, bits or "u32")
    if not bits:
        with simd.when(move.compensates):
            for row, value in zip(rows, values, strict=True):
                totals = view(scratch + TOTALS + row * LANES, "s32")
                store(totals, load_raw(totals) + simd.widen(simd.narrow(value, "s8"), "s32"))

    def store_all(typed: Ptr) -> None:
        for row, value in zip(rows, values, strict=True):
            written = (
                simd.mask_of(pattern[WRITTEN + row], lanes) if STORES_BY_MASK else pattern[WRITTEN + row]
            )
            store(view(dst + pattern[DST_OFFSETS + row], typed.dtype), value, written)

    def put_all(put: Callable[[Ptr, Vec], None]) -> None:
        for row, value in zip(rows, values, strict=True):
            put(view(dst + pattern[DST_OFFSETS + row], value.dtype), value)

    def typed(use: Callable[[Ptr], None]) -> None:
        return use(view(dst, bits)) if bits else simd.by_dtype(move.dst.dtype, dst, use)

    switch(
        run[STORES],
        [
            lambda: typed(store_all),
            lambda: put_all(store),
            lambda: put_all(simd.stream),
            lambda: typed(partial(_put_adjacent, values, store)),
        ],
    )


def _each_tile(move: Move, runs: Ptr, count: int, act: Callable[[Ptr, Ptr, Ptr], None]) -> None:
    def one_run(number: int) -> None:
        run = runs + number * RUN
        src, dst, step = move.src.start + run[SRC_ORIGIN], move.dst.start + run[DST_ORIGIN], run[SRC_STEP]
        simd.loop(run[COUNT], lambda tile: act(run, src + tile * step, dst + tile * move.dst_step))

    simd.loop(count, one_run)


@inline
def _move_runs(move: Move, runs: Ptr, count: int, scratch: Ptr, shuffle: Shuffle, bits: str) -> None:
    _each_tile(
        move, runs, count, lambda run, src, dst: _move_tile(move, run, src, dst, scratch, shuffle, bits)
    )


@compiled
def move_tiles(move: Move, runs: Ptr, count: int, scratch: Ptr, *, shuffle: Shuffle, bits: str) -> None:
    """`bits` is the unsigned type to move, if the values stay as they are. Else it is empty."""
    _move_runs(move, runs, count, scratch, shuffle, bits)


@inline
def _move_dense_runs(move: Move, runs: Ptr, count: int, scratch: Ptr, sdt: str, ddt: str) -> None:
    def move_tile(run: Ptr, src: Ptr, dst: Ptr) -> None:
        values: Sequence[Vec] = [load(view(src, sdt) + row * LANES) for row in range(ROWS)]
        values = _scaled(values, range(ROWS), scratch, move.scaling)
        puts = [partial(_put_adjacent, values, put, view(dst, ddt)) for put in (store, simd.stream)]
        switch(run[STORES] == STREAMED, puts)

    _each_tile(move, runs, count, move_tile)


@compiled
def move_dense_tiles(move: Move, runs: Ptr, count: int, scratch: Ptr, *, sdt: str, ddt: str) -> None:
    """For tiles that are one unbroken stretch of both tensors, and are at most scaled."""
    _move_dense_runs(move, runs, count, scratch, sdt, ddt)
