"""softmax by oneDNN."""

from collections.abc import Callable

from opsweep.errors import Unsupported

from ...bindings.onednn.binding import Binding, kernel_of, propagation
from ...harness.workspace import Tensors
from .problem import Softmax


def prepare(problem: Softmax, tensors: Tensors) -> Callable[[], None]:
    dnn, algorithm = Binding(problem, tensors), "softmax_log" if problem.is_log else "softmax_accurate"
    if problem.is_forward:
        described = dnn.describe_all("src", "dst")
        pd = dnn.create_pd("softmax_forward", propagation(problem.dir), algorithm, *described, problem.axis)
        return dnn.bind(pd, src="src", dst="dst")
    dx, dy, y = dnn.describe_all("diff_src", "diff_dst", "dst")
    hint = dnn.hint("softmax_forward", "forward_training", algorithm, dx, y, problem.axis)
    pd = dnn.create_pd("softmax_backward", algorithm, dx, dy, y, problem.axis, hint)
    layout, is_narrower = (
        tensors.layout("diff_src"),
        tensors.specs["diff_src"].nbytes < tensors.specs["dst"].nbytes,
    )
    if is_narrower and layout.padded != layout.dims and kernel_of(pd).startswith("ref"):
        raise Unsupported("oneDNN's reference kernel would clear the padding of diff_src far past its end")
    return dnn.bind(pd, diff_src="diff_src", diff_dst="diff_dst", dst="dst")
