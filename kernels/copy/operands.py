"""Scales and zero points on their way into a tile, and compensation on its way out."""

from typing import Any, NamedTuple

from .. import simd
from ..simd import LANES, Ptr, Team, compiled, inline, length, load, load_raw, store
from .microkernels import FACTORS, SHIFTS, TILE, TOTALS, WEIGHTS
from .partials import PartialSums, clear_row, collect, own_row

SRC_SCALE, DST_SCALE, SRC_ZERO_POINT, DST_ZERO_POINT = range(4)  # they apply in this order
UNIFORM, CONTIGUOUS, SCATTERED = range(3)  # how the values for one vector's lanes lie in memory


class QuantParameter(NamedTuple):
    """A tensor of scales or zero points."""

    values: Ptr
    dtype: int
    size: int
    role: int
    column: int  # which of a segment's operand origins is this tensor's
    along_lanes: int  # UNIFORM, CONTIGUOUS or SCATTERED
    offsets: Ptr  # of each element of a tile


class Scaling(NamedTuple):
    parameters: list[QuantParameter]
    beta: float  # the scale of the sum post-op
    rows_differ: bool


class Sums(NamedTuple):
    """One kind of compensation."""

    partials: PartialSums
    factor: int
    column: int
    offsets: Ptr


@inline
def _load_parameter(parameter: QuantParameter, origin: int, at: int) -> Any:
    """Its values for one vector. Lanes without data may point past the end, so their loads are clamped."""
    start, last = origin + parameter.offsets[at], parameter.size - 1

    def typed(values: Ptr) -> simd.Vec:
        return simd.switch(
            parameter.along_lanes,
            [
                lambda: simd.splat(values[simd.minimum(start, last)], "f32"),
                lambda: load(values + start, parameter.size - start),
                lambda: simd.gather(values, simd.minimum(load_raw(parameter.offsets + at) + origin, last)),
            ],
        )

    return simd.by_dtype(parameter.dtype, parameter.values, typed)


@compiled
def load_parameters(scaling: Scaling, origin: Ptr, scratch: Ptr) -> None:
    """Compute the factors, shifts and weights of the tile at `origin`."""
    for at in range(0, TILE if scaling.rows_differ else LANES, LANES):
        factor, shift, weight = simd.splat(1.0), -simd.zeros(), simd.splat(scaling.beta)  # x + -0 is x
        for i in range(length(scaling.parameters)):
            parameter = scaling.parameters[i]
            value = _load_parameter(parameter, origin[parameter.column], at)
            if parameter.role == SRC_SCALE:
                factor *= value
            elif parameter.role == DST_SCALE:
                factor, weight = factor / value, weight / value
            elif parameter.role == SRC_ZERO_POINT:
                shift -= value * factor
            else:
                shift += value - value * weight
        store(scratch + FACTORS + at, factor)
        store(scratch + SHIFTS + at, shift)
        store(scratch + WEIGHTS + at, weight)


@compiled
def clear_sums(sums: list[Sums], thread: int) -> None:
    for i in range(length(sums)):
        clear_row(sums[i].partials, thread)


@compiled
def clear_totals(scratch: Ptr) -> None:
    for at in range(0, TILE, LANES):
        store(scratch + TOTALS + at, simd.zeros())


@compiled
def flush_totals(sums: list[Sums], thread: int, origin: Ptr, scratch: Ptr) -> None:
    """Add what the tiles at `origin` have summed to this thread's partial sums."""
    totals = simd.view(scratch + TOTALS, "s32")
    for i in range(length(sums)):
        partials = own_row(sums[i].partials, thread) + origin[sums[i].column]
        for at in range(TILE):
            if totals[at]:  # lanes without data may point past the end
                partials[sums[i].offsets[at]] += totals[at] * sums[i].factor
    clear_totals(scratch)


@compiled
def write_sums(sums: list[Sums], team: Team) -> None:
    for i in range(length(sums)):
        collect(sums[i].partials, team)
