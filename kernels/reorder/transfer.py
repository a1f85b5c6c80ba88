"""Copy one array to another, between any layouts and types. Other drivers stage their data with this too.

Python lists the tiles beforehand, so one small kernel serves every pair of layouts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import simd
from ..dtypes import Array, is_integer
from ..layouts import Layout
from ..simd import CACHE_LINE, DTYPES, Ptr, Routine, Team, call, compiled, pointer, routine
from . import operands, tiles
from .nest import DST, broadcast_axes
from .operands import Parameter, Scaling, Sums
from .schedule import Schedule, Spread, schedule
from .tiles import COPY, MOVER, NEW_OPERANDS, ORIGIN, PATTERN, SCRATCH, Move

# Types of each size whose every bit pattern comes through f32 unchanged.
RAW = {1: "u8", 2: "s16", 4: "f32"}


@dataclass(frozen=True)
class Operand:
    array: Array  # starts at the layout's first element
    layout: Layout
    dtype: str


@dataclass(frozen=True)
class Arithmetic:
    """What happens to the values on their way, besides conversion."""

    parameters: Sequence[tuple[int, Operand]] = ()  # scales and zero points, each with its role
    beta: float | None = None  # the scale of the old dst
    rounds_down: bool = False
    sums: Sequence[tuple[int, Operand]] = ()  # where to put sums of an s8 dst, each with its factor


class Plan(NamedTuple):
    move: Move
    movers: list[Routine]
    finish_tile: Routine
    runs: Ptr
    run_size: int
    first_runs: Ptr
    patterns: Ptr
    scaling: Scaling
    sums: list[Sums]


@compiled
def _transfer(plan: Plan, team: Team, *, scales: bool, compensates: bool) -> None:
    scratch = simd.stack(SCRATCH)
    start, stop = plan.first_runs[team.thread], plan.first_runs[team.thread + 1]
    if compensates:
        operands.clear_totals(scratch)
    for number in range(start, stop):
        run = plan.runs + number * plan.run_size
        if scales and run[NEW_OPERANDS]:
            operands.load_parameters(plan.scaling, run + ORIGIN, scratch)
        call(plan.movers[run[MOVER]], plan.move, run, plan.patterns + run[PATTERN], scratch, plan.finish_tile)
        if compensates and (number + 1 == stop or run[plan.run_size + NEW_OPERANDS]):
            operands.bank_totals(plan.sums, team.thread, run + ORIGIN, scratch)
    simd.fence()
    if compensates:
        simd.barrier(team)
        operands.write_sums(plan.sums, team)


def copy(
    src: Operand, dst: Operand, threads: int, arithmetic: Arithmetic = Arithmetic()
) -> Callable[[], None]:
    """The function that fills dst from src, and zeroes dst's padding. Both have the same dims."""
    if 0 in dst.layout.dims:
        return lambda: _zero([operand.array for _, operand in arithmetic.sums])
    kind, sizes = _kind(arithmetic, src, dst), (src.array.itemsize, dst.array.itemsize)
    sdt, ddt = (RAW[sizes[0]],) * 2 if kind == COPY and src.dtype == dst.dtype else (src.dtype, dst.dtype)
    parameters = sorted(arithmetic.parameters, key=lambda pair: pair[0])
    others = (
        broadcast_axes(operand.layout, dst.layout.dims) for _, operand in (*parameters, *arithmetic.sums)
    )
    tables = schedule(
        dst.layout,
        (src.layout.axes, dst.layout.axes, *others),
        sizes,
        threads,
        may_stream=ddt == "f32" and arithmetic.beta is None and dst.array.ctypes.data % CACHE_LINE == 0,
        may_be_dense=kind != tiles.ANYTHING,
    )
    threads = len(tables.first_runs) - 1
    move = Move(
        src=pointer(src.array, "u8"),
        dst=pointer(dst.array, "u8"),
        sdt=DTYPES.index(sdt),
        ddt=DTYPES.index(ddt),
        src_step=tables.steps[0],
        dst_step=tables.steps[1],
        vectors=tables.vectors,
        arithmetic=kind,
        sums=arithmetic.beta is not None,
        rounds_down=arithmetic.rounds_down and is_integer(ddt),
        compensates=bool(arithmetic.sums),
    )
    runs, scratch = pointer(tables.runs), pointer(np.empty(0, np.float32))
    finish = routine(tiles.finish_tile, move, move.dst, runs, scratch)
    samples = move, runs, runs, scratch, finish
    movers = [routine(tiles.move_tiles, *samples, shuffle=tables.shuffle)] if tables.has_other_tiles else []
    if tables.has_dense_tiles:
        dense = routine(tiles.move_dense_tiles, *samples, sdt=sdt, ddt=ddt)
        movers = [*movers, dense, dense][:2]
    plan = Plan(
        move=move,
        movers=movers,
        finish_tile=finish,
        runs=runs,
        run_size=tables.runs.shape[1],
        first_runs=pointer(tables.first_runs),
        patterns=pointer(tables.patterns),
        scaling=_scaling(parameters, arithmetic.beta or 0.0, tables),
        sums=[
            _sums(*pair, DST + 1 + place, tables.spreads[place], threads)
            for place, pair in enumerate(arithmetic.sums, len(parameters))
        ],
    )
    return simd.launch(_transfer, plan, threads, scales=kind != COPY, compensates=move.compensates)


def _zero(arrays: Sequence[Array]) -> None:
    for array in arrays:
        array.fill(0)


def _kind(arithmetic: Arithmetic, src: Operand, dst: Operand) -> int:
    """The least arithmetic that does the job."""
    has_fractions = bool(arithmetic.parameters) or not is_integer(src.dtype)
    floors = arithmetic.rounds_down and is_integer(dst.dtype) and has_fractions
    if arithmetic.beta is not None or arithmetic.sums or floors:
        return tiles.ANYTHING
    if not arithmetic.parameters:
        return COPY
    shifts = any(role >= operands.SRC_ZERO_POINT for role, _ in arithmetic.parameters)
    # Only the longer form masks the padding, which a scale of infinity would turn to NaN.
    return tiles.SCALE_AND_SHIFT if shifts or dst.layout.padded != dst.layout.dims else tiles.SCALE


def _scaling(parameters: Sequence[tuple[int, Operand]], beta: float, tables: Schedule) -> Scaling:
    spreads = tables.spreads[: len(parameters)]
    listed = [
        Parameter(
            values=pointer(operand.array, "u8"),
            dtype=DTYPES.index(operand.dtype),
            size=operand.array.size,
            role=role,
            column=column,
            along_lanes=spread.along_lanes,
            offsets=pointer(spread.offsets),
        )
        for column, ((role, operand), spread) in enumerate(zip(parameters, spreads, strict=True), DST + 1)
    ]
    return Scaling(listed or [_NO_SCALE], float(beta), any(spread.rows_differ for spread in spreads))


# A plan's list takes its type from its items, so it needs one.
_NO_SCALE = Parameter(
    values=pointer(np.ones(1, np.float32), "u8"),
    dtype=DTYPES.index("f32"),
    size=1,
    role=operands.SRC_SCALE,
    column=DST,
    along_lanes=operands.UNIFORM,
    offsets=pointer(np.zeros(tiles.TILE, np.int32)),
)


def _sums(factor: int, result: Operand, column: int, spread: Spread, threads: int) -> Sums:
    size = result.array.size
    pitch = size + -size % (CACHE_LINE // 4)
    partials = pointer(simd.buffer((threads, pitch), "s32"))
    return Sums(pointer(result.array), partials, size, pitch, factor, column, pointer(spread.offsets))
