"""Random matmul problems."""

from ...harness.sampling import POST_OPS, SCALES, WEIGHTED_TYPES, Shapes, choice

MENU = [
    choice("--dt={}", WEIGHTED_TYPES + " f16"),
    choice(
        "--stag={1} --wtag={2} --dtag={3}",
        "any/any/any abx/any/abx abx/abx/abx ab/ba/ab abc/acb/abc ba/ab/ab",
    ),
    choice("--bia-dt={}", "- - f32"),
    SCALES,
    POST_OPS,
]


def channels(tensors: Shapes) -> list[int]:
    return tensors[-1][-2:]
