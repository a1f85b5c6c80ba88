"""rnn by numba."""

from collections.abc import Callable

from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import buffer
from opsweep.kernels.spec.tensors import Role

from ..problem import Rnn
from .backward import backward
from .forward import forward, new_trace
from .workshop import Workshop


def prepare(problem: Rnn, tensors: Tensors) -> Callable[[], None]:
    if not problem.shape.mb:
        return _without_samples(tensors)
    workshop, every_row = Workshop(problem, tensors), slice(0, problem.shape.mb)
    stacks = range(len(problem.time_orders) * (problem.prop != "FWD_I"))
    traces = [new_trace(workshop, stack, every_row) for stack in stacks]
    outputs = {
        name: buffer(tensor.dims, tensor.dtype) if problem.is_backward else workshop.tensor(name)
        for name, tensor in problem.forward_tensors().items()
        if tensor.role is Role.OUTPUT
    }
    run_forward = workshop.runner(*forward(workshop, outputs, traces))
    if not problem.is_backward:
        return run_forward
    run_forward()
    workshop = Workshop(problem, tensors)  # so that the forward pass's packed weights can go
    return workshop.runner(*backward(workshop, traces))


def _without_samples(tensors: Tensors) -> Callable[[], None]:
    gradients = [tensors[name] for name, tensor in tensors.specs.items() if tensor.role is Role.OUTPUT]

    def clear() -> None:
        for gradient in gradients:
            gradient.fill(0)

    return clear
