"""binary by PyTorch, for floats."""

from collections.abc import Callable

import torch

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.torch import BINARY, bind_with_post_ops, view
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.dtypes import is_integer
from .problem import Binary


def waivers(problem: Binary) -> list[Waiver]:
    return special_values("torch", problem)


def prepare(problem: Binary, tensors: Tensors) -> Callable[[], object]:
    types = {*problem.sdt.split(":"), problem.ddt}
    if len(types) > 1 or is_integer(problem.ddt):
        raise Unsupported("PyTorch would compute in another type than f32, or wrap around")
    layout = tensors.layout("src").tag
    src, src1, condition, _ = (view(tensors, name, layout) for name in ("src", "src1", "condition", "dst"))
    if problem.alg == "select":
        return bind_with_post_ops(
            problem, tensors, "where", lambda out: torch.where(condition != 0, src, src1, out=out)
        )
    operator = BINARY[problem.alg]
    return bind_with_post_ops(problem, tensors, operator.__name__, lambda out: operator(src, src1, out=out))
