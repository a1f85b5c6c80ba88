"""Random pool problems."""

from ...harness.sampling import FEW_POST_OPS, FLOATS, MINIBATCH, TAGS, choice

MENU = [
    choice("--dir={}", "FWD_I FWD_D BWD_D"),
    choice("--dt={}", FLOATS + " s8 u8"),
    choice("--tag={}", TAGS),
    choice("--alg={}", "max max avg_np avg_p"),
    MINIBATCH,
    FEW_POST_OPS,
]
