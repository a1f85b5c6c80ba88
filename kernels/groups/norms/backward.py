"""The backward pass of lnorm and bnorm in numba.

With c = x - mean, r = 1 / sqrt(variance + eps) and g = dy * scale, all forms share

    dx = r * g - r * mean(g) - c * r^3 * mean(g * c)

of which given statistics leave the first term. A scale for each group is kept out of g, and joins r.
"""

from typing import NamedTuple

from ... import simd
from ...copy.partials import PartialSums, clear_row, collect, own_row
from ...simd import Ptr, Team, Vec, compiled, fma, inline, select
from ..block import SUM, Block, Totals, for_each_block
from ..spots import Groups, Spot
from ..walk import Style, Walk
from .forward import Form, reciprocal_deviation


class Backward(NamedTuple):
    walk: Walk
    src: Ptr
    diff_dst: Ptr
    diff_src: Ptr
    diff_src_1: Ptr
    marks: Ptr
    mean: Ptr
    variance: Ptr
    scale: Ptr
    diff_scale: Ptr
    diff_shift: Ptr
    epsilon: float
    # For the gradients of a scale and a shift that vary within a group, which are sums across groups.
    scale_sums: PartialSums
    shift_sums: PartialSums


@inline
def _backward(plan: Backward, team: Team, style: Style, form: Form) -> None:
    scale_sums, shift_sums = own_row(plan.scale_sums, team.thread), own_row(plan.shift_sums, team.thread)

    def statistics(groups: Groups) -> list[Vec]:
        r = reciprocal_deviation(groups, groups.read(plan.variance), plan.epsilon)
        return [groups.read(plan.mean), r, r * groups.read(plan.scale) if form.per_group else r]

    def gradient(spot: Spot) -> tuple[Vec, Vec]:
        """dy and g."""
        dy = spot.load(plan.diff_dst)
        if form.marks:
            dy = select(simd.mask_of(spot.mark(plan.marks)[0]), dy, 0.0)
        return dy, dy if form.per_group else dy * spot.along(plan.scale)

    def put(spot: Spot, dy: Vec, dx: Vec) -> None:
        spot.store(plan.diff_src, dx)
        if form.adds:
            spot.store(plan.diff_src_1, dy)

    def add(spot: Spot, totals: Totals, mean: Vec, r: Vec, factor: Vec) -> Totals:
        (dy, g), centred = gradient(spot), spot.load(plan.src) - mean
        if form.gradients and not form.per_group:
            spot.tally(scale_sums, lambda total: fma(dy, centred * r, total))
            spot.tally(shift_sums, lambda total: total + dy)
        if form.given:
            put(spot, dy, g * factor)
        return totals[0] + g, fma(g, centred, totals[1])

    def terms(groups: Groups, r: Vec, factor: Vec, total: Vec, moment: Vec) -> list[Vec]:
        if form.gradients and form.per_group:
            groups.write(plan.diff_scale, moment * r)
            groups.write(plan.diff_shift, total)
        share = -factor / plan.walk.group_size
        return [share * total, share * (moment * r * r)]

    def finish(spot: Spot, mean: Vec, factor: Vec, level: Vec, slope: Vec) -> None:
        spot.expect(plan.src, plan.diff_dst)
        dy, g = gradient(spot)
        put(spot, dy, fma(g, factor, fma(spot.load(plan.src) - mean, slope, level)))

    def scale_only(spot: Spot, factor: Vec) -> None:
        dy, g = gradient(spot)
        put(spot, dy, g * factor)

    def differentiate(block: Block) -> None:
        mean, r, factor = block.derive(statistics)
        if form.given and not form.gradients:
            block.each(scale_only, factor)
            return
        corrections = block.derive(terms, r, factor, *block.reduce([SUM, SUM], add, mean, r, factor))
        if not form.given:
            block.each(finish, mean, factor, *corrections)

    for_each_block(plan.walk, team, style, differentiate)


@compiled
def backward(plan: Backward, team: Team, *, style: Style, form: Form, tallied: bool) -> None:
    if tallied:
        clear_row(plan.scale_sums, team.thread)
        clear_row(plan.shift_sums, team.thread)
    _backward(plan, team, style, form)
    if tallied:
        simd.barrier(team)
        collect(plan.scale_sums, team)
        collect(plan.shift_sums, team)
