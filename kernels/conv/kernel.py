"""conv in numba: choose the layouts and the algorithm, and list the steps of one call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ...errors import Unsupported
from ..dtypes import Array
from ..epilogue import Grid, Operand, chain, epilogue
from ..epilogue.program import output_of, rounds_down
from ..gemm.results import Result
from ..simd import LANES, buffer, in_turn
from ..workspace import Tensors
from . import pointwise, winograd
from .direct import add_direct
from .gradients import add_gradients, sums_tag
from .passes import Pass, Target
from .problem import Conv
from .staging import Steps, scratch
from .walks import is_aligned


def prepare(problem: Conv, tensors: Tensors) -> Callable[[], None]:
    shape, steps = problem.shape, Steps(tensors.threads)
    for name in {"src", "dst", "diff_src", "diff_dst"}.intersection(tensors):
        tensors.choose(name, "axb")
    tensors.kernel = "direct"
    if "diff_wei" in tensors:
        _add_gradients(steps, problem, tensors)
    elif shape.mb:
        _add_data(steps, problem, tensors)
    return in_turn(steps.calls)


@contextmanager
def _by_pixels(steps: Steps, output: Operand, is_read: bool) -> Iterator[Operand]:
    """The output, or a stand-in if its channels lie apart: a reorder transposes faster than an epilogue."""
    innermost, adjacent = output.layout.axes[-1], output.stride((1,), output.layout.dims) in (0, 1)
    if adjacent or (innermost.dim, innermost.size) == (1, LANES) or output.dtype == "bit":
        yield output
        return
    stand_in = scratch(output.layout.dims, output.dtype, "axb")
    if is_read:
        steps.copy(output, stand_in)
    yield stand_in
    steps.copy(stand_in, output)


def _add_gradients(steps: Steps, problem: Conv, tensors: Tensors) -> None:
    if problem.alg == "wino":
        raise Unsupported("Winograd's algorithm for the gradient by weights")
    tensors.choose("diff_wei", sums_tag(problem.shape))
    src, diff_dst, diff_wei = (Operand.of(tensors, name) for name in ("src", "diff_dst", "diff_wei"))
    diff_bia = Operand.of(tensors, "diff_bia") if "diff_bia" in tensors else None
    if problem.shape.mb:
        add_gradients(steps, problem.shape, src, diff_dst, diff_wei, diff_bia)
    else:
        steps.calls += [partial(target.array.fill, 0) for target in (diff_wei, diff_bia) if target]


def _add_data(steps: Steps, problem: Conv, tensors: Tensors) -> None:
    """Forward, or backward by data."""

    def constants(*names: str) -> list[Array | None]:
        return [problem.per_channel(tensors.logical(name)) if name in tensors else None for name in names]

    source, name = ("src", "dst") if problem.is_forward else ("diff_dst", "diff_src")
    work = Pass(
        problem.shape,
        Operand.of(tensors, source),
        Operand.of(tensors, "wei"),
        may_prepare=tensors.specs["wei"].is_open,
        backward=not problem.is_forward,
        zero_points=tensors.logical("src_zero_points") if "src_zero_points" in tensors else None,
    )
    add = _algorithm(problem.alg, work)
    tensors.kernel = "direct" if add is add_direct else "winograd"
    *factors, bias = constants("src_scales", "wei_scales", "bia")
    fused, final = problem.fused_shape, output_of(problem, tensors, name)
    if not fused and (grid := pointwise.grid_for(work, final)):
        tensors.kernel, scales = "pointwise", [factor[None] for factor in factors if factor is not None]
        result = Result(problem, tensors, name, grid, scales, None if bias is None else bias[None])
        pointwise.add_pointwise(steps, work, result)
        return
    with _by_pixels(steps, final, bool(problem.post_ops.sums)) as output:
        middle = scratch(problem.shape.dst_dims, problem.dt.dst, "axb") if fused else output
        add(steps, work, _target(problem, tensors, work, middle, factors, bias))
        if fused:
            *factors, bias = constants("dst_scales", "attr_post_op_dw_wei_scales", "dw_bia")
            work = Pass(fused, middle, Operand.of(tensors, "dw_wei"), may_prepare=True)
            add_direct(steps, work, _target(problem, tensors, work, output, factors, bias, stage=1))


def _target(
    problem: Conv,
    tensors: Tensors,
    work: Pass,
    output: Operand,
    factors: Sequence[Array | None] = (),
    bias: Array | None = None,
    stage: int = 0,
) -> Target:
    total, start = work.arithmetic.total, buffer(work.groups * work.columns)
    if bias is not None and total == "f32" and all(factor is None for factor in factors):
        start[:], bias = bias.ravel(), None
    grid = Grid((), (0, *range(2, work.shape.rank)), (1,), is_aligned(work))
    finish = epilogue(
        problem,
        tensors,
        grid,
        accumulator=total,
        factors=factors,
        bias=bias,
        stage=stage,
        into=output,
    )
    dims = output.layout.dims
    has_rows = output.layout.padded == dims and output.stride(grid.columns, dims) in (0, 1)
    pitch = (output.stride(grid.rows, dims) or 0) * has_rows
    operations = [*chain.affine(factors, bias), *chain.attributes(problem, tensors, output, stage)]
    return Target(
        output, finish, start, pitch, bool(pitch) and not (operations or rounds_down(problem, output))
    )


def _algorithm(asked: str, work: Pass) -> Callable[[Steps, Pass, Target], None]:
    obstacle = winograd.obstacle(work)
    if asked == "wino" and obstacle:
        raise Unsupported(obstacle)
    wins = asked == "auto" and not obstacle and winograd.wins(work)
    return winograd.add_winograd if asked == "wino" or wins else add_direct
