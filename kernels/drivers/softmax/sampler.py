"""Random softmax problems."""

from ...harness.sampling import FEW_POST_OPS, TAGS, TYPE_PAIRS, choice

MENU = [
    choice("--dir={}", "FWD_I FWD_D BWD_D"),
    choice("--sdt={1} --ddt={2}", TYPE_PAIRS),
    choice("--stag={}", TAGS),
    choice("--alg={}", "SOFTMAX SOFTMAX LOGSOFTMAX"),
    choice("--axis={}", "0 1 1 1 2 3"),
    FEW_POST_OPS,
]
