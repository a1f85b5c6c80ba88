"""Choose which axes make up a line. Short rows go faster as one line, though that takes more taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opsweep.kernels.simd import LANES
from opsweep.kernels.spec.dtypes import Array

from .taps import Taps, Terms

TILE = 2048  # elements of a batch of lines, before and after resizing: both then stay in the first cache
MOST_TAPS = 8192  # in a line of several axes
NEAR_BYTES = 1 << 20  # what a core's own cache holds
# Rough costs, where a vector's load and multiplication is 1.
LINE_COST, BLEND_COST, CONVERSION_COST, WINDOW_COST = 16, 32, 1, 2
FAR_BLENDING = 3  # times the cost, since nothing else happens while it waits for memory


class Planes(NamedTuple):
    """A tensor as [plane][depth][height][width][inner]."""

    array: Array
    dtype: str  # or `bytes`, which are only copied
    planes: int
    sizes: tuple[int, ...]
    inner: int

    @property
    def is_far(self) -> bool:
        return self.array.nbytes > NEAR_BYTES


@dataclass(frozen=True)
class Split:
    axes: int  # the last so many lie within a line
    pixels: bool  # an output is a pixel, and else a vector of a line whose pixels are too narrow to fill one
    down: Taps  # from lines to lines
    across: Taps  # from pixels to pixels, or else from elements to elements
    terms: Terms  # of `across`
    source_line: int  # elements
    line: int
    blends: bool  # else the source lines are read where they lie
    pairs: bool  # two of them for each output line, and else one
    cost: float

    @property
    def longer_line(self) -> int:
        """Of the two that pass through the scratch."""
        return max(self.line, self.source_line * self.blends)


def best_split(src: Planes, taps: Sequence[Taps], most_axes: int, *, pixels: bool) -> Split:
    """Unless `pixels` is asked for, those of several channels may go either way."""
    ways = [True] if pixels else [False, True][: src.inner]
    return min((_best_axes(src, taps, most_axes, way) for way in ways), key=lambda split: split.cost)


def _best_axes(src: Planes, taps: Sequence[Taps], most_axes: int, pixels: bool) -> Split:
    best = _split(src, taps, 1, pixels)
    for axes in range(2, most_axes + 1):
        size = math.prod(axis.weights.size for axis in taps[-axes:]) * (1 if pixels else src.inner)
        if size > MOST_TAPS or (not pixels and best.line >= 8 * LANES):
            break
        split = _split(src, taps, axes, pixels)
        if split.cost < best.cost and not (split.blends and split.longer_line > TILE):
            best = split
    return best


def _flattened(taps: Sequence[Taps], sizes: Sequence[int]) -> Taps:
    flat = Taps.identity(1)
    for axis, size in zip(taps, sizes, strict=True):
        flat = flat.times(axis, size)
    return flat


def _split(src: Planes, taps: Sequence[Taps], axes: int, pixels: bool) -> Split:
    paired = [axis.paired() for axis in taps]
    down = _flattened(paired[:-axes], src.sizes[:-axes])
    across = _flattened((paired if pixels else taps)[-axes:], src.sizes[-axes:])
    converts = src.dtype not in ("f32", "bytes")
    source_line, line = math.prod(src.sizes[-axes:]) * src.inner, len(across.inputs) * src.inner
    load_cost = 1 + CONVERSION_COST * converts
    per_vector = (1 + down.weights.shape[1] * load_cost) * (FAR_BLENDING if src.is_far else 1)
    blending = BLEND_COST + -(-source_line // LANES) * per_vector
    if pixels:
        terms, vectors = across.terms(src.inner), -(-src.inner // LANES)
        storing = len(across.inputs) * (1 + vectors)
        blended = blending + terms.size * (1 + vectors) + storing
        in_place = down.fixed * terms.size * (1 + vectors * load_cost) + storing
        may_pair = down.fixed == 2 and across.fixed > 0
        blends = not (down.copies or may_pair) or (blended < in_place and src.dtype != "bytes")
        cost = blended if blends else in_place
    else:
        across = across.times(Taps.identity(src.inner), src.inner)
        terms = across.windows(source_line)
        blends = not down.copies or converts or source_line < LANES
        cost = blends * blending + (terms.size + -(-line // LANES)) * WINDOW_COST
    pairs, cost = not blends and down.fixed == 2, len(down.inputs) * (LINE_COST + cost)
    return Split(axes, pixels, down, across, terms, source_line, line, blends, pairs, cost)
