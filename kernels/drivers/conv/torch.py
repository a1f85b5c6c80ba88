"""conv by PyTorch, for one float type throughout."""

from collections.abc import Callable

import torch

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.torch import TorchTensor, bind, bind_with_post_ops, view
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.dtypes import is_integer
from .problem import Conv


def waivers(problem: Conv) -> list[Waiver]:
    if problem.dt.src == "bf16":  # it calls oneDNN, whose bf16 kernels multiply an infinity by spare zeros
        return [Waiver.SPECIAL_VALUES]
    return special_values("torch", problem)


def prepare(problem: Conv, tensors: Tensors) -> Callable[[], object]:
    shape = problem.shape
    if len({*problem.dt, problem.bias_dtype or problem.dt.src}) > 1 or is_integer(problem.dt.src):
        raise Unsupported("PyTorch convolves one float type, the bias included")
    if problem.alg == "wino" or problem.fused_shape:
        raise Unsupported("PyTorch has no operator for Winograd's algorithm or for dw")
    # PyTorch has one pad for both ends, and ignores trailing padding that no window reaches.
    if any(axis.pad < 0 or not 0 <= axis.pad - axis.trailing_pad < axis.stride for axis in shape.axes):
        raise Unsupported("PyTorch pads both ends alike")
    src, wei, bia, dst = (
        view(tensors, name if name in tensors else f"diff_{name}", "axb" if name in ("src", "dst") else "abx")
        for name in ("src", "wei", "bia", "dst")
    )
    wei = wei.flatten(0, 1) if shape.g else wei
    if wei.data_ptr() != tensors["wei" if "wei" in tensors else "diff_wei"].ctypes.data:
        raise Unsupported("PyTorch needs groups and their channels as one dim of the weights")
    window = (
        *map(shape.each, ("stride", "pad", "tap_spacing")),
        False,
        (0,) * len(shape.axes),
        problem.groups,
    )
    if problem.is_forward:
        return bind_with_post_ops(
            problem, tensors, "convolution", lambda _: torch.convolution(src, wei, bia, *window)
        )
    targets: list[TorchTensor] = [src, None, None] if problem.dir == "BWD_D" else [None, wei, bia]
    wanted = [target is not None for target in targets]

    def run() -> None:
        gradients = torch.ops.aten.convolution_backward(dst, src, wei, [shape.oc], *window, wanted)
        for target, gradient in zip(targets, gradients, strict=True):
            if target is not None:
                target.copy_(gradient)

    return bind(tensors, "convolution_backward", run)
