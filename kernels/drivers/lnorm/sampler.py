"""Random lnorm problems."""

from random import Random

from ...harness.sampling import (
    FEW_POST_OPS,
    TYPE_PAIRS,
    Draw,
    Shapes,
    choice,
)

MENU = [
    choice("--dir={}", "FWD_I FWD_D BWD_D BWD_DW"),
    choice("--dt={1}:{2}", TYPE_PAIRS),
    choice("--tag={}", "abx abx abx abx axb"),
    choice("--flags={}", "- CH CH C GCH M CM"),
    FEW_POST_OPS,
]


def derived_shape(draw: Draw, rng: Random) -> Shapes:
    return [draw("matmul")[0]]


def channels(tensors: Shapes) -> list[int]:
    return tensors[0][-1:]
