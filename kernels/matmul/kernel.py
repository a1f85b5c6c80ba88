"""matmul in numba, as one product of the GEMM tiles."""

from collections.abc import Callable
from dataclasses import replace

from ..epilogue import Grid
from ..gemm import Arithmetic, arithmetic
from ..gemm.matrices import Matrices, matrices
from ..gemm.product import in_turn, product
from ..gemm.results import Result, ZeroPoints
from ..workspace import Tensors
from . import dropout
from .problem import Matmul

_ZERO_POINTS = ("src_zero_points", "wei_zero_points")


def prepare(problem: Matmul, tensors: Tensors) -> Callable[[], None]:
    tensors.choose("dst")
    chosen, grid = _arithmetic(problem, tensors), _grid(problem, tensors)
    batch, dims = tuple(range(problem.rank - 2)), problem.argument_dims("dst")
    integers = chosen.total == "s32"

    def operand(arg: str, grid: Grid) -> Matrices:
        whole = (*dims[:-2], *problem.argument_dims(arg)[-2:])
        points, scales = f"{arg}_zero_points", f"{arg}_scales"
        return replace(
            matrices(tensors, arg, grid, whole),
            zero_points=matrices(tensors, points, grid, whole)
            if points in tensors and not integers
            else None,
            scales=matrices(tensors, scales, grid, whole) if problem.varies_in_sum(scales) else None,
        )

    src = operand("src", grid)
    wei = operand("wei", Grid(batch[: len(grid.outer)], (problem.rank - 2,), grid.columns))
    scales = [name for name in ("src_scales", "wei_scales") if name in tensors]
    factors = [tensors.logical(name) for name in scales if not problem.varies_in_sum(name)]
    result = Result(
        problem, tensors, "dst", grid, factors, tensors.logical("bia") if "bia" in tensors else None
    )
    runs = []
    if problem.dropout:
        multiplier, draw = dropout.factors(problem.dropout, tensors)
        result, runs = replace(result, multiplier=multiplier), [draw]
    a, b = (tensors[name].ravel() if integers and name in tensors else None for name in _ZERO_POINTS)
    zero_points = ZeroPoints(0 if a is None else int(a[0]), b)
    tensors.kernel = f"gemm:{chosen.b}"
    return in_turn(runs + product(chosen, src, wei, result, zero_points))


def _arithmetic(problem: Matmul, tensors: Tensors) -> Arithmetic:
    """Integers stay integers unless a scale or zero point cannot be taken out of the sums."""
    src, wei, _ = problem.dt
    if src == "bf16" and wei in ("s8", "u8") and problem.fpmath.partition(":")[0] in ("bf16", "any"):
        return arithmetic(src, src)
    src_zero, wei_zero = (tensors.specs.get(name) for name in _ZERO_POINTS)
    if (
        any(map(problem.varies_in_sum, ("src_scales", "wei_scales", "wei_zero_points")))
        or (src_zero and src_zero.size > 1)
        or (wei_zero and wei_zero.size != wei_zero.dims[-1])
    ):
        return arithmetic("f32", "f32")
    return arithmetic(src, wei)


def _grid(problem: Matmul, tensors: Tensors) -> Grid:
    """A batch that shares its weights is one tall matrix, if its rows are evenly spaced."""
    *batch, rows, columns = range(problem.rank)
    tall = Grid((), (*batch, rows), (columns,))
    shared = set(problem.argument_dims("wei")[:-2]) == {1}
    if shared and all(matrices(tensors, name, tall).is_row_major for name in ("src", "dst")):
        return tall
    return Grid(tuple(batch), (rows,), (columns,))
