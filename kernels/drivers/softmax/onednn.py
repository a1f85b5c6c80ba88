"""softmax by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding, propagation
from ...harness.workspace import Tensors
from .problem import Softmax


def waivers(problem: Softmax) -> list[Waiver]:
    """Its exp takes NaN for a very low number, so a row that should be NaN is not."""
    return [Waiver.SPECIAL_VALUES] if problem.is_forward else []


def prepare(problem: Softmax, tensors: Tensors) -> Callable[[], None]:
    dnn, algorithm = Binding(problem, tensors), "softmax_log" if problem.is_log else "softmax_accurate"
    if problem.is_forward:
        described = dnn.describe_all("src", "dst")
        pd = dnn.create_pd("softmax_forward", propagation(problem.dir), algorithm, *described, problem.axis)
        return dnn.bind(pd, src="src", dst="dst")
    dx, dy, y = dnn.describe_all("diff_src", "diff_dst", "dst")
    hint = dnn.hint("softmax_forward", "forward_training", algorithm, dx, y, problem.axis)
    pd = dnn.create_pd("softmax_backward", algorithm, dx, dy, y, problem.axis, hint)
    return dnn.bind(pd, diff_src="diff_src", diff_dst="diff_dst", dst="dst")
