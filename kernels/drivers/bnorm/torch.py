"""bnorm by PyTorch, with a separate operator for the fused add and ReLU, as in eager mode."""

from collections.abc import Callable

import torch

from opsweep.errors import Unsupported

from ...bindings.torch import (
    TorchTensor,
    bind,
    bind_with_post_ops,
    require_one_float_type,
    require_usual_layout,
    view,
)
from ...bindings.torch.norms import gradients_saver, statistics_saver
from ...harness.workspace import Tensors
from .problem import BatchNorm


def prepare(problem: BatchNorm, tensors: Tensors) -> Callable[[], object]:
    require_one_float_type(problem.dt)
    if problem.dt != "f32" and (problem.has("A") or not problem.is_forward):
        raise Unsupported("PyTorch would round intermediate results to a 16-bit type")
    src, addend, shift, mean, variance = (
        view(tensors, n) for n in ("src", "src_1", "shift", "mean", "variance")
    )
    if not src.numel():
        raise Unsupported("PyTorch normalises no empty batch")
    # With an f32 scale, it keeps the statistics in f32 too.
    scale = view(tensors, "scale") if problem.has("C") else torch.ones(problem.shape.ic)
    given, eps = problem.has("G"), problem.epsilon
    running = (mean, variance) if given else (None, None)
    if problem.is_forward:
        require_usual_layout(view(tensors, "dst"))
        save_statistics, found = statistics_saver(problem, tensors), (torch.empty(0), torch.empty(0))

        def forward(out: TorchTensor) -> TorchTensor:
            torch.native_batch_norm(src, scale, shift, *running, not given, 0.0, eps, out=(out, *found))
            save_statistics(*found)
            if addend is not None:
                out.add_(addend)
            return out.relu_() if problem.has("RA") else out

        return bind_with_post_ops(problem, tensors, "native_batch_norm", forward)
    dst, diff_dst, diff_addend = (view(tensors, name) for name in ("dst", "diff_dst", "diff_src_1"))
    wanted, save = gradients_saver(tensors)

    def backward() -> None:
        dy = diff_dst if dst is None else torch.ops.aten.threshold_backward(diff_dst, dst, 0)
        if diff_addend is not None:
            diff_addend.copy_(dy)
        saved = (None, None) if given else (mean, torch.rsqrt(variance + eps))
        save(
            torch.ops.aten.native_batch_norm_backward(
                dy, src, scale, *running, *saved, not given, eps, wanted
            )
        )

    return bind(tensors, "native_batch_norm_backward", backward)
