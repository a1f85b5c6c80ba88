"""reduction by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from .problem import Reduction


def waivers(problem: Reduction) -> list[Waiver]:
    """Its maximum and minimum drop NaN, and start from the ends of the finite range."""
    loses_nan = problem.alg.endswith(("max", "min"))
    return [Waiver.SPECIAL_VALUES] if loses_nan else special_values("onednn", problem)


def prepare(problem: Reduction, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    described = dnn.describe_all("src", "dst")
    pd = dnn.create_pd("reduction", f"reduction_{problem.alg}", *described, problem.p, problem.eps)
    return dnn.bind(pd, src="src", dst="dst")
