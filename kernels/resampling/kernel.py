"""resampling in numba: see each layout as planes of lines, and choose where the epilogue goes."""

import math
from collections.abc import Callable

from ..dtypes import NUMPY
from ..epilogue import Grid, Operand, chain, epilogue, in_turn, output_of, pointwise
from ..layouts import Layout, from_tag
from ..postops import POINTWISE, Binary
from ..simd import LANES, buffer
from ..workspace import Tensors
from .planes import Ending, Planes, resample
from .problem import Resampling
from .taps import Taps

WORD = 4  # bytes in the f32 that copies are made in


def _around_planes(layout: Layout) -> tuple[list[int], list[int], int] | None:
    """The dims outside the spatial ones, those inside, and the elements of a pixel; if it has planes."""
    order, rank = [axis.dim for axis in layout.axes], len(layout.dims)
    start = order.index(2)
    outer, inner = order[:start], order[start + rank - 2 :]
    if order != [*outer, *range(2, rank), *inner] or (len(order) > rank and (outer, inner) != ([0, 1], [1])):
        return None
    return outer, inner, math.prod(layout.shape[start + rank - 2 :])


def _room(dims: tuple[int, ...], tag: str, dtype: str) -> Operand:
    layout = from_tag(dims, tag)
    return Operand(buffer(layout.shape, dtype), layout, dtype)


def _commutes(problem: Resampling) -> bool:
    """Whether the post-ops do the same to every pixel, and so may as well come before a copy."""
    return all(
        isinstance(op, POINTWISE)
        and not problem.operand_mask(op) >> 2
        and not (isinstance(op, Binary) and op.algorithm == "select")
        for op in problem.post_ops
    )


def prepare(problem: Resampling, tensors: Tensors) -> Callable[[], None]:
    source_name, name = ("src", "dst") if problem.is_forward else ("diff_dst", "diff_src")
    source, output = Operand.of(tensors, source_name), output_of(problem, tensors, name)
    dims, threads = source.layout.dims, tensors.threads
    if 0 in dims:
        return in_turn()
    taps = [Taps.of(axis, problem.alg, forward=problem.is_forward) for axis in problem.shape.dhw]
    preludes, has_post_ops = [], bool(problem.post_ops)

    def replace_source(room: Operand, *operations: chain.Operation) -> Operand:
        preludes.append(pointwise([chain.loading(source), *operations], room, threads))
        return room

    if not _around_planes(source.layout):
        source = replace_source(_room(dims, "abx", "f32"))
    outer, inside, inner = _around_planes(source.layout) or ([], [], 0)
    alike = source.layout.tag == output.layout.tag and output.dtype != "bit"

    # A copy needs no conversion, and its post-ops are less work before it makes more pixels.
    dtype, words = source.dtype, inner
    if alike and all(axis.copies for axis in taps) and not inner * NUMPY[output.dtype].itemsize % WORD:
        grows = output.array.size >= 2 * source.array.size
        if grows and _commutes(problem) and (has_post_ops or source.dtype != output.dtype):
            room = _room(dims, source.layout.tag, output.dtype)
            source, has_post_ops = replace_source(room, *chain.attributes(problem, tensors, room)), False
        if source.dtype == output.dtype and not has_post_ops:
            dtype, words = "f32", inner * NUMPY[output.dtype].itemsize // WORD
    direct = (
        alike
        and not has_post_ops
        and (output.dtype == "f32" or (dtype, source.dtype) == ("f32", output.dtype))
    )

    blocked = bool(set(outer) & set(inside))
    pixels = words >= LANES or (not direct and (blocked or words >= LANES // 2))
    *rows, last = range(2, len(dims))
    if pixels:
        grid = Grid(
            (0,) if blocked else tuple(outer), (*rows, last), tuple(inside), aligned=not inner % LANES
        )
    else:
        grid = Grid((0,) if blocked else tuple(outer), tuple(rows), (last, *inside))
    ending = Ending(
        epilogue(problem, tensors, grid, output=name),
        blocks=source.layout.shape[1] if blocked else 1,
        channels=dims[1] if blocked else inner,
    )
    sizes = (1, 1, *dims[2:])[-3:]
    planes = Planes(source.array, dtype, source.array.size // (math.prod(sizes) * inner), sizes, words)
    return in_turn(
        *preludes, resample(planes, output.array, taps, ending, threads, pixels=pixels, direct=direct)
    )
