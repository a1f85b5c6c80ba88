"""Measure a sweep's suspects again before it ends: later, in fresh processes, and on another host."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..analysis.detect.context import differences
from ..analysis.detect.suspects import (
    MIN_HOST_SHIFT,
    Evidence,
    Expectation,
    calibration_shift,
    common_shift,
    excused,
    probed_shift,
    verdicts,
)
from ..records import HostShift, Retest, RetestVerdict, Timing
from ..storage.database import Row
from ..storage.writes import Delivery
from ..units import counted
from .cluster.measurement import MAX_ROUNDS, Job
from .cluster.pool import WorkerPool
from .worker.code import Package


@dataclass(frozen=True)
class TimedSeries:
    """A time of this sweep that has something to be compared with."""

    series: int
    job: Job
    host: str
    timing: Timing
    expected: Expectation

    @property
    def deviation(self) -> float:
        return self.expected.deviation(self.timing.time_ms)

    @property
    def has_moved(self) -> bool:
        return self.expected.host not in (None, self.host)


@dataclass(frozen=True)
class Confirmation:
    pool: WorkerPool
    measure: Callable[[Sequence[Job], str], Mapping[Job, Timing]]  # with a title for the progress bar
    package_at: Callable[[str], Package | None]  # the code of an earlier revision, if it can be had
    usual_probes: Mapping[str, Sequence[Row]]
    revision: str
    versions: Mapping[tuple[str, str], Mapping[str, str]]  # by host and implementation
    earlier_versions: Mapping[tuple[int, str, str], Mapping[str, str]]  # and first by run
    threshold: float

    def run(self, timed: Sequence[TimedSeries], calibrations: Mapping[str, float]) -> Delivery:
        """`calibrations` are each host's median over all of the sweep."""
        stayed, moved = [one for one in timed if not one.has_moved], [one for one in timed if one.has_moved]
        probed, controls = self._host_shifts(stayed), self._controls(moved)
        offsets = {one.series: self._explained(one, one.timing, one.host, probed) for one in stayed}
        offsets |= self._moved_offsets(moved, controls)
        suspects = [
            one
            for one in timed
            if one.expected.is_suspect(one.deviation - offsets[one.series], self.threshold)
        ]

        again = {one.series: _repeat(one, one.host) for one in suspects}
        peers = {one.series: self._peer(one, probed) for one in suspects if not one.has_moved}
        elsewhere = {one.series: _repeat(one, peer) for one in suspects if (peer := peers.get(one.series))}
        timings = self.measure([*again.values(), *elsewhere.values()], "Confirming")

        def deviations(one: TimedSeries, job: Job | None) -> tuple[float, ...]:
            """Of a second measurement and the ends of its interval, less what its host explains."""
            if not (job and (timing := timings.get(job))):
                return ()
            offset = (
                offsets[one.series] if one.has_moved else self._explained(one, timing, job.host or "", probed)
            )
            times = timing.time_ms, timing.low_ms, timing.high_ms
            return tuple(one.expected.deviation(time) - offset for time in times if time)

        evidence = {
            one.series: Evidence(
                one.expected,
                one.deviation - offsets[one.series],
                deviations(one, again[one.series]),
                next(iter(deviations(one, elsewhere.get(one.series))), None),
            )
            for one in suspects
        }
        decided = verdicts(evidence, len(timed), self.threshold)
        for one in moved:  # its level starts afresh, and no finding blames the code
            is_settled = decided.get(one.series) in (RetestVerdict.CONFIRMED, RetestVerdict.REFUTED)
            if abs(offsets[one.series]) >= MIN_HOST_SHIFT and not is_settled:
                decided[one.series] = RetestVerdict.HOST

        def retest(one: TimedSeries) -> Retest:
            jobs = again.get(one.series), elsewhere.get(one.series)
            second, peer = (timings[job].time_ms if job and job in timings else None for job in jobs)
            expected_ms = one.expected.time_ms * math.exp(offsets[one.series])
            return Retest(
                one.series, decided[one.series], expected_ms, second, peer, controls.get(one.series)
            )

        by_host = defaultdict(list)
        for one in timed:
            by_host[one.host].append(one)
        return Delivery(
            retests=[retest(one) for one in timed if one.series in decided],
            shifts=[
                self._host_news(host, calibrations.get(host), by_host[host], offsets, evidence)
                for host in {*calibrations, *by_host}
            ],
        )

    def _explained(self, one: TimedSeries, timing: Timing, host: str, probed: Mapping[str, float]) -> float:
        """How much of a time's deviation its host explains, by its pulse just then or by its probes."""
        deviation = one.expected.deviation(timing.time_ms)
        shifts = (
            calibration_shift(timing, self.usual_probes.get(one.expected.host or host, ())),
            probed.get(host, 0.0),
        )
        return max((excused(deviation, shift) for shift in shifts), key=abs)

    def _peer(self, one: TimedSeries, shifts: Mapping[str, float]) -> str | None:
        names = sorted(
            {host.name for host in self.pool.hosts if host.machine == one.job.machine} - {one.host, *shifts}
        )
        return names[one.series % len(names)] if names else None

    def _common_shifts(self, timed: Sequence[TimedSeries]) -> dict[tuple[str, str], float]:
        """By tonight's host and last time's."""
        deviations = defaultdict(list)
        for one in timed:
            deviations[one.host, one.expected.host or one.host].append(one.deviation)
        return {hosts: common_shift(values) for hosts, values in deviations.items()}

    def _probed(self, common: float, host: str, former: str) -> float:
        tonight = [probe.one_core for where, probe in self.pool.probes if where.name == host]
        return probed_shift(common, self.usual_probes.get(former, ()), tonight)

    def _host_shifts(self, stayed: Sequence[TimedSeries]) -> dict[str, float]:
        """A host is to blame if its cases moved together and its probe did too, before and after them."""
        common = {host: shift for (host, _), shift in self._common_shifts(stayed).items()}
        self.pool.probe_again([host for host, shift in common.items() if self._probed(shift, host, host)])
        return {host: probed for host, shift in common.items() if (probed := self._probed(shift, host, host))}

    def _controls(self, moved: Sequence[TimedSeries]) -> dict[int, float]:
        """The time of each moved series' last good revision, on its new host."""
        revisions = {one.expected.revision for one in moved if one.expected.revision != self.revision}
        packages = {revision: self.package_at(revision) for revision in revisions if revision}
        jobs = {
            one.series: replace(_repeat(one, one.host), package=package, min_rounds=1)
            for one in moved
            if (package := packages.get(one.expected.revision or ""))
        }
        timings = self.measure(list(jobs.values()), "Measuring the last good revision")
        return {id: timings[job].time_ms for id, job in jobs.items() if job in timings}

    def _other_software(self, one: TimedSeries) -> list[str]:
        """How the libraries and plugins differ from last time's. The system's kernel belongs to the host."""
        before = self.earlier_versions.get((one.expected.run, one.expected.host or "", one.job.case.impl), {})
        return differences(before, {**self.versions.get((one.host, one.job.case.impl), {}), "linux": None})

    def _moved_offsets(self, moved: Sequence[TimedSeries], controls: Mapping[int, float]) -> dict[int, float]:
        """How much of each deviation the change of host explains."""
        probed = {hosts: self._probed(shift, *hosts) for hosts, shift in self._common_shifts(moved).items()}

        def offset(one: TimedSeries) -> float:
            if one.series in controls:
                return one.expected.deviation(controls[one.series])
            if one.expected.revision == self.revision and not self._other_software(one):
                return one.deviation
            return self._explained(
                one, one.timing, one.host, {one.host: probed[one.host, one.expected.host or ""]}
            )

        return {one.series: offset(one) for one in moved}

    def _host_news(
        self,
        host: str,
        calibration_ms: float | None,
        own: Sequence[TimedSeries],
        offsets: Mapping[int, float],
        evidence: Mapping[int, Evidence],
    ) -> HostShift:
        """What a host added to its times tonight, with at most one notice."""
        least, moved = math.log1p(self.threshold), [one for one in own if one.has_moved]
        move, shift = (
            statistics.median([offsets[one.series] for one in own if one.has_moved == has_moved] or [0.0])
            for has_moved in (True, False)
        )
        proofs = [evidence[one.series] for one in own if one.series in evidence]
        only_here = sum(
            one.repeated >= least and one.peer is not None and abs(one.peer) < least / 2 for one in proofs
        )
        notice = ""
        if abs(move) >= least / 2:
            formers = ", ".join(sorted({one.expected.host or "" for one in moved}))
            cases = counted(len(moved), "case")
            notice = f"{host} is {_slower(move)} than {formers} on the {cases} that moved to it"
            if others := sorted({other for one in moved for other in self._other_software(one)}):
                notice += f" ({'; '.join(others)})"
        elif abs(shift) >= least:
            notice = f"{host} was {_slower(shift)} than usual, on its cases and on its probe"
        elif only_here:
            notice = f"{counted(only_here, 'case')} changed on {host} but not on its peers"
        return HostShift(
            host, math.expm1(shift) if abs(shift) >= MIN_HOST_SHIFT else 0.0, notice, calibration_ms
        )


def _slower(shift: float) -> str:
    return f"{abs(math.expm1(shift)):.0%} {'slower' if shift > 0 else 'faster'}"


def _repeat(one: TimedSeries, host: str) -> Job:
    return replace(one.job, host=host, only_on_host=True, max_rounds=MAX_ROUNDS)
