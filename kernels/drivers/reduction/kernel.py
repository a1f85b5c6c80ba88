"""reduction in numba."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ... import simd
from ...copy.staging import Staging
from ...groups.block import SUM, Block, Fold, Totals, for_each_block
from ...groups.cursors import Cursor
from ...groups.results import group_epilogue, unblocked
from ...groups.walk import Style, Walk, route
from ...harness.workspace import Tensors
from ...simd import LANES, Ptr, Team, Vec, compiled, fma, inline, launch, maximum, minimum, pointer, select
from ...simd.maths import power
from ...spec.dtypes import limits
from .problem import Reduction

FOLDS = {
    "mul": Fold(operator.mul, 1.0),
    # NaN wins, whichever side it is on.
    "max": Fold(lambda total, x: select(x == x, maximum(x, total), x), -math.inf),
    "min": Fold(lambda total, x: select(x == x, minimum(x, total), x), math.inf),
}


class ReductionPlan(NamedTuple):
    walk: Walk
    src: Ptr
    p: float
    # A total becomes (max(total, floor) + addend) / divisor, and then perhaps its root.
    floor: float
    addend: float
    divisor: float


def _fold_bytes(cursor: Cursor, src: Ptr, term: str) -> Vec:
    """The sum, maximum or minimum of the four bytes in each lane."""
    lowest, highest = limits(src.dtype)
    x = cursor.load_packed(src, {"max": lowest, "min": highest}.get(term, 0))
    if term == "sum":
        sides = simd.bitcast(x, "s32"), simd.splat(0x01010101)
        return simd.widen(simd.dot_u8_s8(simd.zeros("s32"), *(sides if src.dtype == "u8" else sides[::-1])))
    for bits in (16, 8):  # fold the four bytes into the top one
        x = (maximum if term == "max" else minimum)(x, simd.bitcast(simd.bitcast(x, "s32") << bits, x.dtype))
    return simd.widen(simd.bitcast(x, f"{x.dtype[0]}32") >> 24)


@inline
def _reduce(plan: ReductionPlan, team: Team, style: Style, term: str, root: bool) -> None:
    fold = FOLDS.get(term, SUM)

    def add(cursor: Cursor, totals: Totals) -> Totals:
        x = _fold_bytes(cursor, plan.src, term) if style.lanes > LANES else cursor.load(plan.src)
        if term == "square":
            return (fma(x, x, totals[0]),)
        if term in ("abs", "power"):
            x = abs(x) if term == "abs" else power(abs(x), plan.p)
        return (fold.combine(totals[0], x),)

    def complete(_: object, total: Vec) -> list[Vec]:
        total = (maximum(plan.floor, total) + plan.addend) / plan.divisor
        return [total if not root else simd.sqrt(total) if term == "square" else power(total, 1 / plan.p)]

    def finish(block: Block) -> None:
        block.finish_groups(*block.derive(complete, *block.reduce([fold], add)))

    for_each_block(plan.walk, team, style, finish)


@compiled
def reduce(plan: ReductionPlan, team: Team, *, style: Style, term: str, root: bool) -> None:
    _reduce(plan, team, style, term, root)


def prepare(problem: Reduction, tensors: Tensors) -> Callable[[], None]:
    layout, staging = unblocked(tensors.layout("src")), Staging(tensors)
    if 0 in layout.dims:
        return lambda: None
    src = pointer(staging.array("src", layout.tag))
    term = problem.alg if problem.alg in FOLDS else "sum"
    packed = problem.sdt in ("s8", "u8") and term != "mul"
    epilogue = group_epilogue(problem, tensors, layout)
    walk, style, threads = route(layout, problem.axes, tensors, passes=1, packed=packed, epilogue=epilogue)
    floor, addend, root = -math.inf, -0.0, False
    if problem.is_norm:
        term = {1.0: "abs", 2.0: "square"}.get(problem.p, "power")
        root = "power" not in problem.alg and problem.p > 1
        floor, addend = (problem.eps, addend) if problem.alg.endswith("max") else (floor, problem.eps)
    divisor = float(problem.terms if problem.alg == "mean" else 1)
    plan = ReductionPlan(walk, src, problem.p, floor, addend, divisor)
    return staging.around(launch(reduce, plan, threads, style=style, term=term, root=root))
