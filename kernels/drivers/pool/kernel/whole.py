"""Global pooling. Its one window makes each plane a group, so it walks as the reductions do."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from opsweep.kernels.groups.block import MAXIMUM, MINIMUM, SUM, Block, Totals, for_each_block
from opsweep.kernels.groups.results import group_epilogue
from opsweep.kernels.groups.spots import Groups, Spot
from opsweep.kernels.groups.walk import Style, Walk, route
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import (
    LANES,
    Ptr,
    Team,
    Vec,
    buffer,
    compiled,
    inline,
    launch,
    maximum,
    minimum,
    pointer,
    select,
)
from opsweep.kernels.spec.dtypes import Array, is_integer, limits
from opsweep.kernels.spec.layouts import Layout

from ..problem import Pool
from .windowed import TERMS_IN_S16

MOST_PIXELS = 2**24  # f32 holds the position of each


class Plan(NamedTuple):
    walk: Walk
    planes: Ptr  # src or diff_src
    pooled: Ptr  # dst or diff_dst
    marks: Ptr  # where in its plane each maximum is
    lowest: float


@inline
def _forward(plan: Plan, team: Team, style: Style, is_max: bool, marks: bool) -> None:
    def add(spot: Spot, totals: Totals) -> Totals:
        x = spot.load(plan.planes)
        return (maximum(x, totals[0]) if is_max else totals[0] + x,)

    def complete(groups: Groups, total: Vec) -> list[Vec]:
        result = maximum(total, plan.lowest) if is_max else total / plan.walk.group_size
        if style.direct:
            groups.write(plan.pooled, result)
        return [result]

    def find(spot: Spot, firsts: Totals, top: Vec) -> Totals:
        return (select(spot.load(plan.planes) == top, minimum(spot.positions, firsts[0]), firsts[0]),)

    def note(groups: Groups, top: Vec, first: Vec) -> list[Vec]:
        groups.write(plan.marks, select(top > plan.lowest, first, math.inf))
        return []

    def pool(block: Block) -> None:
        (result,) = block.derive(complete, *block.reduce([MAXIMUM if is_max else SUM], add))
        if marks:
            block.derive(note, result, *block.reduce([MINIMUM], find, result))
        if not style.direct:
            block.finish_groups(result)

    for_each_block(plan.walk, team, style, pool)


@inline
def _backward(plan: Plan, team: Team, style: Style, is_max: bool) -> None:
    def read(groups: Groups) -> list[Vec]:
        dy = groups.read(plan.pooled)
        return [dy, groups.read(plan.marks)] if is_max else [dy / plan.walk.group_size]

    def spread(spot: Spot, dy: Vec, *mark: Vec) -> None:
        spot.store(plan.planes, select(spot.positions == mark[0], dy, 0.0) if is_max else dy)

    for_each_block(plan.walk, team, style, lambda block: block.each(spread, *block.derive(read)))


@compiled
def forward(plan: Plan, team: Team, *, style: Style, is_max: bool, marks: bool) -> None:
    _forward(plan, team, style, is_max, marks)


@compiled
def backward(plan: Plan, team: Team, *, style: Style, is_max: bool) -> None:
    _backward(plan, team, style, is_max)


def suits(problem: Pool, layout: Layout) -> bool:
    axes, pixels, innermost = problem.shape.axes, math.prod(layout.dims[2:]), layout.axes[-1]
    covers = all(
        (axis.output, axis.kernel, axis.extent, axis.pad) == (1, axis.input, axis.input, 0) for axis in axes
    )
    # Windows take bytes two or four to a lane, where there are channels enough.
    packs = is_integer(problem.dt.src) and innermost.dim == 1 and innermost.size >= 4 * LANES
    if not covers or pixels > MOST_PIXELS or (packs and pixels <= TERMS_IN_S16):
        return False
    return problem.only_pools or layout.padded == layout.dims


class WholePlanes:
    """Plans the kernels, as `Windowed` does."""

    def __init__(self, problem: Pool, tensors: Tensors, layout: Layout) -> None:
        self.problem, self.tensors = problem, tensors
        self.layout = replace(layout, dims=layout.padded)  # the padding pools to 0, as it must
        self.direct = problem.only_pools

    def marks(self) -> Array:
        return buffer(self.layout.dims[:2])

    def run(self, read: Array, written: Array, marks: Array | None, is_backward: bool) -> Callable[[], None]:
        problem, is_max = self.problem, self.problem.alg == "max"
        planes, pooled = (written, read) if is_backward else (read, written)
        way = route(
            self.layout,
            tuple(range(2, len(self.layout.dims))),
            self.tensors,
            passes=1 if is_backward or marks is None else 2,
            epilogue=None if self.direct else group_epilogue(problem, self.tensors, self.layout),
        )
        plan = Plan(
            walk=way.walk,
            planes=pointer(planes),
            pooled=pointer(pooled if self.direct else buffer(0)),
            marks=pointer(buffer(0) if marks is None else marks),
            lowest=limits(problem.dt.dst)[0],
        )
        if is_backward:
            return launch(backward, plan, way.threads, style=way.style, is_max=is_max)
        return launch(forward, plan, way.threads, style=way.style, is_max=is_max, marks=marks is not None)
