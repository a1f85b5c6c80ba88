"""Random bnorm problems."""

from ...harness.sampling import FLOATS, MINIBATCH, TAGS, choice

MENU = [
    choice("--dir={}", "FWD_I FWD_D BWD_D BWD_DW"),
    choice("--dt={}", FLOATS + " s8"),
    choice("--tag={}", TAGS),
    choice("--flags={}", "- CH CH G GCH GCH CHR GCHR"),
    MINIBATCH,
    choice("--attr-post-ops={}", "- - - relu"),
]
