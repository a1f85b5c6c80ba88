"""Random resampling problems."""

from ...harness.sampling import MINIBATCH, POST_OPS, TAGS, TYPE_PAIRS, choice

MENU = [
    choice("--dir={}", "FWD_D FWD_D BWD_D"),
    choice("--sdt={1} --ddt={2}", TYPE_PAIRS),
    choice("--tag={}", TAGS),
    choice("--alg={}", "nearest linear"),
    MINIBATCH,
    POST_OPS,
]
