"""Choose the tiles of a direct pass, the form of its source, and how the tiles go through the windows."""

from dataclasses import dataclass

from .. import gemm
from ..simd import LANES, REGISTERS
from . import narrow
from .passes import Pass, Target
from .schedule import Reads, reads_of
from .staging import Images, Steps, in_blocks, in_place, staged

PLAIN_CHUNK = 48  # pixels whose sums stay in the first cache
BORDERED_CHUNK = 384  # pixels among which each class has enough to fill tiles
NARROW_CHUNK = 200  # likewise, for the wider panels of narrow groups
MAX_SLIDE = 7  # taps; each count is a variant to compile
SHORT_SUM = 256  # steps, up to which a tile that converts its own sums repays its compiling


@dataclass(frozen=True)
class Walk:
    source: Images
    reads: Reads
    arithmetic: gemm.Arithmetic
    tiles: gemm.Tiles
    stores: bool  # whether they store to the output
    source_step: int
    steps: int  # in a tap
    folded: int  # taps of a line that count as one
    chunk: int  # pixels
    grain: int  # that chunks are multiples of
    side_by_side: bool = False
    slides: bool = False
    ahead: int = 0  # bytes from a window to the source that narrow tiles prefetch


def walk_of(steps: Steps, work: Pass, target: Target) -> Walk:
    if groups := _narrow_groups(work):
        return _narrow_walk(steps, work, target, groups)
    return _wide_walk(steps, work, target)


def is_aligned(work: Pass) -> bool:
    """Whether every panel starts at a whole vector of the output's channels."""
    return work.groups == 1 or work.columns % LANES == 0 or bool(_narrow_groups(work))


def _stored(work: Pass, target: Target, steps: int) -> str:
    """The output's type, if tiles are to store it. Not any type, or variants would multiply."""
    usual = (work.arithmetic.total, work.source.dtype)[: 1 + (steps <= SHORT_SUM)]
    return target.output.dtype if target.only_converts and target.output.dtype in usual else ""


def _wide_source(steps: Steps, work: Pass) -> tuple[Images, gemm.Arithmetic]:
    source, arithmetic = work.source, work.arithmetic
    # The last word of a group may run into the next: harmless in integers, but 0 times a NaN is not 0.
    if arithmetic.b == "bf16" and work.depth % 2:
        if work.groups == 1:
            return staged(steps, source, "bf16", channels=work.depth + 1), arithmetic
        arithmetic = gemm.arithmetic("f32", "f32")
    images = in_place(source, arithmetic.a, channels_last=arithmetic.group > 1)
    images = images or in_blocks(source, arithmetic.a, work.depth, arithmetic.group)
    return images or staged(steps, source, arithmetic.a), arithmetic


def _wide_walk(steps: Steps, work: Pass, target: Target) -> Walk:
    source, arithmetic = _wide_source(steps, work)
    reads, words, line = (
        reads_of(work.shape.dhw, source.dhw, work.backward),
        arithmetic.steps(work.depth),
        work.shape.dhw[-1],
    )
    stored = _stored(work, target, work.taps * words)
    tiles = gemm.tiles(arithmetic, work.columns, stored=stored)
    # Along a line, taps are just more steps if they follow one another as the words of one tap do.
    blocks = work.depth // (source.block or work.depth)
    tap_step = line.step * source.dhw[-1]
    step = tap_step if words == 1 else source.channel * arithmetic.group
    folded = line.kernel if tap_step == words * step and not work.backward and blocks == 1 else 1
    chunk = BORDERED_CHUNK if len(reads.has_tap) > 1 else PLAIN_CHUNK
    return Walk(
        source, reads, arithmetic, tiles, bool(stored), step, words // blocks, folded, chunk, tiles.height
    )


def _narrow_groups(work: Pass) -> narrow.Groups | None:
    arithmetic, source = work.arithmetic, work.source.dtype
    if work.groups == 1:
        return None
    if work.depth % arithmetic.group == 0 and source == arithmetic.a:
        source = "s32"
    elif arithmetic.total == "f32":
        arithmetic = gemm.arithmetic("f32", "f32")
    elif work.depth == 1:
        source = "u8"
    else:
        return None
    words = arithmetic.steps(work.depth)
    return (
        narrow.Groups(arithmetic, source, words, work.columns) if narrow.fits(words, work.columns) else None
    )


def _slide(work: Pass, groups: narrow.Groups) -> narrow.Slide | None:
    """Where windows overlap along a line, and a line of weights fits in registers."""
    line = work.shape.dhw[-1]
    if line.dilation or line.kernel * groups.words > REGISTERS // 2 or line.kernel > MAX_SLIDE:
        return None
    if work.backward:
        return narrow.Slide(line.kernel, -1) if line.stride == 1 < line.kernel else None
    return narrow.Slide(line.kernel, line.stride) if line.stride < min(line.kernel, 3) else None


def _narrow_walk(steps: Steps, work: Pass, target: Target, groups: narrow.Groups) -> Walk:
    source = in_place(work.source, work.source.dtype, True) or staged(steps, work.source, work.source.dtype)
    reads, slide, stored = (
        reads_of(work.shape.dhw, source.dhw, work.backward),
        _slide(work, groups),
        _stored(work, target, 0),
    )
    tiles = narrow.product_tiles(groups, slide, stored or groups.arithmetic.total)
    grain = reads.line if reads.line <= NARROW_CHUNK else tiles.height
    pixel = source.dhw[-1]
    return Walk(
        *(source, reads, groups.arithmetic, tiles, bool(stored)),
        *(-pixel if work.backward else pixel, 1, slide.steps if slide else 1, NARROW_CHUNK, grain),
        side_by_side=True,
        slides=bool(slide),
        ahead=int(reads.shifts.max()) + narrow.ROWS_AHEAD * work.shape.dhw[-1].stride * pixel,
    )
