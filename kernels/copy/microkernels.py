"""Move runs of register tiles: load, shuffle, scale, convert and store.

No variant is compiled for both a shuffle and types. `move_tiles` is compiled for a shuffle, and either moves
raw bits or dispatches on the types at run time. `move_dense_tiles` has no shuffle, and is compiled for types.

Loads are not masked, so lanes without data hold garbage until the padding is cleared.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from .. import simd
from ..simd import ISA, LANES, Ptr, Vec, compiled, fma, inline, load, load_raw, store, switch, view
from .interleave import ROWS, Shuffle, shuffled

TILE = ROWS * LANES
VECTOR_BYTES = 4 * LANES
STORES_BY_MASK = ISA == "avx512"  # otherwise a partial store takes a count of lanes

# The fields of a segment, which is the runs that one microkernel call moves. Its origin in each operand
# (scale, zero point or sum) follows from OPERANDS on.
FIRST_RUN, RUN_COUNT, DENSE, NEW_OPERANDS, OPERANDS = range(5)
# The fields of a run, which is a row of like tiles. Offsets are in bytes.
COUNT, PATTERN, STORES, LOOKAHEAD, SRC_STRIDE, SRC_ORIGIN, DST_ORIGIN, RUN_FIELDS = range(8)
# The values of STORES. UNMASKED stores cannot convert the type, and NON_TEMPORAL ones only in dense tiles.
MASKED, UNMASKED, NON_TEMPORAL, CONTIGUOUS = range(4)
# The fields of a pattern. First, for each vector: its byte offsets, and the lanes to store.
SRC_OFFSETS, DST_OFFSETS, WRITTEN = range(0, 3 * ROWS, ROWS)
# Then the bytes that the unmasked vectors span, and how to zero the lanes without data.
SRC_SPAN, DST_SPAN, CLEARS = range(3 * ROWS, 3 * ROWS + 3)
AS_FIRST_PAIR, BY_ROW = 1, 2  # CLEARS: all rows use the masks of rows 0 and 1, or their own; 0 clears nothing
HAS_DATA = 4 * ROWS  # last, those masks: a vector for each row, with all bits set in the lanes that have data
# A thread's scratch has a tile of each of these. dst = src * factor + shift + old dst * weight.
FACTORS, SHIFTS, WEIGHTS, TOTALS, SPARE, SCRATCH = range(0, 6 * TILE, TILE)
UNSCALED, ROWS_ALIKE, ROWS_DIFFER = range(3)  # with ROWS_ALIKE, the scratch has only the first row's scales


class Bounds(NamedTuple):
    start: Ptr
    end: int  # an address
    dtype: int


class MoveArgs(NamedTuple):
    src: Bounds
    dst: Bounds
    dst_stride: int  # bytes from one tile of a run to the next
    patterns: Ptr
    spare_offsets: Ptr  # of the rows of a tile in the scratch
    scaling: int  # UNSCALED, ROWS_ALIKE or ROWS_DIFFER
    adds_old_dst: bool
    rounds_down: bool
    compensates: bool


def _saved(scratch: Ptr, part: int, row: Any) -> Vec:
    return load(scratch + part + row * LANES)


def _scaled(values: Sequence[Vec], rows: Sequence[int], scratch: Ptr, scaling: int) -> Sequence[Vec]:
    def by_rows(places: Sequence[int]) -> Sequence[Vec]:
        pairs = zip(values, places, strict=True)
        return [
            fma(value, _saved(scratch, FACTORS, row), _saved(scratch, SHIFTS, row)) for value, row in pairs
        ]

    return switch(scaling, [lambda: values, lambda: by_rows([0] * len(rows)), lambda: by_rows(rows)])


def _readable(
    move: MoveArgs, end: int, origin: Ptr, offsets: Ptr, span: int, scratch: Ptr
) -> tuple[Ptr, Ptr]:
    """Where to load a tile from: the tensor, or a copy in scratch if unmasked loads would overrun it."""
    spare = view(scratch + SPARE, "u8")

    def copy_row(row: int) -> None:
        place = origin + offsets[row]
        store(spare + row * VECTOR_BYTES, load_raw(place, end - simd.address(place), VECTOR_BYTES))

    def copied() -> tuple[Ptr, Ptr]:
        simd.loop(ROWS, copy_row)
        return spare, move.spare_offsets

    return switch(simd.address(origin) + span <= end, [copied, lambda: (origin, offsets)])


def _if(condition: Any, values: Sequence[Vec], change: Callable[[], Sequence[Vec]]) -> Sequence[Vec]:
    return switch(condition != 0, [lambda: values, change])


def _computed(
    values: Sequence[Vec], rows: Sequence[int], move: MoveArgs, dst: Ptr, pattern: Ptr, scratch: Ptr
) -> Sequence[Vec]:
    """Scale, add the old dst, and round. `values` are these `rows` of the tile."""

    def with_old() -> Sequence[Vec]:
        origin, at = _readable(move, move.dst.end, dst, pattern + DST_OFFSETS, pattern[DST_SPAN], scratch)
        pitch = simd.select(move.scaling == ROWS_DIFFER, 1, 0)

        def added(typed: Ptr) -> list[Vec]:
            olds = (load(view(origin + at[row], typed.dtype)) for row in rows)
            weights = (_saved(scratch, WEIGHTS, row * pitch) for row in rows)
            return list(map(fma, olds, weights, values))

        return simd.by_dtype(move.dst.dtype, origin, added)

    values = _scaled(values, rows, scratch, move.scaling)
    values = _if(move.adds_old_dst, values, with_old)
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


def _put_contiguous(values: Sequence[Vec], put: Callable[[Ptr, Vec], None], dst: Ptr) -> None:
    """Narrow types convert fastest when several vectors are joined to fill one register."""
    lanes = values[0].lanes
    most = 1 if values[0].dtype != "f32" else 4 // dst.itemsize
    joined = len(values) - len(values) % most
    for row in (*range(0, joined, most), *range(joined, len(values))):
        put(dst + row * lanes, simd.join(values[row : row + (most if row < joined else 1)]))


def _move_tile(
    move: MoveArgs, scratch: Ptr, shuffle: Shuffle, bits: str, run: Ptr, src: Ptr, dst: Ptr
) -> None:
    pattern, lanes = move.patterns + run[PATTERN], shuffle.lanes
    read, rows = shuffle.rows(shuffle.loads), shuffle.rows(shuffle.stores)
    with simd.when(lookahead := run[LOOKAHEAD]):
        for row in read:
            simd.prefetch(src + lookahead + pattern[SRC_OFFSETS + row])
    origin, offsets = _readable(move, move.src.end, src, pattern + SRC_OFFSETS, pattern[SRC_SPAN], scratch)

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
            field = pattern[WRITTEN + row]
            written = simd.mask_of(field, lanes) if STORES_BY_MASK else field
            store(view(dst + pattern[DST_OFFSETS + row], typed.dtype), value, written)

    def put_all(put: Callable[[Ptr, Vec], None]) -> None:
        for row, value in zip(rows, values, strict=True):
            put(view(dst + pattern[DST_OFFSETS + row], value.dtype), value)

    def typed(use: Callable[[Ptr], None]) -> None:
        return use(view(dst, bits)) if bits else simd.by_dtype(move.dst.dtype, dst, use)

    masked, contiguous = partial(typed, store_all), partial(typed, partial(_put_contiguous, values, store))
    switch(run[STORES], [masked, partial(put_all, store), partial(put_all, simd.stream), contiguous])


def _each_tile(move: MoveArgs, runs: Ptr, count: int, act: Callable[[Ptr, Ptr, Ptr], None]) -> None:
    def one_run(number: int) -> None:
        run = runs + number * RUN_FIELDS
        src, dst, stride = move.src.start + run[SRC_ORIGIN], move.dst.start + run[DST_ORIGIN], run[SRC_STRIDE]
        simd.loop(run[COUNT], lambda tile: act(run, src + tile * stride, dst + tile * move.dst_stride))

    simd.loop(count, one_run)


@inline
def _move_runs(move: MoveArgs, runs: Ptr, count: int, scratch: Ptr, shuffle: Shuffle, bits: str) -> None:
    _each_tile(move, runs, count, partial(_move_tile, move, scratch, shuffle, bits))


@compiled
def move_tiles(move: MoveArgs, runs: Ptr, count: int, scratch: Ptr, *, shuffle: Shuffle, bits: str) -> None:
    """`bits` is the unsigned type to move, if the values stay as they are. Else it is empty."""
    _move_runs(move, runs, count, scratch, shuffle, bits)


@inline
def _move_dense_runs(move: MoveArgs, runs: Ptr, count: int, scratch: Ptr, sdt: str, ddt: str) -> None:
    def move_tile(run: Ptr, src: Ptr, dst: Ptr) -> None:
        values: Sequence[Vec] = [load(view(src, sdt) + row * LANES) for row in range(ROWS)]
        values = _scaled(values, range(ROWS), scratch, move.scaling)
        puts = [partial(_put_contiguous, values, put, view(dst, ddt)) for put in (store, simd.stream)]
        switch(run[STORES] == NON_TEMPORAL, puts)

    _each_tile(move, runs, count, move_tile)


@compiled
def move_dense_tiles(move: MoveArgs, runs: Ptr, count: int, scratch: Ptr, *, sdt: str, ddt: str) -> None:
    """For tiles that are contiguous in both tensors, and need no arithmetic but scaling."""
    _move_dense_runs(move, runs, count, scratch, sdt, ddt)
