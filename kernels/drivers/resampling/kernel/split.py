"""Choose which axes make up a line. Short rows go faster as one line, though that takes more taps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opsweep.kernels import tuning
from opsweep.kernels.simd import LANES
from opsweep.kernels.spec.dtypes import Array

from .taps import Taps, Terms

L1_ELEMENTS = tuning.L1_BUDGET // 12  # so that a batch's source, blended and resized f32 lines fit in L1
MAX_TAPS = 8192  # in a line of several axes
# Rough costs, where a vector's load and multiplication is 1.
LINE_COST, BLEND_COST, CONVERSION_COST, WINDOW_COST = 16, 32, 1, 2
L2_MISS_FACTOR = 3  # blending costs this many times more from beyond L2, as no work overlaps its loads


class Planes(NamedTuple):
    """A tensor as [plane][depth][height][width][inner]."""

    array: Array
    dtype: str  # or `bytes`, which are only copied
    planes: int
    sizes: tuple[int, ...]
    inner: int

    @property
    def exceeds_l2(self) -> bool:
        return self.array.nbytes > tuning.L2_BYTES


@dataclass(frozen=True)
class Split:
    axes: int  # how many of the innermost spatial axes make up a line
    pixels: bool  # vectorise over a pixel's channels; otherwise over a line of narrow pixels
    down: Taps  # from lines to lines
    across: Taps  # from pixels to pixels, or else from elements to elements
    terms: Terms  # of `across`
    source_line: int  # elements
    line: int
    blends: bool  # source lines are first summed into scratch; otherwise they are read in place
    pairs: bool  # when read in place, each output line reads two source lines and not one
    cost: float

    @property
    def longer_line(self) -> int:
        """The longer of the output line and, if it is blended, the source line."""
        return max(self.line, self.source_line * self.blends)


def best_split(src: Planes, taps: Sequence[Taps], max_axes: int, *, pixels: bool) -> Split:
    """The cheapest split. `pixels` forces vectorising over channels; otherwise both ways are costed."""
    ways = [True] if pixels else [False, True][: src.inner]
    return min((_best_axes(src, taps, max_axes, way) for way in ways), key=lambda split: split.cost)


def _best_axes(src: Planes, taps: Sequence[Taps], max_axes: int, pixels: bool) -> Split:
    best = _split(src, taps, 1, pixels)
    for axes in range(2, max_axes + 1):
        size = math.prod(axis.weights.size for axis in taps[-axes:]) * (1 if pixels else src.inner)
        if size > MAX_TAPS or (not pixels and best.line >= 8 * LANES):
            break
        split = _split(src, taps, axes, pixels)
        if split.cost < best.cost and not (split.blends and split.longer_line > L1_ELEMENTS):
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
    per_vector = (1 + down.weights.shape[1] * load_cost) * (L2_MISS_FACTOR if src.exceeds_l2 else 1)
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
