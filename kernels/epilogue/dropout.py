"""Draw dropout's random numbers in numba, as a factor for each element of dst."""

from collections.abc import Callable
from typing import NamedTuple

from ..harness.workspace import Tensors
from ..simd import (
    LANES,
    Ptr,
    Team,
    Vec,
    buffer,
    compiled,
    convert,
    inline,
    interleave,
    iota,
    launch,
    pointer,
    select,
    share,
    splat,
    store,
)
from ..spec.attributes.dropout import (
    KEY_INCREMENTS,
    LOW_HALF,
    MULTIPLIERS,
    OLDER_COUNTER,
    OLDER_WORD,
    ROUNDS,
    Dropout,
)
from .grid import Operand

SPAN = 4 * LANES  # elements from one vector of counters


class _Plan(NamedTuple):
    size: int
    first_key: int
    second_key: int
    offset: int
    threshold: int
    gain: float
    factors: Ptr
    mask: Ptr
    stores_mask: bool


def factors(dropout: Dropout, tensors: Tensors) -> tuple[Operand, Callable[[], None]]:
    """The factors, and the function that works them out and stores the mask."""
    layout, stores_mask = tensors.layout("dst"), "dropout_mask" in tensors
    values, mask = buffer(layout.span), tensors["dropout_mask"] if stores_mask else buffer(0, "u8")
    numbers = layout.span, *dropout.key, dropout.offset, dropout.threshold, float(dropout.gain)
    plan = _Plan(*numbers, pointer(values), pointer(mask), stores_mask)
    return Operand(values, layout, "f32"), launch(_draw, plan, tensors.threads)


@compiled
def _draw(plan: _Plan, team: Team) -> None:
    start, stop = share(team, -(-plan.size // SPAN))
    for at in range(start * SPAN, stop * SPAN, SPAN):
        keeps = _random(plan, at) > plan.threshold
        store(plan.factors + at, select(keeps, plan.gain, 0.0), plan.size - at)
        if plan.stores_mask:
            store(plan.mask + at, convert(keeps, "u8"), plan.size - at)


@inline
def _random(plan: _Plan, at: int) -> Vec:
    first, offset = convert(iota() * 4, "u64") + at, splat(plan.offset, "u64")
    newer = offset, offset >> 32, first, first >> 32
    pairs = zip(newer, OLDER_COUNTER, strict=True)
    words = [select(plan.offset != 0, word, first + member) & LOW_HALF for word, member in pairs]
    for turn in range(ROUNDS):
        left, right = words[0] * MULTIPLIERS[0], words[2] * MULTIPLIERS[1]
        keys = plan.first_key + turn * KEY_INCREMENTS[0], plan.second_key + turn * KEY_INCREMENTS[1]
        mixed = right >> 32 ^ words[1] ^ keys[0], right, left >> 32 ^ words[3] ^ keys[1], left
        words = [word & LOW_HALF for word in mixed]
    return interleave([convert(select(plan.offset != 0, word, words[OLDER_WORD]), "u32") for word in words])
