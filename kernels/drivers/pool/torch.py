"""pool by PyTorch, where its symmetric padding gives the same windows."""

import math
from collections.abc import Callable

import torch

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.torch import (
    TorchTensor,
    bind,
    bind_with_post_ops,
    require_one_float_type,
    require_usual_layout,
    view,
)
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.spatial import Axis
from .problem import Pool


def _rounds_up(axes: tuple[Axis, ...]) -> bool:
    """PyTorch's `ceil_mode`."""
    for up in (False, True):
        outputs = [(a.input + 2 * a.pad - a.extent + up * (a.stride - 1)) // a.stride + 1 for a in axes]
        if all(
            a.output == size and 0 <= a.pad <= a.kernel // 2 for a, size in zip(axes, outputs, strict=True)
        ):
            return up
    raise Unsupported("PyTorch pads both ends alike, by at most half a window")


def waivers(problem: Pool) -> list[Waiver]:
    return special_values("torch", problem)


def prepare(problem: Pool, tensors: Tensors) -> Callable[[], object]:
    require_one_float_type(*problem.dt)
    flat = len(problem.shape.axes) == 1  # PyTorch's operators take two or three spatial axes
    axes = problem.shape.dhw[-2:] if flat else problem.shape.axes
    kernel, stride, pad, spacing = (
        [getattr(a, field) for a in axes] for field in ("kernel", "stride", "pad", "tap_spacing")
    )
    if problem.has_empty_windows or any(axis.input < axis.kernel for axis in axes if len(axes) == 3):
        raise Unsupported("PyTorch refuses windows that lie this far outside the input")
    if problem.alg == "max":
        name, window = f"max_pool{len(axes)}d_with_indices", [kernel, stride, pad, spacing, _rounds_up(axes)]
    elif max(spacing) > 1 or (len(axes) == 3 and problem.dt.src != "f32"):
        raise Unsupported("PyTorch averages no dilated windows, and three axes only in f32")
    else:
        divisor = math.prod(kernel) if problem.alg == "avg_p" else None
        name, window = f"avg_pool{len(axes)}d", [kernel, stride, pad, _rounds_up(axes), False, divisor]
    forward = getattr(torch.ops.aten, name)

    def lifted(name: str) -> TorchTensor:
        tensor = view(tensors, name).unsqueeze(2) if flat else view(tensors, name)
        require_usual_layout(tensor)
        return tensor

    if problem.is_forward:
        src, dst = lifted("src"), lifted("dst")
        indices = {"indices": torch.empty_like(dst, dtype=torch.int64)} if problem.alg == "max" else {}

        def compute(out: TorchTensor) -> TorchTensor:
            forward.out(src, *window, out=dst, **indices)
            return out

        return bind_with_post_ops(problem, tensors, name, compute)
    dx, dy, backward = lifted("diff_src"), lifted("diff_dst"), getattr(torch.ops.aten, f"{name}_backward")
    saved = [forward(lifted("src"), *window)[1]] if problem.alg == "max" else []
    like = torch.empty_like(dx)
    return bind(
        tensors, f"{name}_backward", lambda: backward.grad_input(dy, like, *window, *saved, grad_input=dx)
    )
