"""The one rule that calls a time slower, faster or the same."""

import math

from ..records import SpeedVerdict


def speed_verdict(ratio: float, low: float, high: float, threshold: float) -> SpeedVerdict:
    """Judge the ratio of a new time to an old one, which has the interval `low` to `high`.

    A change must reach the threshold, and its whole interval half of the threshold. The times are the same
    if the whole interval lies within the threshold.
    """
    limit = 1 + threshold
    if ratio >= limit and low >= math.sqrt(limit):
        return SpeedVerdict.SLOWER
    if ratio <= 1 / limit and high <= 1 / math.sqrt(limit):
        return SpeedVerdict.FASTER
    return SpeedVerdict.SAME if 1 / limit <= low and high <= limit else SpeedVerdict.INCONCLUSIVE
