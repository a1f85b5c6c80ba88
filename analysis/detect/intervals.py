"""From a case's rounds to its time. A round is one sample, however many calls it made."""

import math
from collections.abc import Sequence
from statistics import median

from ...records import Round, Timing

COVERAGE = 0.9
MIN_ROUNDS = 5  # the fewest whose range covers the median that often
SETTLED_WIDTH = 0.05


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The narrowest pair of order statistics that holds the true median nine times in ten.

    It assumes nothing about the distribution. With under five values it is their range, and holds less often.
    """
    ordered, count = sorted(values), len(values)
    trimmed = 0
    while 1 - 2 * sum(math.comb(count, k) for k in range(trimmed + 2)) / 2**count >= COVERAGE:
        trimmed += 1
    return ordered[trimmed], ordered[-1 - trimmed]


def summarise(rounds: Sequence[Round]) -> Timing:
    medians = [one.median_ms for one in rounds]
    low, high = median_interval(medians)
    return Timing(
        time_ms=median(medians),
        fastest_ms=min(one.fastest_ms for one in rounds),
        mean_ms=sum(one.mean_ms for one in rounds) / len(rounds),
        low_ms=low,
        high_ms=high,
        noisy=len(rounds) < MIN_ROUNDS or high > low * (1 + SETTLED_WIDTH),
        rounds=tuple(rounds),
    )
