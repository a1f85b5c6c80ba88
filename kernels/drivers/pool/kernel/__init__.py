"""pool in numba."""

from collections.abc import Callable

from opsweep.kernels.copy.staging import Staging
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import buffer
from opsweep.kernels.spec.layouts import Layout, from_tag, same_places

from ..problem import Pool
from . import global_pool
from .windowed import WindowedPlanner


def _compute_layout(layout: Layout) -> Layout:
    """The layout to compute in: channels last, planar (`abx`) or blocked channels. Others are staged."""
    tags = ("axb", "abx") if layout.dims[1] > 1 else ("abx",)  # with one channel, vectorise over images
    candidates = [from_tag(layout.dims, tag) for tag in (*tags, f"aBx{layout.axes[-1].size}b")]
    return next((known for known in candidates if same_places(known, layout)), candidates[0])


def prepare(problem: Pool, tensors: Tensors) -> Callable[[], None]:
    if not problem.shape.mb:
        return lambda: None
    layout = _compute_layout(tensors.layout("src" if problem.is_forward else "diff_src"))
    planner_type = global_pool.GlobalPlanner if global_pool.suits(problem, layout) else WindowedPlanner
    planner, staging = planner_type(problem, tensors, layout), Staging(tensors)
    # The position of each maximum, which training saves for the backward pass.
    argmax = planner.argmax() if problem.alg == "max" and problem.dir != "FWD_I" else None
    if problem.is_forward:
        tensors.choose("dst", layout.tag)
        dst = staging.array("dst", layout.tag) if planner.direct else tensors["dst"]
        return staging.around(planner.run(staging.array("src", layout.tag), dst, argmax, is_backward=False))
    diff_dst, diff_src = (staging.array(name, layout.tag) for name in ("diff_dst", "diff_src"))
    if argmax is not None:
        unused = buffer(diff_dst.shape, problem.dt.dst)
        planner.run(staging.array("src", layout.tag), unused, argmax, is_backward=False)()
    return staging.around(planner.run(diff_dst, diff_src, argmax, is_backward=True))
