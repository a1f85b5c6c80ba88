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
    gain: float = 1.0  # by which it must then multiply them


def unblocked(layout: Layout) -> Layout:
    """The layout itself, or else a plain one to stage its tensors in."""
    return from_tag(layout.dims, "abx") if len(layout.axes) > len(layout.dims) else layout


def _in_rows(layout: Layout, axes: Axes) -> bool:
    """Whether the only blocks are those of the one dim in `axes`, and innermost."""
    dims = [axis.dim for axis in layout.axes]
    return len(dims) == len(layout.dims) + 1 and (dims[-1],) == axes and dims.count(dims[-1]) == 2


def walkable(layout: Layout, axes: Axes) -> Layout:
    """As `unblocked`, for a kernel that can walk any blocks but those whose padding lies in other groups."""
    return layout if layout.padded == layout.dims or _in_rows(layout, axes) else unblocked(layout)


def results(
    problem: Attributed, tensors: Tensors, layout: Layout, axes: Axes, multiplier: Operand | None = None
) -> Results:
    """For a dst that has the dims of src, and groups along one dim. `layout` is src's, or one to stage it in.

    The kernel takes common scales and a change of type upon itself. A `multiplier` is read in each call, and
    comes before the post-ops.
    """
    tensors.choose("dst", layout.tag)
    scales = {scale.arg: tensors.logical(f"{scale.arg}_scales") for scale in problem.scales}
    simple = all(values.size == 1 for values in scales.values())
    if simple and not (problem.post_ops or multiplier) and same_places(layout, tensors.layout("dst")):
        src, dst = (float(scales[arg].item()) if arg in scales else 1.0 for arg in ("src", "dst"))
        return Results(walkable(layout, axes), gain=src / dst)
    layout = layout if _in_rows(layout, axes) else unblocked(layout)
    grid, then = grid_of(layout, axes), chain.binary("mul", multiplier, None) if multiplier else ()
    return Results(layout, epilogue(problem, tensors, grid, factors=[scales.get("src")], then=then))


def group_epilogue(problem: Attributed, tensors: Tensors, layout: Layout) -> Epilogue:
    """For a dst with one element for each group of a layout, which has them in the order of its dims."""
    tensors.choose("dst", layout.tag)
    return epilogue(problem, tensors, Grid((), (), tuple(dict.fromkeys(axis.dim for axis in layout.axes))))
