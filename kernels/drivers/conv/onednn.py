"""conv by oneDNN."""

from collections.abc import Callable

from ...bindings.onednn.binding import Binding, propagation
from ...bindings.onednn.memory import descriptor
from ...harness.workspace import Tensors
from ...spec.tensors import Tensor
from .problem import Conv


def prepare(problem: Conv, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    algorithm = "convolution_winograd" if problem.alg == "wino" else f"convolution_{problem.alg}"
    window = [problem.shape.each(field) for field in ("stride", "dilation", "pad", "trailing_pad")]
    src, wei, bia, dst = (
        dnn.describe(name) or dnn.describe(f"diff_{name}") for name in ("src", "wei", "bia", "dst")
    )
    if problem.fused_shape:  # oneDNN is told the first stage's result, and works out the second's
        dst = descriptor(Tensor(problem.shape.dst_dims, problem.dt.dst, problem.dtag))
    if problem.is_forward:
        plan = dnn.plan(
            "convolution_forward", propagation(problem.dir), algorithm, src, wei, bia, dst, *window
        )
        return dnn.bind(plan, src="src", weights="wei", bias="bia", dst="dst")
    if problem.dir == "BWD_D":  # a processor's kernels need no forward plan as a hint
        plan = dnn.plan("convolution_backward_data", algorithm, src, wei, dst, *window, None)
        return dnn.bind(plan, diff_src="diff_src", weights="wei", diff_dst="diff_dst")
    plan = dnn.plan("convolution_backward_weights", algorithm, src, wei, bia, dst, *window, None)
    return dnn.bind(plan, src="src", diff_weights="diff_wei", diff_bias="diff_bia", diff_dst="diff_dst")
