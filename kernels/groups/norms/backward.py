"""The backward pass of lnorm and bnorm in numba.

With c = x - mean, r = 1 / sqrt(variance + eps) and g = dy * scale, all forms share

    dx = r * g - r * mean(g) - c * r^3 * mean(g * c)

With global statistics only the first term remains, and an RMS norm lacks the second. A per-group scale
(bnorm) is folded into r, and not g.
"""

from typing import NamedTuple

from ... import simd
from ...copy.partials import PartialSums, clear_row, collect, own_row
from ...simd import Ptr, Team, Vec, compiled, fma, inline, select
from ..block import SUM, Block, Totals, for_each_block
from ..cursors import Cursor, Groups
from ..walk import Style, Walk
from .forward import NormVariant, inverse_std


class NormBackwardPlan(NamedTuple):
    walk: Walk
    src: Ptr
    diff_dst: Ptr
    diff_src: Ptr
    diff_src_1: Ptr
    relu_mask: Ptr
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
def _backward(plan: NormBackwardPlan, team: Team, style: Style, variant: NormVariant) -> None:
    scale_sums, shift_sums = own_row(plan.scale_sums, team.thread), own_row(plan.shift_sums, team.thread)

    def statistics(groups: Groups) -> list[Vec]:
        r = inverse_std(groups, groups.read(plan.variance), plan.epsilon)
        return [groups.read(plan.mean), r, r * groups.read(plan.scale) if variant.per_group else r]

    def gradient(cursor: Cursor) -> tuple[Vec, Vec]:
        """dy and g."""
        dy = cursor.load(plan.diff_dst)
        if variant.relu_mask:
            dy = select(simd.mask_of(cursor.mask_word(plan.relu_mask)[0]), dy, 0.0)
        return dy, dy if variant.per_group else dy * cursor.by_position(plan.scale)

    def put(cursor: Cursor, dy: Vec, dx: Vec) -> None:
        cursor.store(plan.diff_src, dx)
        if variant.adds_src_1:
            cursor.store(plan.diff_src_1, dy)

    def add(cursor: Cursor, totals: Totals, mean: Vec, r: Vec, factor: Vec) -> Totals:
        (dy, g), centred = gradient(cursor), cursor.load(plan.src) - mean
        if variant.gradients and not variant.per_group:
            cursor.accumulate(scale_sums, lambda total: fma(dy, centred * r, total))
            cursor.accumulate(shift_sums, lambda total: total + dy)
        if variant.global_stats:
            put(cursor, dy, g * factor)
        return totals[0] + g, fma(g, centred, totals[1])

    def coefficients(groups: Groups, r: Vec, factor: Vec, total: Vec, moment: Vec) -> list[Vec]:
        if variant.gradients and variant.per_group:
            groups.write(plan.diff_scale, moment * r)
            groups.write(plan.diff_shift, total)
        share = -factor / plan.walk.group_size
        return [share * total if variant.centred else simd.zeros(), share * (moment * r * r)]

    def finish(cursor: Cursor, mean: Vec, factor: Vec, intercept: Vec, slope: Vec) -> None:
        cursor.prefetch_next(plan.src, plan.diff_dst)
        dy, g = gradient(cursor)
        put(cursor, dy, fma(g, factor, fma(cursor.load(plan.src) - mean, slope, intercept)))

    def scale_only(cursor: Cursor, factor: Vec) -> None:
        dy, g = gradient(cursor)
        put(cursor, dy, g * factor)

    def differentiate(block: Block) -> None:
        mean, r, factor = block.derive(statistics)
        if variant.global_stats and not variant.gradients:
            block.each(scale_only, factor)
            return
        corrections = block.derive(coefficients, r, factor, *block.reduce([SUM, SUM], add, mean, r, factor))
        if not variant.global_stats:
            block.each(finish, mean, factor, *corrections)

    for_each_block(plan.walk, team, style, differentiate)


@compiled
def backward(
    plan: NormBackwardPlan, team: Team, *, style: Style, variant: NormVariant, partials: bool
) -> None:
    if partials:
        clear_row(plan.scale_sums, team.thread)
        clear_row(plan.shift_sums, team.thread)
    _backward(plan, team, style, variant)
    if partials:
        simd.barrier(team)
        collect(plan.scale_sums, team)
        collect(plan.shift_sums, team)
