"""Findings from a series' normalised times, which pairs keep free of the host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...records import Basis, Evidence, Finding, Kind, RetestVerdict, SpeedVerdict
from ...storage.read.tracks import Track
from ..verdict import speed_verdict
from .steps import Floats

KINDS = {SpeedVerdict.SLOWER: Kind.SLOWER, SpeedVerdict.FASTER: Kind.FASTER}


@dataclass(frozen=True, slots=True)
class _Point:
    """One result. All figures are logs."""

    run: int
    time: float  # normalised, less the changes that were found from history
    control: int = 0
    ratio: float | None = None  # to its control, if it was paired
    below: float = 0.0  # how far the ratio's interval extends on each side
    above: float = 0.0
    offset: float = 0.0  # what was taken off `time`


def _points(track: Track) -> list[_Point]:
    points: list[_Point] = []
    offset = 0.0
    for index in np.flatnonzero(np.isfinite(track.normalised)).tolist():
        run, time = int(track.runs[index]), float(track.normalised[index])
        ratio, low, high = track.ratios[index].tolist()
        point = _Point(run, time, int(track.controls[index]))
        if not math.isnan(ratio):
            point = replace(point, ratio=ratio, below=ratio - low, above=high - ratio)
            if not points and point.control not in track.runs:  # its control lies before the track
                points.append(_Point(point.control, time - ratio))
        if points and track.verdicts.get(run) is RetestVerdict.CONFIRMED:
            offset = time - points[-1].time - _paired_change(points[-1], point)
        points.append(replace(point, time=time - offset, offset=offset))
    return points


def _paired_change(before: _Point, after: _Point) -> float:
    """As much of the change between two neighbours as their ratios show."""
    if after.ratio is None or after.control not in (before.run, before.control):
        return 0.0
    return after.ratio - (0.0 if after.control == before.run else before.ratio or 0.0)


def _ratio(before: _Point, after: _Point) -> tuple[float, float, float]:
    """With its interval. Where neither was the other's control, the errors of both count."""
    if after.control == before.run:
        below, above = after.below, after.above
    elif before.control == after.run:
        below, above = before.above, before.below
    else:
        below, above = math.hypot(after.below, before.above), math.hypot(after.above, before.below)
    jump = after.time - before.time
    return math.exp(jump), math.exp(jump - below), math.exp(jump + above)


def _change(since: Sequence[_Point], point: _Point, threshold: float) -> tuple[Kind, _Point] | None:
    """The kind of change that `point` shows, and against which of the results `since` the last finding."""
    for before in (since[0], *(one for one in since[1:] if one.run == point.control)):
        if kind := KINDS.get(speed_verdict(*_ratio(before, point), threshold)):
            return kind, before
    # A slowdown that follows a small gain may be within the threshold of the control. Sampling did not aim
    # at this ratio, so it is judged by the end of its interval that is nearer to no change.
    _, low, high = _ratio(since[-1], point)
    kind = KINDS.get(speed_verdict(min(max(low, 1), high), low, high, threshold))
    return (kind, since[-1]) if kind else None


def judge_pairs(track: Track, thresholds: Floats) -> list[Finding]:
    """A finding wherever the time has moved by the threshold since the last finding, however gradually.

    `thresholds` goes by a run's number, and is NaN for a run that is not in history.
    """
    times = np.concatenate((track.normalised, track.normalised - track.ratios[:, 0]))
    if not np.fmax.reduce(times) - np.fmin.reduce(times) >= 0.99 * math.log1p(thresholds[track.runs].min()):
        return []  # as for nearly all series
    first, *later = _points(track)
    since, findings = [first], []
    for point in later:
        threshold = float(thresholds[point.run])
        if not (change := _change(since, point, threshold)):
            since.append(point)
            continue
        kind, before = change
        # The last good result is the latest from which a bisection would still see the change.
        sign = 1 if kind is Kind.SLOWER else -1
        good = [one for one in since if sign * (point.time - one.time) >= math.log1p(threshold)] or [before]
        is_stored = good[-1].run < len(thresholds) and not math.isnan(thresholds[good[-1].run])
        ratio, low, high = _ratio(before, point)
        after_ms = math.exp(point.time + point.offset)
        is_paired = point.ratio is not None or (before.ratio is not None and before.control == point.run)
        findings.append(
            Finding(
                track.series,
                kind,
                Basis.CONTROL,
                point.run,
                good[-1].run if is_stored else None,
                after_ms / ratio,
                after_ms,
                ratio - 1,
                low - 1,
                high - 1,
                evidence=Evidence.PAIRED if is_paired else Evidence.HISTORY,
            )
        )
        since = [point]
    return findings


def recovered_in(finding: Finding, track: Track, back_ms: float) -> int | None:
    """The first run after a slowdown whose normalised time is `back_ms` or less, and surely not as slow."""
    start = int(np.argmax(track.runs == finding.run))  # 0 if the finding lies before the track
    upper = track.normalised + np.nan_to_num(track.ratios[:, 2] - track.ratios[:, 0])
    is_back = (track.normalised <= math.log(back_ms)) & (upper < math.log(finding.after_ms or back_ms))
    return next((int(run) for run in track.runs[start:][is_back[start:]] if run != finding.run), None)
