"""The numba implementation of rnn."""

from collections.abc import Callable

from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import buffer
from opsweep.kernels.spec.tensors import Role

from ..problem import Rnn
from . import backward, forward
from .builder import ScheduleBuilder


def prepare(problem: Rnn, tensors: Tensors) -> Callable[[], None]:
    if not problem.shape.mb:
        return _without_samples(tensors)
    builder, every_row = ScheduleBuilder(problem, tensors), slice(0, problem.shape.mb)
    stacks = range(len(problem.time_orders) * (problem.prop != "FWD_I"))
    saved = [forward.new_activations(builder, stack, every_row) for stack in stacks]
    outputs = {
        name: buffer(tensor.dims, tensor.dtype) if problem.is_backward else builder.tensor(name)
        for name, tensor in problem.forward_tensors().items()
        if tensor.role is Role.OUTPUT
    }
    run_forward = builder.runner(*forward.phases(builder, outputs, saved))
    if not problem.is_backward:
        return run_forward
    run_forward()
    builder = ScheduleBuilder(problem, tensors)  # so that the forward pass's packed weights can be freed
    return builder.runner(*backward.phases(builder, saved))


def _without_samples(tensors: Tensors) -> Callable[[], None]:
    gradients = [tensors[name] for name, tensor in tensors.specs.items() if tensor.role is Role.OUTPUT]

    def clear() -> None:
        for gradient in gradients:
            gradient.fill(0)

    return clear
