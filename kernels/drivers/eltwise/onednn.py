"""eltwise by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding, propagation
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.attributes import postops
from .problem import Eltwise


def waivers(problem: Eltwise) -> list[Waiver]:
    if problem.is_forward:
        return special_values("onednn", problem, postops.Eltwise(problem.alg, problem.alpha))
    return [Waiver.SPECIAL_VALUES] if problem.alg in ("exp", "logistic", "soft_relu") else []


def prepare(problem: Eltwise, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    algorithm, data = f"eltwise_{problem.alg}", dnn.describe(problem.saved)
    forward = (
        "eltwise_forward",
        propagation(problem.dir),
        algorithm,
        data,
        data,
        problem.alpha,
        problem.beta,
    )
    if problem.is_forward:
        return dnn.bind(dnn.create_pd(*forward), src="src", dst="dst")
    hint = dnn.hint(*forward)
    pd = dnn.create_pd("eltwise_backward", algorithm, data, data, data, problem.alpha, problem.beta, hint)
    return dnn.bind(pd, src="src", dst="dst", diff_dst="diff_dst", diff_src="diff_src")
