"""lnorm by oneDNN."""

from collections.abc import Callable
from dataclasses import replace

from opsweep.records import Waiver

from ...bindings.onednn.api import Handle
from ...bindings.onednn.binding import Binding, propagation
from ...bindings.onednn.memory import descriptor, matches
from ...bindings.onednn.norms import BACKWARD, FORWARD, flag_bits
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.tensors import Tensor
from .problem import LayerNorm

KIND = "layer_normalization_{}_v2"


def _describe(dnn: Binding, tensors: Tensors, name: str) -> Handle | None:
    """As `abx` if the layout differs from it only in dims of 1, or oneDNN would misread post-op operands."""
    spec = tensors.specs[name]
    plain = descriptor(replace(spec, tag="abx"))
    return plain if not spec.is_open and matches(plain, spec.layout) else dnn.describe(name)


def waivers(problem: LayerNorm) -> list[Waiver]:
    return special_values("onednn", problem)


def prepare(problem: LayerNorm, tensors: Tensors) -> Callable[[], None]:
    dnn, statistics = Binding(problem, tensors), descriptor(Tensor(problem.shape[:-1], tag=problem.stat_tag))
    rest = problem.ss_dt, problem.epsilon, flag_bits(problem.letters)
    if problem.is_forward:
        described = (_describe(dnn, tensors, name) for name in ("src", "dst"))
        pd = dnn.create_pd(KIND.format("forward"), propagation(problem.dir), *described, statistics, *rest)
        return dnn.bind(pd, **FORWARD)
    dx, dy, x = dnn.describe_all("diff_src", "diff_dst", "src")
    hint = dnn.hint(KIND.format("forward"), "forward_training", x, dy, statistics, *rest)
    prop_kind = "backward" if problem.dir == "BWD_DW" else "backward_data"
    pd = dnn.create_pd(KIND.format("backward"), prop_kind, dx, dy, x, statistics, problem.ss_dt, *rest, hint)
    return dnn.bind(pd, **BACKWARD)
