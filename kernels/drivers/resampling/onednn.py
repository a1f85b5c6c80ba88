"""resampling by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding, propagation
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from .problem import Resampling


def waivers(problem: Resampling) -> list[Waiver]:
    return special_values("onednn", problem)


def prepare(problem: Resampling, tensors: Tensors) -> Callable[[], None]:
    dnn, algorithm = Binding(problem, tensors), f"resampling_{problem.alg}"
    src, dst = (dnn.describe(name) or dnn.describe(f"diff_{name}") for name in ("src", "dst"))
    forward = "resampling_forward", propagation(problem.dir), algorithm, None, src, dst
    if problem.is_forward:
        return dnn.bind(dnn.create_pd(*forward), src="src", dst="dst")
    pd = dnn.create_pd("resampling_backward", algorithm, None, src, dst, dnn.hint(*forward))
    return dnn.bind(pd, diff_src="diff_src", diff_dst="diff_dst")
