"""Random ip problems."""

from ...harness.sampling import MINIBATCH, POST_OPS, SCALES, WEIGHTED_TYPES, choice

MENU = [
    choice("--dir={}", "FWD_B FWD_B FWD_I BWD_D BWD_W BWD_WB"),
    choice("--dt={}", WEIGHTED_TYPES),
    choice("--stag={1} --wtag={2} --dtag={3}", "any/any/any any/any/any abx/abx/ab axb/any/ab"),
    MINIBATCH,
    SCALES,
    POST_OPS,
]
