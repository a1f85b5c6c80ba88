"""Random reduction problems."""

from random import Random

from ...harness.sampling import (
    FEW_POST_OPS,
    TAGS,
    TYPE_PAIRS,
    Draw,
    Shapes,
    activations,
    broadcasts,
    choice,
)

MENU = [
    choice("--sdt={1} --ddt={2}", TYPE_PAIRS),
    choice("--stag={}", TAGS),
    [*choice("--alg={}", "sum sum mean mean max min mul"), "--alg=norm_lp_sum --p=2"],
    FEW_POST_OPS,
]


def derived_shape(draw: Draw, rng: Random) -> Shapes:
    (src,) = activations(draw, rng)
    return [src, rng.choice([*broadcasts(src), [*src[:-1], 1]])]
