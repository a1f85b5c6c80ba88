"""softmax in numba."""

from collections.abc import Callable
from typing import NamedTuple

from ...copy.staging import Staging
from ...epilogue import dropout
from ...groups.block import MAXIMUM, SUM, Block, Totals, for_each_block
from ...groups.results import results, walkable
from ...groups.spots import Spot
from ...groups.walk import STREAK, Style, Walk, route
from ...harness.workspace import Tensors
from ...simd import Ptr, Team, Vec, compiled, fma, in_turn, inline, launch, maximum, pointer
from ...simd.maths import exp, exp_nonpositive, log
from .problem import Softmax


class Forward(NamedTuple):
    walk: Walk
    src: Ptr
    dst: Ptr
    gain: float


class Backward(NamedTuple):
    walk: Walk
    dst: Ptr
    diff_dst: Ptr
    diff_src: Ptr


@inline
def _forward(plan: Forward, team: Team, style: Style, is_log: bool, waits_in_dst: bool) -> None:
    # Narrow types are converted once. Columns are read once, since their lines may evict each other.
    rereads = style.rows and plan.src.dtype == "f32"
    source = (lambda spot: spot.load(plan.src)) if rereads else Spot.kept

    hold: Callable[[Spot, Vec], None] = Spot.keep
    held: Callable[[Spot], Vec] = Spot.kept
    if waits_in_dst:
        hold, held = (lambda spot, x: spot.store(plan.dst, x)), lambda spot: spot.load(plan.dst)

    def find_top(spot: Spot, tops: Totals) -> Totals:
        x = spot.load(plan.src)
        if not rereads:
            spot.keep(x)
        return (maximum(x, tops[0]),)

    def add_powers(spot: Spot, totals: Totals, top: Vec) -> Totals:
        spot.expect(plan.src, always=True)
        power = exp_nonpositive(source(spot) - top)
        if not is_log:
            hold(spot, power)
        return (totals[0] + power,)

    def put_logarithm(spot: Spot, top: Vec, offset: Vec) -> None:
        spot.put(plan.dst, (source(spot) - top - offset) * plan.gain)

    def normalise(block: Block) -> None:
        (top,) = block.reduce([MAXIMUM], find_top)  # a NaN that it loses, the sum will not
        (total,) = block.reduce([SUM], add_powers, top)
        if is_log:
            (offset,) = block.derive(lambda _, total: [log(total)], total)
            block.each(put_logarithm, top, offset)
        else:
            (factor,) = block.derive(lambda _, total: [plan.gain / total], total)
            block.each(lambda spot, factor: spot.put(plan.dst, held(spot) * factor), factor)

    for_each_block(plan.walk, team, style, normalise)


@inline
def _backward(plan: Backward, team: Team, style: Style, is_log: bool) -> None:
    def add(spot: Spot, totals: Totals) -> Totals:
        dy = spot.load(plan.diff_dst)
        return (totals[0] + dy if is_log else fma(dy, spot.load(plan.dst), totals[0]),)

    def finish(spot: Spot, total: Vec) -> None:
        spot.expect(plan.dst, plan.diff_dst)
        y, dy = spot.load(plan.dst), spot.load(plan.diff_dst)
        spot.store(plan.diff_src, fma(exp(y), -total, dy) if is_log else y * (dy - total))

    for_each_block(plan.walk, team, style, lambda block: block.each(finish, *block.reduce([SUM], add)))


@compiled
def forward(plan: Forward, team: Team, *, style: Style, is_log: bool, waits_in_dst: bool) -> None:
    _forward(plan, team, style, is_log, waits_in_dst)


@compiled
def backward(plan: Backward, team: Team, *, style: Style, is_log: bool) -> None:
    _backward(plan, team, style, is_log)


def _prepare_forward(problem: Softmax, tensors: Tensors, staging: Staging) -> Callable[[], None]:
    multiplier, draw = dropout.factors(problem.dropout, tensors) if problem.dropout else (None, None)
    layout, epilogue, gain = results(problem, tensors, tensors.layout("src"), (problem.axis,), multiplier)
    src = staging.array("src", layout.tag)
    dst = src if epilogue else staging.array("dst", layout.tag)
    walk, style, threads = route(layout, (problem.axis,), tensors, passes=3, tiled=True, epilogue=epilogue)
    # Powers that wait in dst fetch its lines while there is other work to do. Short rows would straddle them.
    may_wait = style.rows and style.direct and problem.ddt == "f32" and not (style.streams or problem.is_log)
    waits_in_dst = may_wait and (not style.ragged or walk.line >= STREAK)
    plan = Forward(walk, pointer(src), pointer(dst), gain)
    run = launch(forward, plan, threads, style=style, is_log=problem.is_log, waits_in_dst=waits_in_dst)
    return in_turn([draw, run]) if draw else run


def _prepare_backward(problem: Softmax, tensors: Tensors, staging: Staging) -> Callable[[], None]:
    layout = walkable(tensors.layout("dst"), (problem.axis,))
    pointers = [pointer(staging.array(name, layout.tag)) for name in ("dst", "diff_dst", "diff_src")]
    walk, style, threads = route(layout, (problem.axis,), tensors, passes=2)
    return launch(backward, Backward(walk, *pointers), threads, style=style, is_log=problem.is_log)


def prepare(problem: Softmax, tensors: Tensors) -> Callable[[], None]:
    if 0 in problem.shape:
        return lambda: None
    staging = Staging(tensors)
    return staging.around(
        (_prepare_forward if problem.is_forward else _prepare_backward)(problem, tensors, staging)
    )
