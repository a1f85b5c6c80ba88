"""Measure again the times that differ from their history (the suspects): in new processes, and on a peer."""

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
    """A series that this sweep has timed, and the time that its history predicts."""

    series: int
    job: Job
    host: str
    timing: Timing
    expected: Expectation

    @property
    def deviation(self) -> float:
        return self.expected.deviation(self.timing.time_ms)

    @property
    def changed_host(self) -> bool:
        return self.expected.host not in (None, self.host)


@dataclass(frozen=True)
class Confirmation:
    pool: WorkerPool
    measure: Callable[[Sequence[Job], str], Mapping[Job, Timing]]  # with a title for the progress bar
    package_at: Callable[[str], Package | None]  # the code of an earlier revision, if it can be had
    usual_probes: Mapping[str, Sequence[Row]]
    revision: str
    versions: Mapping[tuple[str, str], Mapping[str, str]]  # by host and implementation
    earlier_versions: Mapping[tuple[int, str, str], Mapping[str, str]]  # by run, host and implementation
    threshold: float

    def run(self, timed: Sequence[TimedSeries], calibrations: Mapping[str, float]) -> Delivery:
        """`calibrations` holds the median time of the calibration loop on each host."""
        stayed, moved = (
            [one for one in timed if not one.changed_host],
            [one for one in timed if one.changed_host],
        )
        probed, controls = self._probed_shifts(stayed), self._controls(moved)
        # An offset is the part of a series' deviation (a log ratio) that is put down to its host.
        offsets = {one.series: self._explained(one, one.timing, one.host, probed) for one in stayed}
        offsets |= self._moved_offsets(moved, controls)
        residuals = {one.series: one.deviation - offsets[one.series] for one in timed}
        suspects = [one for one in timed if one.expected.is_suspect(residuals[one.series], self.threshold)]

        again = {one.series: _repeat(one, one.host) for one in suspects}
        peers = {one.series: self._peer(one, probed) for one in suspects if not one.changed_host}
        elsewhere = {one.series: _repeat(one, peer) for one in suspects if (peer := peers.get(one.series))}
        timings = self.measure([*again.values(), *elsewhere.values()], "Confirming")

        def deviations(one: TimedSeries, job: Job | None) -> tuple[float, ...]:
            """The deviations of a retest's time and of its interval's ends, less what its host explains."""
            if not (job and (timing := timings.get(job))):
                return ()
            offset = offsets[one.series]
            if not one.changed_host:
                offset = self._explained(one, timing, job.host or "", probed)
            times = timing.time_ms, timing.low_ms, timing.high_ms
            return tuple(one.expected.deviation(time) - offset for time in times if time)

        evidence = {
            one.series: Evidence(
                one.expected,
                residuals[one.series],
                deviations(one, again[one.series]),
                next(iter(deviations(one, elsewhere.get(one.series))), None),
            )
            for one in suspects
        }
        decided = verdicts(evidence, len(timed), self.threshold)
        for one in moved:  # where the new host explains the change, no finding may blame the code
            is_settled = decided.get(one.series) in (RetestVerdict.CONFIRMED, RetestVerdict.REFUTED)
            if abs(offsets[one.series]) >= MIN_HOST_SHIFT and not is_settled:
                decided[one.series] = RetestVerdict.HOST

        def retest(one: TimedSeries) -> Retest:
            id = one.series
            jobs = again.get(id), elsewhere.get(id)
            second, peer = (timings[job].time_ms if job and job in timings else None for job in jobs)
            expected_ms = one.expected.time_ms * math.exp(offsets[id])
            return Retest(id, decided[id], expected_ms, second, peer, controls.get(id))

        by_host = defaultdict(list)
        for one in timed:
            by_host[one.host].append(one)
        return Delivery(
            retests=[retest(one) for one in timed if one.series in decided],
            shifts=[
                self._host_shift(host, calibrations.get(host), by_host[host], offsets, evidence)
                for host in {*calibrations, *by_host}
            ],
        )

    def _explained(self, one: TimedSeries, timing: Timing, host: str, probed: Mapping[str, float]) -> float:
        """How much of a time's deviation its host explains, by its calibration loop or by its probes."""
        deviation = one.expected.deviation(timing.time_ms)
        shifts = (
            calibration_shift(timing, self.usual_probes.get(one.expected.host or host, ())),
            probed.get(host, 0.0),
        )
        return max((excused(deviation, shift) for shift in shifts), key=abs)

    def _peer(self, one: TimedSeries, shifts: Mapping[str, float]) -> str | None:
        """Another host of the same machine class, and one whose probe is as usual."""
        peers = {host.name for host in self.pool.hosts if host.machine == one.job.machine}
        names = sorted(peers - {one.host, *shifts})
        return names[one.series % len(names)] if names else None

    def _common_shifts(self, timed: Sequence[TimedSeries]) -> dict[tuple[str, str], float]:
        """The deviation that the series have in common, for each pair of current and previous host."""
        deviations = defaultdict(list)
        for one in timed:
            deviations[one.host, one.expected.host or one.host].append(one.deviation)
        return {hosts: common_shift(values) for hosts, values in deviations.items()}

    def _probed(self, common: float, host: str, former: str) -> float:
        current = [probe.one_core for where, probe in self.pool.probes if where.name == host]
        return probed_shift(common, self.usual_probes.get(former, ()), current)

    def _probed_shifts(self, stayed: Sequence[TimedSeries]) -> dict[str, float]:
        """Blame a host if its cases shifted together, and so did its probes from before and after them."""
        common = {host: shift for (host, _), shift in self._common_shifts(stayed).items()}
        self.pool.probe_again([host for host, shift in common.items() if self._probed(shift, host, host)])
        return {host: probed for host, shift in common.items() if (probed := self._probed(shift, host, host))}

    def _controls(self, moved: Sequence[TimedSeries]) -> dict[int, float]:
        """For each series that has changed host, the time of its last good revision on the new host."""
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
        """How the libraries and plugins differ from the previous run's. Linux counts as part of the host."""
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
            shift = probed[one.host, one.expected.host or ""]
            return self._explained(one, one.timing, one.host, {one.host: shift})

        return {one.series: offset(one) for one in moved}

    def _host_shift(
        self,
        host: str,
        calibration_ms: float | None,
        own: Sequence[TimedSeries],
        offsets: Mapping[int, float],
        evidence: Mapping[int, Evidence],
    ) -> HostShift:
        """How much a host slowed its cases in this sweep, with at most one notice for the user."""
        threshold, moved = math.log1p(self.threshold), [one for one in own if one.changed_host]
        move, shift = (
            statistics.median(
                [offsets[one.series] for one in own if one.changed_host == changed_host] or [0.0]
            )
            for changed_host in (True, False)
        )
        retested = [evidence[one.series] for one in own if one.series in evidence]
        only_here = sum(
            one.repeated >= threshold and one.peer is not None and abs(one.peer) < threshold / 2
            for one in retested
        )
        notice = ""
        if abs(move) >= threshold / 2:
            formers = ", ".join(sorted({one.expected.host or "" for one in moved}))
            cases = counted(len(moved), "case")
            notice = f"{host} is {_slower(move)} than {formers} on the {cases} that moved to it"
            if others := sorted({other for one in moved for other in self._other_software(one)}):
                notice += f" ({'; '.join(others)})"
        elif abs(shift) >= threshold:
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
