"""bnorm by oneDNN."""

from collections.abc import Callable

import numpy as np

from opsweep.records import Waiver

from ...bindings.onednn.api import Handle
from ...bindings.onednn.binding import Binding, propagation
from ...bindings.onednn.memory import descriptor, memory
from ...bindings.onednn.norms import BACKWARD, FORWARD, flag_bits
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.tensors import Tensor
from .problem import BatchNorm

KIND = "batch_normalization_{}"


def waivers(problem: BatchNorm) -> list[Waiver]:
    """Its fused relu turns NaN into 0."""
    loses_nan = problem.is_forward and problem.has("RA")
    return [Waiver.SPECIAL_VALUES] if loses_nan else special_values("onednn", problem)


def prepare(problem: BatchNorm, tensors: Tensors) -> Callable[[], None]:
    dnn, rest = Binding(problem, tensors), (problem.epsilon, flag_bits(problem.letters))
    if problem.is_forward:
        pd = dnn.create_pd(
            KIND.format("forward"), propagation(problem.dir), *dnn.describe_all("src", "dst"), *rest
        )
        return dnn.bind(pd, **FORWARD)
    dx, dy, x = dnn.describe_all("diff_src", "diff_dst", "src")
    hint = dnn.hint(KIND.format("forward"), "forward_training", x, dy, *rest)
    prop_kind = "backward" if problem.dir == "BWD_DW" else "backward_data"
    pd = dnn.create_pd(KIND.format("backward"), prop_kind, dx, dy, x, *rest, hint)
    channels, arguments = Tensor((problem.shape.ic,)), dict[str, str | Handle](BACKWARD)
    if problem.dir == "BWD_D":  # oneDNN requires buffers for these gradients, though it need not fill them
        unused = (name for name, flag in (("diff_scale", "C"), ("diff_shift", "H")) if problem.has(flag))
        arguments |= {name: memory(descriptor(channels)) for name in unused}
    if "dst" not in tensors:
        return dnn.bind(pd, **arguments)
    # The fused ReLU's mask has a private format. An identity forward pass on dst writes it.
    identity = dnn.hint(KIND.format("forward"), "forward_training", dy, dy, 0.0, flag_bits("GR"))
    mean, variance = (memory(descriptor(channels), np.full(channels.dims, v, np.float32)) for v in (0, 1))
    saved = dnn.run_forward(identity, "dst", src="dst", mean=mean, variance=variance)
    return dnn.bind(pd, **arguments, workspace=saved["workspace"])
