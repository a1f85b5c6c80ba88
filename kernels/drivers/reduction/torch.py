"""reduction by PyTorch, where one operator does it."""

from collections.abc import Callable
from functools import partial

import torch

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.torch import bind_with_post_ops, require_one_float_type, view
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from .problem import Reduction

OPERATORS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "mul": "prod"}


def waivers(problem: Reduction) -> list[Waiver]:
    return special_values("torch", problem)


def prepare(problem: Reduction, tensors: Tensors) -> Callable[[], object]:
    require_one_float_type(problem.sdt, problem.ddt)
    src, axes = view(tensors, "src"), problem.axes
    if not axes or (problem.alg == "mul" and len(axes) > 1):
        raise Unsupported("PyTorch reduces at least one dim, and multiplies along only one")
    if problem.sdt != "f32" and problem.alg not in ("max", "min"):
        raise Unsupported("PyTorch may round partial results to a 16-bit type")
    if not problem.is_norm:
        name = OPERATORS[problem.alg]
        operator = partial(getattr(torch, name), src, axes[0] if problem.alg == "mul" else axes)
    elif problem.eps or ("power" in problem.alg and problem.p != 1):
        raise Unsupported("PyTorch's norms have no eps, and always take the root")
    else:
        name, operator = "vector_norm", partial(torch.linalg.vector_norm, src, problem.p, axes)
    return bind_with_post_ops(problem, tensors, name, lambda out: operator(keepdim=True, out=out))
