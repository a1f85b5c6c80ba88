"""A 1x1 convolution is a plain product, which has better ways with channels first and with few channels."""

import math

from opsweep.kernels.epilogue import Grid, Operand
from opsweep.kernels.gemm.matrices import Matrices
from opsweep.kernels.gemm.product import product
from opsweep.kernels.gemm.results import Result
from opsweep.kernels.simd import LANES

from .common.images import Steps
from .common.passes import Pass, is_pointwise

LONG_ROW = 16 * LANES  # pixels, which then fill vectors well enough to be the columns
FEW_COLUMNS = LANES // 4
FEWEST_STEPS = LANES // 2  # for vectors to run along them


def grid_for(work: Pass, output: Operand) -> Grid | None:
    """The pixels and channels of the source and the output as matrices, if this pass is better done so."""
    shape = work.shape
    if not is_pointwise(shape) or work.groups > 1 or work.zero_points is not None or output.dtype == "bit":
        return None
    pixels = tuple(range(2, shape.rank))
    channels_first = all(end.stride(pixels, end.layout.dims) == 1 for end in (work.source, output))
    if channels_first and math.prod(shape.each("input")) >= LONG_ROW:
        return Grid((0,), pixels, (1,))
    by_dots = work.columns <= FEW_COLUMNS and work.arithmetic.words(work.depth) >= FEWEST_STEPS
    return Grid((), (0, *pixels), (1,)) if by_dots else None


def add_pointwise(steps: Steps, work: Pass, result: Result) -> None:
    *others, last = range(len(dims := work.weights.layout.dims))
    channel = int(bool(work.shape.g))
    # Every image has the same weights: they broadcast along their last dim, which is 1.
    grid = Grid((last,), tuple(dim for dim in others if dim != channel), (channel,))
    images = work.shape.mb if result.grid.outer else 1
    weights = Matrices(work.weights, grid, (*dims[:-1], images), constant=work.may_prepare)
    right = weights.transposed if work.backward else weights
    steps.calls += product(work.arithmetic, Matrices(work.source, result.grid), right, result)
