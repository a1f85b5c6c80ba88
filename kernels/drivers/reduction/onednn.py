"""reduction by oneDNN."""

from collections.abc import Callable

from ...bindings.onednn.binding import Binding
from ...harness.workspace import Tensors
from .problem import Reduction


def prepare(problem: Reduction, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    described = dnn.describe_all("src", "dst")
    pd = dnn.create_pd("reduction", f"reduction_{problem.alg}", *described, problem.p, problem.eps)
    return dnn.bind(pd, src="src", dst="dst")
