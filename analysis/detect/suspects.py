"""Judge a sweep's times while it can still measure: which are suspect, and is it the code or the host?"""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ...records import Peaks, RetestVerdict, Timing
from ...storage import runs
from ...storage.database import Database, Row
from ...storage.filters import Filter
from ...storage.levels import read_levels
from ...storage.read import hosts, queries
from .series import USUAL_NOISE, USUAL_WEIGHT

SUSPECT_DEVIATIONS = 2.5  # generous, as a suspect costs only a second measurement
FALSE_DISCOVERY_RATE = 0.05
MIN_HOST_SHIFT = 0.02
MIN_SHIFTED_SERIES = 5  # series that must agree before their host is blamed
USUAL_PROBES = 10
PROBED = {"f32_gflops": 0.015, "memory_gbs": 0.05}  # each with its usual scatter from night to night


@dataclass(frozen=True)
class Expectation:
    """The time that a series is expected to have in this sweep."""

    time_ms: float
    noise: float
    points: int
    host: str | None  # these three are of its last result
    run: int
    revision: str | None
    usual_range: tuple[float, float] | None = None  # of its level

    @property
    def error(self) -> float:
        """The standard deviation of a new log time about the estimated level."""
        return self.noise * math.sqrt(1 + 1 / self.points)

    def deviation(self, time_ms: float) -> float:
        return math.log(time_ms / self.time_ms)

    def is_suspect(self, deviation: float, threshold: float) -> bool:
        return abs(deviation) >= max(math.log1p(threshold), SUSPECT_DEVIATIONS * self.error)


def expectations(
    database: Database, ids: Collection[int], baseline: int | None, place: datetime | None
) -> dict[int, Expectation]:
    """From the baseline run, if any. Else from the latest levels, for a run whose `place` is after them."""
    levels = {id: own[-1] for id, own in read_levels(database, ids, latest_only=True).items()}
    facts, names = runs.run_facts(database), hosts.host_names(database)
    if not baseline:
        return {
            id: Expectation(
                level.time_ms,
                level.noise,
                level.points,
                names.get(level.host or 0),
                last["id"],
                last["revision"],
                level.usual_range,
            )
            for id, level in levels.items()
            if place and (last := facts.get(level.last_run)) and last["ordered_at"] <= place
        }

    def from_baseline(row: Row) -> Expectation:
        own = Expectation(row["time_ms"], USUAL_NOISE, 1, row["host"], baseline, row["revision"])
        if not (level := levels.get(row["series"])):
            return own
        # The level that the baseline lies in is known better than its one result is.
        is_inside = row["main_line"] and facts[level.run]["ordered_at"] <= row["ordered_at"]
        if is_inside and abs(own.deviation(level.time_ms)) < SUSPECT_DEVIATIONS * level.noise:
            own = replace(own, time_ms=level.time_ms, points=level.points, usual_range=level.usual_range)
        return replace(own, noise=level.noise)

    columns = ("series", "time_ms", "host", "main_line", "ordered_at", "revision")
    return {
        row["series"]: from_baseline(row)
        for row in queries.results_of(database, baseline, columns)
        if row["time_ms"]
    }


def usual_probes(database: Database) -> dict[str, list[Row]]:
    """Each host's latest probes, from nights on which it had its usual speed."""
    usual: dict[str, list[Row]] = {}
    for row in hosts.probes(database, Filter(), limit=20_000):
        if not row["shift"] and len(usual.setdefault(row["host"], [])) < USUAL_PROBES:
            usual[row["host"]].append(row)
    return usual


def common_shift(deviations: Sequence[float]) -> float:
    """The median deviation of a host's cases, if three in four show at least half of it; else 0."""
    if len(deviations) < MIN_SHIFTED_SERIES or abs(shift := statistics.median(deviations)) < MIN_HOST_SHIFT:
        return 0.0
    return (
        shift if sum(deviation / shift >= 0.5 for deviation in deviations) >= 0.75 * len(deviations) else 0.0
    )


