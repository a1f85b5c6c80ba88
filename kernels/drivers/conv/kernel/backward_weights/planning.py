"""Plan the gradient by weights and bias: what is gathered, in which pieces, and who sums what."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.epilogue import Operand
from opsweep.kernels.gemm import WORD
from opsweep.kernels.simd import CACHE_LINE, LANES, launch, pointer
from opsweep.kernels.spec.dtypes import Array
from opsweep.kernels.spec.spatial import Axis, Spatial

from ...problem import products
from ..common.images import Images, Steps, in_runs, with_padding
from ..common.partials import partials
from ..common.passes import STEPS_TO_STORE, is_pointwise, weights_letters
from ..common.schedule import END_OF_RUNS, FIRST_RUN, NEXT, PIXELS, ROWS, Reads, Schedule, reads_of, schedule
from .gathering import Strips, gathering, strips_of
from .loops import VECTOR, Band, Block, Plan, correlate

STEPS = 128  # between two visits to the sums
BLOCK_STRIPS = 6  # whose rows fill whole tiles
BAND_BYTES = 384 << 10  # of a chunk, which stay in the second cache
FEW_ROWS, FEW_COLUMNS = 512, 512  # up to here, gathering the other operand costs more than it saves
SHORT_LINE = 8  # pixels; a tile that reads shorter ones in place spends its time turning round
MOST_PADDING = 1.5  # the products with a source in place, for each that counts
USUAL_PITCH = 1024  # bytes; pixels that lie further apart crowd into a few sets of the caches
PIXELS_FOR_A_COPY = 4  # for each row of the sums; with fewer, threads had better share out the sums
UNITS_TO_SHARE = 4  # for each thread; with fewer, they must divide evenly
ONES = {"f32": 0x3F800000, "bf16": 0x3F803F80}  # as a word


@dataclass(frozen=True)
class Sizes:
    """Of one group's product."""

    arithmetic: gemm.Arithmetic
    groups: int
    depth: int  # input channels
    rows: int
    columns: int
    tiles: gemm.Microkernels

    @property
    def panels(self) -> int:
        return -(-self.columns // self.tiles.width)


def _sizes(shape: Spatial, src: str, diff_dst: str) -> Sizes:
    groups, arithmetic = shape.g or 1, gemm.arithmetic(src, diff_dst).widened()
    depth, columns = shape.ic // groups, shape.oc // groups
    rows = math.prod(shape.each("kernel")) * depth
    return Sizes(arithmetic, groups, depth, rows, columns, gemm.tiles(arithmetic, columns))


def sums_tag(shape: Spatial, src: str, diff_dst: str) -> str:
    """The layout of the sums: groups, panels, taps, input channels, columns."""
    group, column, depth, taps = weights_letters(shape)
    return f"{group}{column.upper()}{taps}{depth}{_sizes(shape, src, diff_dst).tiles.width}{column}"


@dataclass(frozen=True)
class Side:
    """The source or the gradient, as the product reads it."""

    images: Images
    step: int  # between the pixels of a line, if tiles read it in place; 0 if it is gathered
    reads: Reads
    elements: Array  # the offset of each row or column of the sums, from a pixel's origin
    strips: Strips


def _source_stays(shape: Spatial, sizes: Sizes, src: Operand) -> bool:
    """Whether gathering would cost more than it saves."""
    padded = shape.mb * math.prod(shape.each("output")) * sizes.rows * shape.oc
    has_lines = shape.axes[-1].output >= SHORT_LINE and padded <= products(shape) * MOST_PADDING
    return src.dtype == "f32" and sizes.columns <= FEW_COLUMNS and (has_lines or is_pointwise(shape))


def _source(steps: Steps, shape: Spatial, sizes: Sizes, src: Operand) -> Side:
    if stays := _source_stays(shape, sizes, src):
        src, shape = with_padding(steps, src, shape)
    images, itemsize = in_runs(steps, src, 1 if stays else LANES, sizes.groups), src.array.itemsize
    reads = reads_of(shape.dhw, images.dhw, backward=False)
    elements = np.add.outer(reads.shifts, images.at_channels(np.arange(sizes.depth))).ravel()
    step = stays * images.dhw[-1] * shape.axes[-1].stride
    gathered = np.arange(sizes.rows) * itemsize if step else elements  # in place, any rows make a strip
    strips = strips_of(gathered, itemsize, reads.has_tap.repeat(sizes.depth, 1))
    return Side(images, step, reads, elements, strips)


def _gradient(steps: Steps, shape: Spatial, sizes: Sizes, diff_dst: Operand, windows: Reads) -> Side:
    """Its pixels have the classes of their windows, so that both sides come in one order."""
    images = in_runs(steps, diff_dst, LANES, sizes.groups)
    step = (images.pixel or 0) * (images.dtype == "f32" and not images.block_pitch)
    stays = sizes.rows * max(step, USUAL_PITCH) <= FEW_ROWS * USUAL_PITCH
    places = reads_of([Axis(axis.output, axis.output) for axis in shape.dhw], images.dhw, backward=False)
    elements = images.at_channels(np.arange(sizes.columns))
    strips = strips_of(elements, images.array.itemsize, np.ones((len(windows.has_tap), sizes.columns)))
    return Side(images, step * stays, replace(windows, origins=places.origins), elements, strips)


def _line(source: Side, shape: Spatial) -> int:
    """The pixels in a line, if a source in place has gaps between lines; else 0."""
    has_gaps = source.step and (np.diff(source.reads.origins) != source.step).any()
    return shape.axes[-1].output if has_gaps else 0


def _orders(source: Side, gradient: Side, shape: Spatial, group: int, parts: int) -> list[Schedule]:
    """What stays in place is evenly spaced within a chunk, or a source within each of its lines."""
    line, pixels = _line(source, shape), len(source.reads.origins)
    even = [side for side in (source, gradient)[bool(line) :] if side.step]
    spans = all(side.images.image == pixels * side.step for side in even)
    sorts = not (source.step or gradient.step)
    return [
        schedule(
            side.reads,
            shape.mb,
            side.images.image,
            STEPS * group,
            line or group,
            parts,
            spans=spans,
            sorts=sorts,
        )
        for side in (source, gradient)
    ]


def _line_offsets(order: Schedule, line: int, gradient_step: int) -> Array:
    """Of each line from its chunk's first, in the source and in the gradient."""
    rows = np.arange(0, len(order.origins) * bool(line), max(line, 1))
    places = order.places[rows]
    return np.column_stack([order.origins[rows] - order.origins[rows - places], places * gradient_step])


def _blocks(strips: Strips) -> list[Block]:
    firsts, edges = range(0, len(strips.offsets), BLOCK_STRIPS), strips.edges
    is_read = np.logical_or.reduceat(strips.masks, firsts).astype(np.uint8, order="C")
    return [
        Block(first, end - first, edges[first], edges[end] - edges[first], pointer(classes))
        for (first, end), classes in zip(
            itertools.pairwise([*firsts, len(strips.offsets)]), is_read, strict=True
        )
    ]


def _gathered_rows(strips: Strips, strip_bytes: int) -> Array:
    owners = np.repeat(np.arange(len(strips.offsets)), np.diff(strips.edges))
    return owners % BLOCK_STRIPS * strip_bytes + (np.arange(len(owners)) - strips.edges[owners]) * WORD


def _peers(sizes: Sizes, pixels: int, blocks: int, threads: int) -> int:
    """The threads that share out the sums. Others share out the pixels, and need sums of their own."""
    units = sizes.groups * sizes.panels * blocks
    if pixels > PIXELS_FOR_A_COPY * sizes.rows:
        return 1
    return threads if units >= UNITS_TO_SHARE * threads else math.gcd(threads, units)


def _bands(sizes: Sizes, source: Images, gradient: Images, steps: int, multiple: int) -> list[Band]:
    """Each group has a `multiple` of them, where that can be."""
    width, columns = sizes.tiles.width, sizes.columns
    count = -(-sizes.panels // max(BAND_BYTES // (steps * width * WORD), 1))
    count = min(count + -count % multiple, sizes.panels)
    edges = np.arange(count + 1) * sizes.panels // count * width
    return [
        Band(
            source=source.at_channels(group * sizes.depth),
            gradient=gradient.at_channels(group * columns),
            first_column=first,
            columns=min(end, columns) - first,
            bias=group * columns + first,
            sums=(group * sizes.panels * width + first) * sizes.rows,
        )
        for group in range(sizes.groups)
        for first, end in itertools.pairwise(edges.tolist())
    ]


def _coming(
    shape: Spatial, source: tuple[Images, Schedule], gradient: tuple[Images, Schedule], reach: int
) -> Array:
    """A chunk reads one run of bytes if channels come last and strides leave nothing out."""

    def region(images: Images, order: Schedule, spread: int) -> tuple[Array, Array]:
        size = np.roll(order.chunks[:, PIXELS], -1) * (images.pixel or 0) * spread * (not images.block_pitch)
        return images.array.ctypes.data + order.chunks[:, NEXT], size

    skips = any(axis.stride > axis.kernel for axis in shape.axes)
    in_gradient, gradient_bytes = region(*gradient, 1)
    in_source, source_bytes = region(*source, math.prod(shape.each("stride")) * (not skips))
    total = gradient_bytes + source_bytes
    pays = total.max() <= BAND_BYTES < total.sum() / 2
    return np.column_stack([in_gradient, gradient_bytes, in_source + reach - gradient_bytes, total * pays])


def add_gradients(
    steps: Steps, shape: Spatial, src: Operand, diff_dst: Operand, diff_wei: Operand, diff_bia: Operand | None
) -> None:
    """`diff_wei` has the layout of the sums."""
    sizes = _sizes(shape, src.dtype, diff_dst.dtype)
    tiles, group, source = sizes.tiles, sizes.arithmetic.per_word, _source(steps, shape, sizes, src)
    gradient, blocks = _gradient(steps, shape, sizes, diff_dst, source.reads), _blocks(source.strips)
    pixels, vectors = shape.mb * len(source.reads.origins), sizes.groups * len(gradient.strips.offsets)
    threads = steps.team((pixels / group + STEPS_TO_STORE) * sizes.rows * vectors / 2)
    peers = _peers(sizes, pixels, len(blocks), threads)
    order, gradient_order = _orders(source, gradient, shape, group, threads // peers)
    parts = min(threads // peers, len(order.chunks))
    threads, stores = parts * peers, parts == 1

    run_steps = np.append(0, np.cumsum(-(-order.runs[:, ROWS] // group)))
    most = int(np.diff(run_steps[order.chunks[:, [FIRST_RUN, END_OF_RUNS]]]).max())
    multiple = 1 if len(blocks) >= UNITS_TO_SHARE * peers else peers // math.gcd(peers, sizes.groups)
    bands = _bands(sizes, source.images, gradient.images, most, multiple)
    strip_bytes, step_bytes = (most | 1) * VECTOR, tiles.width * WORD
    block_room = threads, 0 if source.step else BLOCK_STRIPS * strip_bytes
    band_room = (
        threads,
        0 if gradient.step else -(-max(band.columns for band in bands) // tiles.width) * most * step_bytes,
    )
    weights = partials(diff_wei, parts)
    lines = min(-(-step_bytes // CACHE_LINE), -(-sizes.rows // tiles.mr))
    plan = Plan(
        tiles=tiles,
        last_tiles=gemm.tiles(sizes.arithmetic, sizes.columns, stored=diff_wei.dtype) if stores else tiles,
        source=gathering(source.images, order, source.strips, group, source.step or VECTOR, block_room),
        gradient=gathering(
            gradient.images, gradient_order, gradient.strips, group, gradient.step or step_bytes, band_room
        ),
        chunks=pointer(order.chunks),
        chunk_count=len(order.chunks),
        run_steps=pointer(run_steps),
        line=(line := _line(source, shape)),
        line_offsets=pointer(_line_offsets(order, line, gradient.step or step_bytes)),
        blocks=blocks,
        bands=bands,
        rows=sizes.rows,
        row_offsets=pointer(source.elements if source.step else _gathered_rows(source.strips, strip_bytes)),
        strip_bytes=strip_bytes,
        column_bytes=WORD if gradient.step else most * WORD,
        coming=pointer(
            _coming(
                shape, (source.images, order), (gradient.images, gradient_order), source.reads.shifts.max()
            )
        ),
        fetching_rows=lines * tiles.mr,
        fetching_pace=lines * CACHE_LINE,
        ones=pointer(np.array([ONES[sizes.arithmetic.b]], np.int32), "u8"),
        sums=pointer(diff_wei.array) if stores and diff_wei.dtype == "f32" else weights.parts,
        weights=weights,
        bias=partials(diff_bia, parts),
        itemsize=diff_wei.array.itemsize * stores,
    )
    steps.calls.append(launch(correlate, plan, threads))
