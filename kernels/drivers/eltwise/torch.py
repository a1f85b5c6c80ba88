"""eltwise by PyTorch, where one operator does it."""

from collections.abc import Callable
from math import isclose
from typing import Any

import torch

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.torch import bind, bind_with_post_ops, eltwise, view
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.attributes import postops
from ...spec.dtypes import is_integer
from .problem import Eltwise


def _gradient(algorithm: str, a: float, b: float) -> tuple[Any, tuple[object, ...], dict[str, object]]:
    """The operator, and what it takes after the gradient and the saved tensor."""
    aten, leaky = torch.ops.aten, (torch.ops.aten.leaky_relu_backward, (a, algorithm == "relu_dst"))
    candidates: dict[str, tuple[bool, Any, tuple[object, ...]]] = {
        **dict.fromkeys(("relu", "relu_dst"), (True, *leaky) if a else (True, aten.threshold_backward, (0,))),
        **dict.fromkeys(("clip_v2", "clip_v2_dst"), (True, aten.hardtanh_backward, (a, b))),
        **dict.fromkeys(("gelu_erf", "gelu_tanh"), (True, aten.gelu_backward, ())),
        "tanh_dst": (True, aten.tanh_backward, ()),
        "logistic_dst": (True, aten.sigmoid_backward, ()),
        "exp_dst": (True, aten.mul, ()),
        "log": (True, aten.div, ()),
        "soft_relu": (True, aten.softplus_backward, (a, 20)),
        "swish": (a == 1, aten.silu_backward, ()),
        "hardsigmoid": (isclose(a, 1 / 6, rel_tol=2**-24) and b == 0.5, aten.hardsigmoid_backward, ()),
    }
    exists, operator, arguments = candidates.get(algorithm, (False, None, ()))
    if not exists:
        raise Unsupported(f"PyTorch has no one operator for this gradient of {algorithm}")
    return operator, arguments, {"approximate": "tanh"} if algorithm == "gelu_tanh" else {}


def waivers(problem: Eltwise) -> list[Waiver]:
    own = postops.Eltwise(problem.alg, problem.alpha)
    return special_values("torch", problem, own) if problem.is_forward else []


def prepare(problem: Eltwise, tensors: Tensors) -> Callable[[], object]:
    if is_integer(problem.dt):
        raise Unsupported("PyTorch's conversion to integers neither rounds nor saturates")
    saved = view(tensors, problem.saved)
    if problem.is_forward:
        function = eltwise(problem.alg, problem.alpha, problem.beta)
        return bind_with_post_ops(problem, tensors, problem.alg, lambda out: function(saved, out))
    operator, arguments, keywords = _gradient(problem.alg, problem.alpha, problem.beta)
    keywords["grad_input" if "backward" in operator.__name__ else "out"] = view(tensors, "diff_src")
    diff_dst = view(tensors, "diff_dst")
    return bind(tensors, operator.__name__, lambda: operator(diff_dst, saved, *arguments, **keywords))
