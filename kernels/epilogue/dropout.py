"""Dropout: draw Philox 4x32 random numbers, and turn them into a factor for each element of dst."""

from collections.abc import Callable
from typing import NamedTuple

from .. import simd
from ..harness.workspace import Tensors
from ..simd import LANES, Ptr, Team, Vec, buffer, compiled, convert, inline, pointer, select, store
from ..spec.attributes import dropout as philox
from .grid import Operand

SPAN = 4 * LANES  # elements for each vector of counters, since a counter gives four numbers


class DropoutPlan(NamedTuple):
    size: int
    first_key: int
    second_key: int
    offset: int
    threshold: int
    gain: float
    factors: Ptr
    mask: Ptr
    stores_mask: bool


def factors(dropout: philox.Dropout, tensors: Tensors) -> tuple[Operand, Callable[[], None]]:
    """The tensor of factors, and the function that fills it and stores the mask."""
    layout, stores_mask = tensors.layout("dst"), "dropout_mask" in tensors
    values, mask = buffer(layout.span), tensors["dropout_mask"] if stores_mask else buffer(0, "u8")
    numbers = layout.span, *dropout.key, dropout.offset, dropout.threshold, float(dropout.gain)
    plan = DropoutPlan(*numbers, pointer(values), pointer(mask), stores_mask)
    return Operand(values, layout, "f32"), simd.launch(_draw, plan, tensors.threads)


@compiled
def _draw(plan: DropoutPlan, team: Team) -> None:
    start, stop = simd.share(team, -(-plan.size // SPAN))
    for at in range(start * SPAN, stop * SPAN, SPAN):
        keeps = _random(plan, at) > plan.threshold
        store(plan.factors + at, select(keeps, plan.gain, 0.0), plan.size - at)
        if plan.stores_mask:
            store(plan.mask + at, convert(keeps, "u8"), plan.size - at)


@inline
def _random(plan: DropoutPlan, at: int) -> Vec:
    """The numbers for SPAN elements. An offset of 0 selects the older form of counter."""
    first, offset = convert(simd.iota() * 4, "u64") + at, simd.splat(plan.offset, "u64")
    newer = offset, offset >> 32, first, first >> 32
    pairs = zip(newer, philox.OLDER_COUNTER, strict=True)
    words = [select(plan.offset != 0, word, first + member) & philox.LOW_HALF for word, member in pairs]
    keys = [plan.first_key, plan.second_key]
    for _ in range(philox.ROUNDS):
        left, right = words[0] * philox.MULTIPLIERS[0], words[2] * philox.MULTIPLIERS[1]
        mixed = right >> 32 ^ words[1] ^ keys[0], right, left >> 32 ^ words[3] ^ keys[1], left
        keys = [key + increment for key, increment in zip(keys, philox.KEY_INCREMENTS, strict=True)]
        words = [word & philox.LOW_HALF for word in mixed]
    chosen = (select(plan.offset != 0, word, words[philox.OLDER_WORD]) for word in words)
    return simd.interleave([convert(word, "u32") for word in chosen])
