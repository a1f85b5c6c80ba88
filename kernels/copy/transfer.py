"""Copy one array to another, between any layouts and types. Other drivers stage their data with this too.

Python lists the tiles beforehand, so one small kernel serves every pair of layouts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import simd
from ..epilogue import Operand
from ..simd import CACHE_LINE, DTYPES, Ptr, Routine, Team, call, compiled, pointer, routine
from ..spec.dtypes import Array, is_integer
from . import microkernels as tiles
from . import operands
from .interleave import ROWS
from .microkernels import RUN, SCRATCH, Move, Side
from .nest import broadcast_axes
from .operands import Parameter, Scaling, Sums
from .partials import partial_sums
from .schedule import DENSE, FIRST_RUN, NEW_OPERANDS, OPERANDS, RUN_COUNT, Schedule, Spread, schedule

_SPARE_OFFSETS = pointer(np.arange(ROWS) * tiles.VECTOR_BYTES)


@dataclass(frozen=True)
class Arithmetic:
    """What happens to the values on their way, besides conversion."""

    parameters: Sequence[tuple[int, Operand]] = ()  # scales and zero points, each with its role
    beta: float | None = None  # the scale of the old dst
    rounds_down: bool = False
    sums: Sequence[tuple[int, Operand]] = ()  # where to put sums of an s8 dst, each with its factor


class Plan(NamedTuple):
    move: Move
    movers: list[Routine]  # for other tiles, and for dense ones
    runs: Ptr
    stretches: Ptr
    stretch_size: int
    first_stretches: Ptr
    streams: bool
    scaling: Scaling
    sums: list[Sums]


@compiled
def _transfer(plan: Plan, team: Team, *, scales: bool, compensates: bool) -> None:
    scratch = simd.stack(SCRATCH)
    start, stop = plan.first_stretches[team.thread], plan.first_stretches[team.thread + 1]
    if compensates:
        operands.clear_totals(scratch)
        operands.clear_sums(plan.sums, team.thread)
    for number in range(start, stop):
        stretch = plan.stretches + number * plan.stretch_size
        if scales and stretch[NEW_OPERANDS]:
            operands.load_parameters(plan.scaling, stretch + OPERANDS, scratch)
        call(
            plan.movers[stretch[DENSE]],
            plan.move,
            plan.runs + stretch[FIRST_RUN] * RUN,
            stretch[RUN_COUNT],
            scratch,
        )
        if compensates and (number + 1 == stop or stretch[plan.stretch_size + NEW_OPERANDS]):
            operands.bank_totals(plan.sums, team.thread, stretch + OPERANDS, scratch)
    if plan.streams:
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
    parameters = sorted(arithmetic.parameters, key=lambda pair: pair[0])
    sums, compensates = arithmetic.beta is not None, bool(arithmetic.sums)
    if sums and not parameters:  # the weight of the old dst is worked out along with the scales
        parameters = [(operands.SRC_SCALE, Operand.plain(np.ones(1, np.float32), [0]))]
    scales = bool(parameters)
    floors = arithmetic.rounds_down and is_integer(dst.dtype) and (scales or not is_integer(src.dtype))
    moves_bits = src.dtype == dst.dtype and not (scales or compensates)
    others = (
        broadcast_axes(operand.layout, dst.layout.dims) for _, operand in (*parameters, *arithmetic.sums)
    )
    tables = schedule(
        dst.layout,
        (src.layout.axes, dst.layout.axes, *others),
        (src.array.itemsize, dst.array.itemsize),
        threads,
        moves_bits=moves_bits,
        compensates=compensates,
        may_be_dense=not (sums or compensates or floors),
        may_stream=not sums and dst.array.ctypes.data % CACHE_LINE == 0,
        stores_as_is=moves_bits or dst.dtype == "f32",
    )
    threads, scaling = len(tables.first_stretches) - 1, _scaling(parameters, arithmetic.beta or 0.0, tables)
    move = Move(
        src=_side(src),
        dst=_side(dst),
        dst_step=tables.dst_step,
        patterns=pointer(tables.patterns),
        spare_offsets=_SPARE_OFFSETS,
        scaling=(tiles.ROWS_DIFFER if scaling.rows_differ else tiles.ROWS_ALIKE)
        if scales
        else tiles.UNSCALED,
        sums=sums,
        rounds_down=floors,
        compensates=compensates,
    )

    def mover(dense: int) -> Routine:
        samples = move, move.patterns, 0, pointer(np.empty(0, np.float32))
        if dense:
            sdt, ddt = ("f32", "f32") if moves_bits else (src.dtype, dst.dtype)
            return routine(tiles.move_dense_tiles, *samples, sdt=sdt, ddt=ddt)
        bits = f"u{8 * dst.array.itemsize}" if moves_bits else ""
        return routine(tiles.move_tiles, *samples, shuffle=tables.shuffle, bits=bits)

    dense = tables.stretches[:, DENSE]
    plan = Plan(
        move=move,
        movers=[mover(dense.min()), mover(dense.max())],  # neither is compiled unless it is used
        runs=pointer(tables.runs),
        stretches=pointer(tables.stretches),
        stretch_size=tables.stretches.shape[1],
        first_stretches=pointer(tables.first_stretches),
        streams=tiles.STREAMED in tables.runs[:, tiles.STORES],
        scaling=scaling,
        sums=[
            _sums(*pair, place, tables.spreads[place], threads)
            for place, pair in enumerate(arithmetic.sums, len(parameters))
        ],
    )
    return simd.launch(_transfer, plan, threads, scales=scales, compensates=compensates)


def _side(operand: Operand) -> Side:
    end = operand.array.ctypes.data + operand.layout.span * operand.array.itemsize
    return Side(pointer(operand.array, "u8"), end, DTYPES.index(operand.dtype))


def _zero(arrays: Sequence[Array]) -> None:
    for array in arrays:
        array.fill(0)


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
        for column, ((role, operand), spread) in enumerate(zip(parameters, spreads, strict=True))
    ]
    return Scaling(listed, float(beta), any(spread.rows_differ for spread in spreads))


def _sums(factor: int, result: Operand, column: int, spread: Spread, threads: int) -> Sums:
    return Sums(partial_sums(result.array, threads, "s32"), factor, column, pointer(spread.offsets))
