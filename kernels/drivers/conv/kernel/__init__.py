"""conv in numba: choose the algorithm, and list the steps of one call."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from opsweep.errors import Unsupported
from opsweep.kernels.epilogue import Grid, Operand, chain
from opsweep.kernels.epilogue.program import output_of, rounds_down
from opsweep.kernels.gemm.results import Result
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import LANES, buffer, in_turn
from opsweep.kernels.spec.dtypes import Array

from ..problem import Conv
from . import pointwise, winograd
from .backward_weights import planning as gradients
from .common.images import Steps, for_one_image, scratch
from .common.passes import UNCACHED_BYTES, Pass, Target
from .direct.planning import add_direct
from .layouts import choose_layouts
from .narrow import backward_weights as narrow_gradients
from .narrow.data import add_narrow
from .narrow.groups import groups_of

Algorithm = Callable[[Steps, Pass, Target], None]


def prepare(problem: Conv, tensors: Tensors) -> Callable[[], None]:
    steps, tensors.kernel = Steps(tensors.threads), "direct"
    choose_layouts(problem, tensors)
    if "diff_wei" in tensors:
        _add_gradients(steps, problem, tensors)
    elif problem.shape.mb:
        _add_data(steps, problem, tensors)
    return in_turn(steps.calls)


def _add_gradients(steps: Steps, problem: Conv, tensors: Tensors) -> None:
    if problem.alg == "wino":
        raise Unsupported("Winograd's algorithm for the gradient by weights")
    shape, dt = problem.shape, problem.dt
    if groups := narrow_gradients.groups_of(shape, dt.src):
        add, tag = partial(narrow_gradients.add_gradients, groups), narrow_gradients.sums_tag(shape, groups)
    else:
        add, tag = partial(gradients.add_gradients), gradients.sums_tag(shape, dt.src, dt.dst)
    tensors.choose("diff_wei", tag)
    src, diff_dst, diff_wei = (Operand.of(tensors, name) for name in ("src", "diff_dst", "diff_wei"))
    diff_bia = Operand.of(tensors, "diff_bia") if "diff_bia" in tensors else None
    if shape.mb:
        with steps.writing(diff_wei, tag) as sums:
            add(steps, shape, src, diff_dst, sums, diff_bia)
    else:
        steps.calls += [partial(target.array.fill, 0) for target in (diff_wei, diff_bia) if target]


def _add_data(steps: Steps, problem: Conv, tensors: Tensors) -> None:
    """Forward, or backward by data."""
    work, name = _pass(steps, problem, tensors), "dst" if problem.is_forward else "diff_src"
    add, final = _algorithm(problem.alg, work), output_of(problem, tensors, name)
    if add is winograd.add_winograd:
        tensors.kernel = "winograd"
    if not problem.fused_shape and (grid := pointwise.grid_for(work, final)):
        *factors, bias = (each if each is None else each[None] for each in _constants(problem, tensors, 0))
        tensors.kernel, scales = "pointwise", [factor for factor in factors if factor is not None]
        pointwise.add_pointwise(steps, work, Result(problem, tensors, name, grid, scales, bias))
        return
    with _by_pixels(steps, final, bool(problem.post_ops.sums)) as output:
        if problem.fused_shape:
            _add_fused(steps, problem, tensors, add, work, output)
        else:
            add(steps, work, _target(problem, tensors, work, output, 0))


def _add_fused(
    steps: Steps, problem: Conv, tensors: Tensors, add: Algorithm, work: Pass, output: Operand
) -> None:
    """If no cache would hold all that lies between the two passes, they alternate image by image."""
    assert problem.fused_shape
    dims, dtype = problem.shape.dst_dims, problem.dt.dst
    middle = scratch(dims, dtype, "axb")
    second = Pass(problem.fused_shape, middle, Operand.of(tensors, "dw_wei"), may_prepare=True)
    add_second = _algorithm("direct", second)
    by_image = (add, add_second) == (add_direct, add_narrow) and middle.array.nbytes > UNCACHED_BYTES / 2
    if by_image:
        middle = for_one_image(middle)
    work, second = replace(work, by_image=by_image), replace(second, source=middle, by_image=by_image)
    add(steps, work, _target(problem, tensors, work, middle, 0))
    add_second(steps, second, _target(problem, tensors, second, output, 1))
    if by_image:
        steps.alternate(problem.shape.mb)


def _pass(steps: Steps, problem: Conv, tensors: Tensors) -> Pass:
    work = Pass(
        problem.shape,
        Operand.of(tensors, "src" if problem.is_forward else "diff_dst"),
        Operand.of(tensors, "wei"),
        may_prepare=tensors.specs["wei"].is_open,
        backward=not problem.is_forward,
    )
    if "src_zero_points" not in tensors:
        return work
    if work.arithmetic.accumulator == "s32":
        return replace(work, zero_points=tensors.logical("src_zero_points"))
    # The source is converted to f32 in any case, and loses its zero point on the way.
    centred = scratch(problem.shape.src_dims, "f32", "axb")
    steps.copy(work.source, centred, Operand.of(tensors, "src_zero_points"))
    return replace(work, source=centred)


def _algorithm(asked: str, work: Pass) -> Algorithm:
    obstacle = winograd.obstacle(work)
    if asked == "wino" and obstacle:
        raise Unsupported(obstacle)
    if asked == "wino" or (asked == "auto" and not obstacle and winograd.wins(work)):
        return winograd.add_winograd
    return add_narrow if groups_of(work) else add_direct


def _by_pixels(steps: Steps, output: Operand, is_read: bool) -> AbstractContextManager[Operand]:
    """The output, or a stand-in if its channels lie apart: a reorder transposes faster than an epilogue."""
    innermost, adjacent = output.layout.axes[-1], output.stride((1,), output.layout.dims) in (0, 1)
    if adjacent or (innermost.dim, innermost.size) == (1, LANES) or output.dtype == "bit":
        return nullcontext(output)
    return steps.writing(output, "axb", is_read=is_read)


def _constants(problem: Conv, tensors: Tensors, stage: int) -> list[Array | None]:
    """Two factors of the sums, and the bias. Stage 1 is a `dw` post-op."""
    names = (
        ("dst_scales", "attr_post_op_dw_wei_scales", "dw_bia")
        if stage
        else ("src_scales", "wei_scales", "bia")
    )
    return [problem.per_channel(tensors.logical(name)) if name in tensors else None for name in names]


def _target(problem: Conv, tensors: Tensors, work: Pass, output: Operand, stage: int) -> Target:
    *factors, bias = _constants(problem, tensors, stage)
    start = buffer(work.groups * work.columns + LANES)
    if (
        bias is not None
        and work.arithmetic.accumulator == "f32"
        and all(factor is None for factor in factors)
    ):
        start[: bias.size], bias = bias.ravel(), None
    is_aligned = work.groups == 1 or work.columns % LANES == 0 or bool(groups_of(work))
    grid = Grid((0,), tuple(range(2, work.shape.rank)), (1,), is_aligned)
    operations = [*chain.affine(factors, bias), *chain.attributes(problem, tensors, output, stage)]
    return Target(output, grid, operations, rounds_down(problem, output), start)
