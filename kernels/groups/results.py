"""Where the results of a forward pass go."""

from typing import NamedTuple

from ..epilogue import Epilogue, Grid, Operand, chain, epilogue
from ..harness.workspace import Tensors
from ..spec.attributes.attributed import Attributed
from ..spec.layouts import Layout, from_tag, same_places
from ..spec.tensors import Axes
from .walk import grid_of


class Results(NamedTuple):
    layout: Layout  # in which the kernel walks its tensors
    epilogue: Epilogue | None = None  # unless the kernel stores them itself
    scale: float = 1.0  # the scale that the kernel applies when it stores them itself


def unblocked(layout: Layout) -> Layout:
    """The layout itself, or else a plain one to stage its tensors in."""
    return from_tag(layout.dims, "abx") if len(layout.axes) > len(layout.dims) else layout


def _in_rows(layout: Layout, axes: Axes) -> bool:
    """Whether the only blocks are those of the one dim in `axes`, and innermost."""
    dims = [axis.dim for axis in layout.axes]
    return len(dims) == len(layout.dims) + 1 and (dims[-1],) == axes and dims.count(dims[-1]) == 2


def walkable(layout: Layout, axes: Axes) -> Layout:
    """As `unblocked`, for a kernel that accepts blocked layouts unless the padding forms extra groups."""
    return layout if layout.padded == layout.dims or _in_rows(layout, axes) else unblocked(layout)


def results(
    problem: Attributed, tensors: Tensors, layout: Layout, axes: Axes, multiplier: Operand | None = None
) -> Results:
    """Choose between direct stores and an epilogue, for groups along one dim and a dst shaped like src.

    `layout` is src's, or one to stage it in. Per-tensor scales and a change of type need no epilogue.
    `multiplier` (dropout's factors) is read in each call, and is applied before the post-ops.
    """
    tensors.choose("dst", layout.tag)
    scales = {scale.arg: tensors.logical(f"{scale.arg}_scales") for scale in problem.scales}
    simple = all(values.size == 1 for values in scales.values())
    if simple and not (problem.post_ops or multiplier) and same_places(layout, tensors.layout("dst")):
        src, dst = (float(scales[arg].item()) if arg in scales else 1.0 for arg in ("src", "dst"))
        return Results(walkable(layout, axes), scale=src / dst)
    layout = layout if _in_rows(layout, axes) else unblocked(layout)
    grid, then = grid_of(layout, axes), chain.binary("mul", multiplier, None) if multiplier else ()
    return Results(layout, epilogue(problem, tensors, grid, factors=[scales.get("src")], then=then))


def group_epilogue(problem: Attributed, tensors: Tensors, layout: Layout) -> Epilogue:
    """The epilogue for a dst with one element for each group, in the order that `layout` stores groups."""
    tensors.choose("dst", layout.tag)
    return epilogue(problem, tensors, Grid((), (), tuple(dict.fromkeys(axis.dim for axis in layout.axes))))
