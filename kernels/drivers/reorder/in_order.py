"""A reorder that leaves every element in its place is a chain for the epilogue.

That follows the order of memory, where tiles would jump about to share their scales.
"""

from collections.abc import Callable

from ...epilogue import Operand, chain, pointwise
from ...epilogue.program import FUSED_ELEMENTS, rounds_down
from ...harness.workspace import Tensors
from ...simd import buffer, in_turn
from ...spec.layouts import same_places
from .problem import Reorder

BEFORE_SUM = {"src_zero_points": "sub", "src_scales": "mul", "output_scales": "mul"}
PARAMETERS = (*BEFORE_SUM, "dst_scales", "dst_zero_points")


def suits(problem: Reorder, tensors: Tensors) -> bool:
    """Whether it is such a chain, with every tensor regular, and with more to do than dense tiles can."""
    layout = tensors.layout("dst")
    shapes = (tensors.specs[name].dims for name in PARAMETERS if name in tensors)
    varying = {(dim, size) for dims in shapes for dim, size in enumerate(dims) if size > 1}
    return (
        bool(varying or problem.post_ops)
        and layout.span >= FUSED_ELEMENTS
        and same_places(tensors.layout("src"), layout)
        and len(layout.axes) <= len(layout.dims) + 1
        and not (problem.oflag or layout.has_gaps or (problem.post_ops and "dst_zero_points" in tensors))
        and len(varying) <= 1
        and all(size == layout.padded[dim] for dim, size in varying)
    )


def prepare(problem: Reorder, tensors: Tensors) -> Callable[[], None]:
    dst, preludes = Operand.of(tensors, "dst"), []
    operations = [chain.loading(Operand.of(tensors, "src"))]
    for name, algorithm in BEFORE_SUM.items():
        if name in tensors:
            operations += chain.binary(algorithm, Operand.of(tensors, name))
    for post_op in problem.post_ops.sums:
        operations += chain.binary("sum", dst, scale=post_op.scale)
    if "dst_scales" in tensors:
        scales = Operand.of(tensors, "dst_scales")
        inverses = Operand(buffer(scales.layout.shape), scales.layout, "f32")
        preludes.append(pointwise([chain.loading(scales), chain.eltwise("pow", 1, -1)], inverses, 1))
        operations += chain.binary("mul", inverses)
    if "dst_zero_points" in tensors:
        operations += chain.binary("add", Operand.of(tensors, "dst_zero_points"))
    return in_turn([*preludes, pointwise(operations, dst, tensors.threads, down=rounds_down(problem, dst))])
