"""The forward pass of lnorm and bnorm in numba."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ... import simd
from ...simd import Ptr, Team, Vec, compiled, fma, inline, loop, maximum, select, sqrt, when
from ..block import SUM, Block, Slot, Totals, for_each_block
from ..spots import Groups, Spot
from ..walk import Style, Walk

# Sums about a pivot lose this many times the rounding error, at most. Beyond it they are taken again.
WORST_CANCELLATION = 8


@dataclass(frozen=True)
class Form:
    """What a kernel is compiled for."""

    per_group: bool  # scale and shift have a value for each group, and not for each element of one
    given: bool  # mean and variance are inputs
    centred: bool = True  # or else the mean is taken to be 0
    adds: bool = False  # a second source
    relu: str = ""  # `plain` or `leaky`
    marks: bool = False  # notes where the result is positive, or reads that
    gradients: bool = False  # of scale and shift


class Forward(NamedTuple):
    walk: Walk
    src: Ptr
    src_1: Ptr
    dst: Ptr
    marks: Ptr
    mean: Ptr
    variance: Ptr
    scale: Ptr
    shift: Ptr
    epsilon: float
    slope: float


def reciprocal_deviation(groups: Groups, variance: Vec, epsilon: float) -> Vec:
    """0 for the groups that are padding, so that their results are 0."""
    return select(groups.live, 1 / sqrt(variance + epsilon), 0.0)


def _measure(block: Block, plan: Forward) -> list[Slot]:
    """Each group's mean and variance, in one pass: from sums about its first element.

    Where that element is an outlier, a second pass takes the sums about the mean that the first found.
    """
    again, size = simd.stack(1, "s64"), plan.walk.group_size

    def usable(_: Groups, x: Vec) -> list[Vec]:
        return [select(abs(x) < math.inf, x, 0.0), x]

    def add(spot: Spot, totals: Totals, pivot: Vec) -> Totals:
        deviation = spot.load(plan.src) - pivot
        return totals[0] + deviation, fma(deviation, deviation, totals[1])

    def moments(groups: Groups, pivot: Vec, total: Vec, squares: Vec) -> list[Vec]:
        drift, squares = total / size, squares / size
        variance = fma(-drift, drift, squares)
        with when(simd.any_lane(groups.live & (squares > variance * WORST_CANCELLATION))):
            again[0] = 1
        return [pivot + drift, maximum(0.0, variance)]

    def attempt(_: object) -> None:
        with when(again[0]):
            again[0] = 0
            block.derive(moments, mean, *block.reduce([SUM, SUM], add, mean), into=[mean, variance])

    mean, variance = block.derive(usable, block.first_elements(plan.src))
    again[0] = 1
    loop(2, attempt)
    return [mean, variance]


def _measure_squares(block: Block, plan: Forward) -> list[Slot]:
    def add(spot: Spot, totals: Totals) -> Totals:
        x = spot.load(plan.src)
        return (fma(x, x, totals[0]),)

    return block.derive(
        lambda _, total: [simd.zeros(), total / plan.walk.group_size], *block.reduce([SUM], add)
    )


@inline
def _forward(plan: Forward, team: Team, style: Style, form: Form) -> None:
    # Bytes have no digits to lose by it, and their conversions leave no time for a subtraction.
    mean_in_shift = form.per_group and plan.src.itemsize == 1

    def factors(groups: Groups, *measured: Vec) -> list[Vec]:
        mean, variance = measured or (groups.read(plan.mean), groups.read(plan.variance))
        if measured:
            groups.write(plan.mean, mean)
            groups.write(plan.variance, variance)
        factor = reciprocal_deviation(groups, variance, plan.epsilon)
        if not form.per_group:
            return [mean, factor]
        factor, shift = factor * groups.read(plan.scale), groups.read(plan.shift)
        return [mean, factor, fma(-mean, factor, shift) if mean_in_shift else shift]

    def apply(spot: Spot, mean: Vec, factor: Vec, *shift: Vec) -> None:
        if not form.given:
            spot.expect(plan.src)
        y = spot.load(plan.src) - mean if form.centred and not mean_in_shift else spot.load(plan.src)
        y = (
            fma(y, factor, *shift)
            if shift
            else fma(y * factor, spot.along(plan.scale), spot.along(plan.shift))
        )
        if form.adds:
            y += spot.load(plan.src_1)
        if form.marks:
            spot.mark(plan.marks)[0] = simd.bits_of(y > 0)
        if form.relu:
            y = maximum(0.0, y) if form.relu == "plain" else select(y > 0, y, y * plan.slope)
        spot.put(plan.dst, y)

    def normalise(block: Block) -> None:
        measured = [] if form.given else (_measure if form.centred else _measure_squares)(block, plan)
        block.each(apply, *block.derive(factors, *measured))

    for_each_block(plan.walk, team, style, normalise)


@compiled
def forward(plan: Forward, team: Team, *, style: Style, form: Form) -> None:
    _forward(plan, team, style, form)
