"""The form in which the tiles of a direct pass read their source, and their way through a window."""

import math
from dataclasses import dataclass

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.gemm import WORD
from opsweep.kernels.simd import LANES
from opsweep.kernels.spec.dtypes import Array

from ..common.images import Images, Steps, in_place, staged
from ..common.passes import Pass

COPY_COST = 0.5  # of a word, in steps of a tile that use it
IN_PLACE_LOSS = 0.05  # of the speed of tiles, where channels are not all adjacent
WIDENED_USES = 1


@dataclass(frozen=True)
class Source:
    images: Images
    arithmetic: gemm.Arithmetic
    blocks: Array  # the offset of each of a group's blocks of channels
    steps: int  # in a block
    step: int  # bytes
    folded: int  # taps of a line that count as one


def source_tag(groups: int, depth: int, dtype: str) -> str:
    """The layout that suits the tiles best."""
    if groups > 1:  # a wide group has its lines of the cache to itself
        return f"aBx{depth}b" if depth >= LANES else "axb"
    return f"aBx{depth + 1}b" if dtype == "bf16" and depth % 2 else "axb"  # a zero completes the last word


def _uses(work: Pass) -> float:
    """The steps that use a word of the source."""
    strides = 1 if work.backward else math.prod(work.shape.each("stride"))
    return work.taps * -(-work.columns // LANES) / strides


def _arithmetic(work: Pass) -> gemm.Arithmetic:
    arithmetic = work.arithmetic.widened() if _uses(work) > WIDENED_USES else work.arithmetic
    has_half_words = arithmetic.b == "bf16" and work.depth % 2 and work.groups > 1
    return gemm.arithmetic("f32", "f32") if has_half_words else arithmetic


def _stays(source: Images, work: Pass, arithmetic: gemm.Arithmetic) -> bool:
    """Whether tiles can read it in place, and had better."""
    if source.dtype != arithmetic.a or not source.repeats(work.depth, work.groups):
        return False
    if work.depth <= source.block:
        # A last word that runs into other channels is harmless in integers, but 0 times a NaN is not 0.
        return arithmetic.b != "bf16" or work.depth % 2 == 0 or source.block > work.depth
    loss = IN_PLACE_LOSS + -work.depth % source.block / work.depth
    return source.block % arithmetic.per_word == 0 and loss * _uses(work) < COPY_COST * arithmetic.per_word


def source_of(steps: Steps, work: Pass) -> Source:
    arithmetic, images, line = _arithmetic(work), in_place(work.source), work.shape.dhw[-1]
    if not images or not _stays(images, work, arithmetic):
        images = staged(steps, work.source, arithmetic.a, source_tag(work.groups, work.depth, arithmetic.a))
    channels = min(images.block, work.depth) if images.block > 1 else work.depth
    words, tap_step = arithmetic.words(channels), line.step * images.dhw[-1]
    step = tap_step if words == 1 else WORD if images.block > 1 else images.block_pitch
    # Along a line, taps are just more steps if they follow one another as the words of one tap do.
    folds = tap_step == words * step and not work.backward and channels == work.depth
    blocks = images.at_channels(np.arange(0, work.depth, channels))
    return Source(images, arithmetic, blocks, words, step, line.kernel if folds else 1)
