"""resampling in numba: see each layout as planes of lines, and choose where the epilogue goes."""

import math
from collections.abc import Callable, Sequence

from ..dtypes import NUMPY
from ..epilogue import Grid, Operand, chain, output_of, pointwise
from ..epilogue.blocks import unblocked
from ..epilogue.chain import Operation
from ..epilogue.grid import Level
from ..epilogue.program import assemble
from ..layouts import from_tag
from ..postops import POINTWISE, Binary
from ..simd import buffer, in_turn
from ..workspace import Tensors
from .planes import Ending, Planes, resample
from .problem import Resampling
from .taps import Taps

WORD = 4  # bytes in the f32 that copies are made in
NARROWEST_PIXEL = 4  # with fewer channels, a vector for each pixel loses even to an epilogue by tables


def _room(dims: tuple[int, ...], tag: str, dtype: str) -> Operand:
    layout = from_tag(dims, tag)
    return Operand(buffer(layout.shape, dtype), layout, dtype)


def _levels(plain: Operand, axes: int) -> Sequence[Level]:
    """The dims stored outside the spatial ones, those, and the rest; nothing if it is not stored so."""
    dims = plain.layout.dims
    spatial = tuple(range(len(dims) - axes, len(dims)))
    order = tuple(axis.dim for axis in plain.layout.axes if axis.size > 1 or axis.dim in spatial)
    start, unit = order.index(spatial[0]), tuple(set(range(len(dims))) - set(order))
    if len(set(order)) < len(order) or order[start : start + axes] != spatial or plain.layout.padded != dims:
        return ()
    return unit + order[:start], spatial, order[start + axes :]


def _commutes(problem: Resampling) -> bool:
    """Whether the post-ops do the same to every pixel, and so may as well come before a copy."""
    return all(
        isinstance(op, POINTWISE)
        and not problem.operand_mask(op) >> 2
        and not (isinstance(op, Binary) and op.algorithm == "select")
        for op in problem.post_ops
    )


def _ending(operations: Sequence[Operation], output: Operand, levels: Sequence[Level]) -> Ending:
    """With the longest columns and rows along which the operands are regular."""
    (outer, spatial, inside), dims = levels, output.layout.dims
    operands = [output, *chain.tensors_of(operations)]

    def size(level: Level) -> int:
        return math.prod(dims[dim] for dim in level)

    pixel_rows = size(inside) >= NARROWEST_PIXEL and any(
        operand.stride((spatial[-1], *inside), dims) not in (0, 1) for operand in operands
    )
    rows, columns = (spatial, inside) if pixel_rows else (spatial[:-1], (spatial[-1], *inside))
    lines = size(spatial[:-1])
    if chain.varies_evenly(operations, outer + rows, dims) and all(
        operand.stride(outer + rows, dims) is not None for operand in operands
    ):
        outer, rows, lines = (), outer + rows, size(outer) * lines
    return Ending(assemble(operations, output, Grid(outer, rows, columns), "f32"), lines, pixel_rows)


def prepare(problem: Resampling, tensors: Tensors) -> Callable[[], None]:
    source = Operand.of(tensors, "src" if problem.is_forward else "diff_dst")
    output = output_of(problem, tensors, "dst" if problem.is_forward else "diff_src")
    dims, axes, threads = source.layout.dims, len(problem.shape.axes), tensors.threads
    if 0 in dims:
        return in_turn([])
    taps = [Taps.of(axis, problem.alg, forward=problem.is_forward) for axis in problem.shape.dhw]
    operations, preludes = list(chain.attributes(problem, tensors, output)), []

    def through(room: Operand, *before: Operation) -> Operand:
        preludes.append(pointwise([chain.loading(source), *before], room, threads))
        return room

    plain_operations, plain_output = unblocked(operations, output)
    plain_source = unblocked([], source)[1]
    levels = _levels(plain_source, axes)
    blocks_space = any(axis.step > 1 and axis.dim > 1 for axis in source.layout.axes)
    if blocks_space or not levels or len(plain_source.layout.dims) != len(plain_output.layout.dims):
        source = plain_source = through(_room(dims, "abx", "f32"))
        plain_operations, plain_output, levels = operations, output, ((0, 1), tuple(range(2, 2 + axes)), ())
    inner = math.prod(plain_source.layout.dims[dim] for dim in levels[2])
    alike = source.layout.tag == output.layout.tag and output.dtype != "bit"

    # A copy needs no conversion, and its post-ops are less work before it makes more pixels.
    dtype, words, direct = source.dtype, inner, alike and not operations and output.dtype == "f32"
    if alike and all(axis.copies for axis in taps) and not inner * NUMPY[output.dtype].itemsize % WORD:
        ready = not operations and source.dtype == output.dtype
        if not ready and _commutes(problem) and output.array.size >= 2 * source.array.size:
            source, ready = through(_room(dims, source.layout.tag, output.dtype), *operations), True
        if ready:
            dtype, words, direct = "f32", inner * NUMPY[output.dtype].itemsize // WORD, True

    ending = None if direct else _ending(plain_operations, plain_output, levels)
    sizes = (1, 1, *dims[2:])[-3:]
    planes = Planes(source.array, dtype, source.array.size // (math.prod(sizes) * inner), sizes, words)
    return in_turn([*preludes, resample(planes, output.array, taps, ending, threads)])
