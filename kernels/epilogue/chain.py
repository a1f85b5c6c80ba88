"""What a problem's attributes ask of the epilogue, as a list of operations. No layout matters here yet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..harness.workspace import Tensors
from ..simd.activations import shortcuts
from ..spec.attributes.attributed import Attributed, spread
from ..spec.attributes.postops import Binary, Depthwise, Eltwise, PostOp, Prelu, Sum, operand
from ..spec.dtypes import Array
from ..spec.tags import LETTERS
from .codegen.actions import Action
from .grid import Level, Operand, ranked


@dataclass(frozen=True)
class Operation:
    """An op before it is bound to a grid. Its operand is a tensor, read in each call, or packed constants."""

    action: Action
    tensor: Operand | None = None
    constants: tuple[Array, ...] = ()
    alpha: float = 0.0
    beta: float = 0.0


def tensors_of(operations: Sequence[Operation]) -> list[Operand]:
    return [operation.tensor for operation in operations if operation.tensor]


def constant_shapes(operations: Sequence[Operation], rank: int) -> list[tuple[int, ...]]:
    return [ranked(array, rank).shape for operation in operations for array in operation.constants]


def varies_evenly(operations: Sequence[Operation], level: Level, dims: Sequence[int]) -> bool:
    """Whether each constant varies along all dims of a level or none. If not, packing must repeat it."""
    shapes = constant_shapes(operations, len(dims))
    return all(len({shape[dim] == 1 for dim in level if dims[dim] > 1}) < 2 for shape in shapes)


def loading(source: Operand) -> Operation:
    """The start of a chain that has no tile of accumulators."""
    return Operation(Action("load"), source)


def eltwise(algorithm: str, alpha: float, beta: float, *, derivative: bool = False) -> Operation:
    name, formula = ("slope", algorithm) if derivative else ("activation", algorithm.removesuffix("_dst"))
    return Operation(Action(name, formula, *shortcuts(algorithm, alpha, beta)), alpha=alpha, beta=beta)


def _scaled(name: str, other: Operand, scale: float, zero_point: float = 0) -> Operation:
    action = Action(name, alpha=1.0 if scale == 1 else None, beta=None if zero_point else 0.0)
    return Operation(action, other, alpha=scale, beta=zero_point)


def binary(
    algorithm: str, other: Operand, condition: Operand | None = None, scale: float = 1.0
) -> list[Operation]:
    """Combine the values with `scale * other`. Only `select` has a condition."""
    if condition is None:
        return [_scaled(algorithm, other, scale)]
    return [_scaled("keep", other, scale), Operation(Action(algorithm), condition)]


def affine(factors: Sequence[Array | None], shift: Array | None = None) -> list[Operation]:
    """Multiply by all the factors, and add the shift."""
    factor = reduce(np.multiply, (f.astype(np.float64) for f in factors if f is not None), np.ones(()))
    scales = bool(np.any(factor != 1))
    if shift is None:
        return [Operation(Action("mul"), constants=(factor,))] if scales else []
    return [Operation(Action("affine" if scales else "add"), constants=(factor, shift)[not scales :])]


def like_output(tensors: Tensors, name: str, output: Operand) -> Operand:
    """A tensor as an operand. A tag of `any` becomes the output's, unblocked if a blocked dim broadcasts."""
    dims, layout = tensors.specs[name].dims, output.layout
    if all(dims[axis.dim] == layout.dims[axis.dim] for axis in layout.axes if axis.index_stride > 1):
        tensors.choose(name, layout.tag)
    else:
        tensors.choose(name, "".join(LETTERS[dim] for dim in output.order))
    return Operand.of(tensors, name)


def _post_op(op: PostOp, index: int, tensors: Tensors, output: Operand) -> list[Operation]:
    def constant(part: str = "") -> Array:
        return tensors.logical(operand(index, part))

    match op:
        case Sum():
            old = Operand(output.array, output.layout, op.dtype or output.dtype)
            return [_scaled("sum", old, op.scale, op.zero_point)]
        case Eltwise():
            return [eltwise(op.algorithm, op.alpha, op.beta), *affine([np.array(op.scale)])]
        case Binary():
            name = operand(index, "condition")
            condition = like_output(tensors, name, output) if name in tensors else None
            return binary(op.algorithm, like_output(tensors, operand(index), output), condition)
        case Prelu() | Depthwise("prelu"):
            return [Operation(Action("prelu"), constants=(constant(),))]
        case Depthwise():
            return affine([constant()], constant("shift"))
    # Binarization: a mask of 0 inverts the bit.
    return [
        Operation(Action("gt"), constants=(constant(),)),
        Operation(Action("eq"), constants=(constant("mask") != 0,)),
    ]


def attributes(problem: Attributed, tensors: Tensors, output: Operand, stage: int = 0) -> Iterator[Operation]:
    """The output scale, the post-ops, and the scale and zero point of dst."""
    if "output_scales" in tensors and not stage:
        yield from affine([tensors.logical("output_scales")])
    for index, op in problem.post_ops.stage(stage):
        yield from _post_op(op, index, tensors, output)
    dst = "attr_post_op_dw_dst" if stage else "dst"
    scale, zero_point = (
        spread({name: tensors.logical(name)}, name, output.layout.dims, 0) if name in tensors else None
        for name in (f"{dst}_scales", f"{dst}_zero_points")
    )
    yield from affine([None if scale is None else 1 / scale], zero_point)
