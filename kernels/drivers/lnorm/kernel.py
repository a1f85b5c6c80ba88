"""lnorm in numba."""

from collections.abc import Callable

from ...groups.norms.kernel import normalise
from ...groups.results import Results, results, unblocked
from ...harness.workspace import Tensors
from .problem import LayerNorm


def prepare(problem: LayerNorm, tensors: Tensors) -> Callable[[], None]:
    output = Results(unblocked(tensors.layout("src")))
    if problem.is_forward and 0 not in problem.shape:  # per-tensor scales are folded into scale and shift
        output = results(problem, tensors, output.layout, problem.axes)
    return normalise(problem, tensors, output)
