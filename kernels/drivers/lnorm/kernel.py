"""lnorm in numba."""

from collections.abc import Callable

from ...groups.norms.kernel import normalise
from ...groups.results import Results, results, unblocked
from ...harness.workspace import Tensors
from .problem import LayerNorm


def prepare(problem: LayerNorm, tensors: Tensors) -> Callable[[], None]:
    way = Results(unblocked(tensors.layout("src")))
    if problem.is_forward and 0 not in problem.shape:  # scales cost nothing once they are in scale and shift
        way = results(problem, tensors, way.layout, problem.axes)
    return normalise(problem, tensors, way)
