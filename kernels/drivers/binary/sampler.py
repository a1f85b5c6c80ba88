"""Random binary problems."""

from random import Random

from ...harness.sampling import (
    POST_OPS,
    TAGS,
    TYPE_PAIRS,
    Draw,
    Shapes,
    activations,
    broadcasts,
    choice,
)

MENU = [
    choice("--sdt={1}:{1} --ddt={2}", TYPE_PAIRS),
    choice("--stag={0}:{0}", TAGS),
    choice("--alg={}", "add add mul mul sub div max min ge"),
    choice("--attr-scales={}", "- - - - src:common:0.25+src1:common:0.5"),
    POST_OPS,
]


def derived_shape(draw: Draw, rng: Random) -> Shapes:
    (src,) = activations(draw, rng)
    return [src, rng.choice([src, src, *broadcasts(src), [1] * len(src)])]
