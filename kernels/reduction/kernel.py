"""reduction in numba."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..groups.block import SUM, Block, Fold, Spot, Totals, for_each_block
from ..groups.results import group_epilogue, unblocked
from ..groups.walk import Style, Walk, route
from ..simd import (
    Ptr,
    Team,
    Vec,
    compiled,
    fma,
    inline,
    launch,
    maximum,
    minimum,
    pointer,
    select,
    sqrt,
)
from ..simd.maths import power
from ..staging import Staging
from ..workspace import Tensors
from .problem import Reduction

FOLDS = {
    "mul": Fold(operator.mul, 1.0),
    # NaN wins, whichever side it is on.
    "max": Fold(lambda total, x: select(x == x, maximum(x, total), x), -math.inf),
    "min": Fold(lambda total, x: select(x == x, minimum(x, total), x), math.inf),
}


class Plan(NamedTuple):
    walk: Walk
    src: Ptr
    p: float
    # A total becomes (max(total, floor) + addend) / divisor, and then perhaps its root.
    floor: float
    addend: float
    divisor: float


@inline
def _reduce(plan: Plan, team: Team, style: Style, term: str, root: bool) -> None:
    fold = FOLDS.get(term, SUM)

    def add(spot: Spot, totals: Totals) -> Totals:
        x = spot.load(plan.src)
        if term == "square":
            return (fma(x, x, totals[0]),)
        if term in ("abs", "power"):
            x = abs(x) if term == "abs" else power(abs(x), plan.p)
        return (fold.combine(totals[0], x),)

    def complete(_: object, total: Vec) -> list[Vec]:
        total = (maximum(plan.floor, total) + plan.addend) / plan.divisor
        return [total if not root else sqrt(total) if term == "square" else power(total, 1 / plan.p)]

    def finish(block: Block) -> None:
        block.finish_groups(*block.derive(complete, *block.reduce([fold], add)))

    for_each_block(plan.walk, team, style, finish)


@compiled
def reduce(plan: Plan, team: Team, *, style: Style, term: str, root: bool) -> None:
    _reduce(plan, team, style, term, root)


def prepare(problem: Reduction, tensors: Tensors) -> Callable[[], None]:
    layout, staging = unblocked(tensors.layout("src")), Staging(tensors)
    if 0 in layout.dims:
        return lambda: None
    src = pointer(staging.array("src", layout.tag))
    way = route(layout, problem.axes, tensors, passes=1, epilogue=group_epilogue(problem, tensors, layout))
    term = problem.alg if problem.alg in FOLDS else "sum"
    floor, addend, root = -math.inf, -0.0, False
    if problem.is_norm:
        term = {1.0: "abs", 2.0: "square"}.get(problem.p, "power")
        root = "power" not in problem.alg and problem.p > 1
        floor, addend = (problem.eps, addend) if problem.alg.endswith("max") else (floor, problem.eps)
    divisor = float(problem.terms if problem.alg == "mean" else 1)
    plan = Plan(way.walk, src, problem.p, floor, addend, divisor)
    return staging.around(launch(reduce, plan, way.threads, style=way.style, term=term, root=root))
