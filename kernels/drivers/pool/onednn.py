"""pool by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding, propagation
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from .problem import LONG_NAMES, Pool


def waivers(problem: Pool) -> list[Waiver]:
    return special_values("onednn", problem)


def prepare(problem: Pool, tensors: Tensors) -> Callable[[], None]:
    dnn, algorithm = Binding(problem, tensors), LONG_NAMES[problem.alg]
    window = [problem.shape.each(field) for field in ("stride", "kernel", "dilation", "pad", "trailing_pad")]
    if problem.is_forward:
        described = dnn.describe_all("src", "dst")
        pd = dnn.create_pd("pooling_forward", propagation(problem.dir), algorithm, *described, *window)
        return dnn.bind(pd, src="src", dst="dst")
    described = dnn.describe_all("diff_src", "diff_dst")
    hint = dnn.hint("pooling_forward", "forward_training", algorithm, *described, *window)
    pd = dnn.create_pd("pooling_backward", algorithm, *described, *window, hint)
    saved = {"workspace": dnn.run_forward(hint, "dst", src="src")["workspace"]} if "src" in tensors else {}
    return dnn.bind(pd, diff_src="diff_src", diff_dst="diff_dst", **saved)
