"""The fields of benchdnn's `--perf-template`, for those who print its rows and those who read them."""

import re

FIELD = re.compile(r"%([-0+]?)([KMG]?)(ctx-\w+|\w+)%")  # a statistic, a unit and a name
UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
MEASURED = (
    *("time", "ops", "flops", "ibytes", "obytes", "iobytes", "bw", "clocks", "freq"),
    *("ctime", "cptime", "cpdtime"),
)
_STATISTICS = {"": "", "-": "min_", "0": "avg_", "+": "max_"}


def standard(problem: str = "%prb%") -> str:
    """The template `def`, or with other fields for the problem, `csv`."""
    return f"perf,%engine%,%impl%,%name%,{problem},%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"


def titles(template: str) -> str:
    return FIELD.sub(lambda field: _STATISTICS[field[1]] + field[2] + field[3], template)
