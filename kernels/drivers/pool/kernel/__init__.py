"""pool in numba."""

from collections.abc import Callable

from opsweep.kernels.copy.staging import Staging
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import buffer
from opsweep.kernels.spec.layouts import Layout, from_tag, same_places

from ..problem import Pool
from . import whole
from .windowed import Windowed


def _workable(layout: Layout) -> Layout:
    """Channels last, planes, or blocks of channels. Any other layout is staged."""
    tags = ("axb", "abx") if layout.dims[1] > 1 else ("abx",)  # one channel leaves the lanes to the images
    candidates = [from_tag(layout.dims, tag) for tag in (*tags, f"aBx{layout.axes[-1].size}b")]
    return next((known for known in candidates if same_places(known, layout)), candidates[0])


def prepare(problem: Pool, tensors: Tensors) -> Callable[[], None]:
    if not problem.shape.mb:
        return lambda: None
    layout, staging = _workable(tensors.layout("src" if problem.is_forward else "diff_src")), Staging(tensors)
    planner = (whole.WholePlanes if whole.suits(problem, layout) else Windowed)(problem, tensors, layout)
    # Where the maxima are: what training saves, and what the backward pass starts from.
    marks = planner.marks() if problem.alg == "max" and problem.dir != "FWD_I" else None
    if problem.is_forward:
        tensors.choose("dst", layout.tag)
        dst = staging.array("dst", layout.tag) if planner.direct else tensors["dst"]
        return staging.around(planner.run(staging.array("src", layout.tag), dst, marks, is_backward=False))
    diff_dst, diff_src = (staging.array(name, layout.tag) for name in ("diff_dst", "diff_src"))
    if marks is not None:
        unused = buffer(diff_dst.shape, problem.dt.dst)
        planner.run(staging.array("src", layout.tag), unused, marks, is_backward=False)()
    return staging.around(planner.run(diff_dst, diff_src, marks, is_backward=True))
