"""lnorm by oneDNN."""

from collections.abc import Callable

from ..bindings.dnnl_memory import descriptor
from ..bindings.onednn import Binding, propagation
from ..norms.onednn import BACKWARD, FORWARD, flag_bits
from ..tensors import Tensor
from ..workspace import Tensors
from .problem import LayerNorm

KIND = "layer_normalization_{}_v2"


def prepare(problem: LayerNorm, tensors: Tensors) -> Callable[[], None]:
    for name, operand in problem.attribute_tensors().items():
        if operand.size == max(operand.dims):  # left to choose for a single row, oneDNN can misread it
            tensors.choose(name, "abx")
    dnn, statistics = Binding(problem, tensors), descriptor(Tensor(problem.shape[:-1], tag=problem.stat_tag))
    rest = problem.ss_dt, problem.epsilon, flag_bits(problem.letters)
    if problem.is_forward:
        described = dnn.describe_all("src", "dst")
        plan = dnn.plan(KIND.format("forward"), propagation(problem.dir), *described, statistics, *rest)
        return dnn.bind(plan, **FORWARD)
    dx, dy, x = dnn.describe_all("diff_src", "diff_dst", "src")
    hint = dnn.hint(KIND.format("forward"), "forward_training", x, dy, statistics, *rest)
    wanted = "backward" if problem.dir == "BWD_DW" else "backward_data"
    plan = dnn.plan(KIND.format("backward"), wanted, dx, dy, x, statistics, problem.ss_dt, *rest, hint)
    return dnn.bind(plan, **BACKWARD)
