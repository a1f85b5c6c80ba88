"""bnorm in numba."""

from collections.abc import Callable

from ...groups.norms.kernel import normalise
from ...groups.results import Results
from ...harness.workspace import Tensors
from ...spec.layouts import from_tag
from .problem import BatchNorm


def prepare(problem: BatchNorm, tensors: Tensors) -> Callable[[], None]:
    layout = tensors.layout("src")
    # Padded channels are like any others, but padded images would join the sums.
    pads_groups = any(layout.padded[dim] != layout.dims[dim] for dim in problem.axes)
    walked = from_tag(layout.dims, "axb" if pads_groups else layout.tag)
    return normalise(problem, tensors, Results(walked), problem.slope)