def probed_shift(common: float, usual: Sequence[Row], tonight: Sequence[Peaks]) -> float:
    """The `common` shift if the host's probes, which run no code under test, show most of it; else 0."""
    for name in PROBED if common and usual and tonight else ():
        speeds = [math.log(row[name]) for row in usual]
        centre = statistics.median(speeds)
        scatter = 1.48 * statistics.median(abs(speed - centre) for speed in speeds)
        scatter = max(scatter, PROBED[name] / len(speeds) ** 0.5)  # a few probes may agree by luck
        shift = min(math.copysign(1, common) * (centre - math.log(getattr(peaks, name))) for peaks in tonight)
        if shift >= max(MIN_HOST_SHIFT, 3 * scatter, 2 / 3 * abs(common)):
            return common
    return 0.0


def excused(deviation: float, shift: float) -> float:
    """The part of a deviation that its host's shift explains. A shift never makes a steady case a suspect."""
    return statistics.median([0.0, deviation, shift])


def calibration_shift(timing: Timing | None, usual: Sequence[Row]) -> float:
    """How much slower than usual the host was during this very measurement."""
    calibrations = [row["pulse_ms"] for row in usual if row["pulse_ms"]]
    return (
        math.log(timing.calibration_ms / statistics.median(calibrations))
        if timing and timing.calibration_ms and calibrations
        else 0.0
    )


@dataclass(frozen=True)
class Evidence:
    """A suspect's log deviations from its expected time, each less what its host explains."""

    expected: Expectation
    first: float
    again: Sequence[float]  # of the second time and the ends of its interval, if those could be measured
    peer: float | None = None

    @property
    def sign(self) -> float:
        return math.copysign(1, self.first)

    @property
    def repeated(self) -> float:
        """The part of the first deviation that the second measurement shows too."""
        return min(abs(self.first), self.sign * self.again[0]) if self.again else 0.0

    @property
    def lower_bound(self) -> float:
        """The deviation of the end of the second interval that is nearer to the expected time."""
        return min(self.sign * end for end in self.again) if self.again else 0.0

    @property
    def usual_extent(self) -> float:
        """How far the series' usual range extends in the direction of this deviation."""
        return max(
            (self.sign * self.expected.deviation(end) for end in self.expected.usual_range or ()), default=0.0
        )


def verdicts(evidence: Mapping[int, Evidence], judged: int, threshold: float) -> dict[int, RetestVerdict]:
    """Confirm what has repeated, and is too large for chance among `judged` series."""
    least = math.log1p(threshold)
    significant = _significant({id: one for id, one in evidence.items() if one.repeated >= least}, judged)

    def verdict(id: int, one: Evidence) -> RetestVerdict:
        if one.again and one.repeated < least / 2:
            return RetestVerdict.REFUTED
        peer_agrees = one.peer is None or one.sign * one.peer >= one.repeated / 2
        is_certain = id in significant and one.lower_bound >= one.repeated / 2
        is_unusual = one.repeated >= one.usual_extent + least / 2
        return (
            RetestVerdict.CONFIRMED
            if is_certain and is_unusual and peer_agrees
            else RetestVerdict.INCONCLUSIVE
        )

    return {id: verdict(id, one) for id, one in evidence.items()}


def _significant(evidence: Mapping[int, Evidence], judged: int) -> set[int]:
    """A t-test of each, corrected by Benjamini-Hochberg. Two measurements on one night count as one."""
    if not evidence:
        return set()
    from scipy import stats  # slow to import, and most sweeps have no suspect

    p_values = [
        2 * stats.t.sf(one.repeated / one.expected.error, USUAL_WEIGHT + one.expected.points - 1)
        for one in evidence.values()
    ]
    # The series that were never suspect count as tests too.
    adjusted = stats.false_discovery_control(p_values + [1.0] * (judged - len(p_values)))
    return {id for id, p_value in zip(evidence, adjusted, strict=False) if p_value <= FALSE_DISCOVERY_RATE}
