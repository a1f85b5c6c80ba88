"""Measure a sweep's suspects again before it ends: later, in fresh processes, and on another host."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..analysis.context import differences
from ..analysis.suspects import (
    MIN_HOST_SHIFT,
    Evidence,
    Expectation,
    common_shift,
    excused,
    probed_shift,
    verdicts,
)
from ..records import HostShift, Retest, Timing, Verdict
from ..storage.database import Row
from ..storage.writes import Delivery
from ..units import counted
from .code import Package
from .fleet import Fleet
from .measurement import MAX_ROUNDS, Job

RETEST_ROUNDS = 8  # the fewest whose interval survives one stalled round


@dataclass(frozen=True)
class Timed:
    """A time of this sweep that has something to be compared with."""

    series: int
    job: Job
    host: str
    time_ms: float
    expected: Expectation

    @property
    def deviation(self) -> float:
        return self.expected.deviation(self.time_ms)

    @property
    def has_moved(self) -> bool:
        return self.expected.host not in (None, self.host)


@dataclass(frozen=True)
class Confirmation:
    fleet: Fleet
    measure: Callable[[Sequence[Job], str], Mapping[Job, Timing]]  # with a title for the progress bar
    package_at: Callable[[str], Package | None]  # the code of an earlier revision, if it can be had
    usual_probes: Mapping[str, Sequence[Row]]
    revision: str
    versions: Mapping[tuple[str, str], Mapping[str, str]]  # by host and implementation
    earlier_versions: Mapping[tuple[int, str, str], Mapping[str, str]]  # and first by run
    threshold: float

    def run(self, timed: Sequence[Timed]) -> Delivery:
        stayed, moved = [one for one in timed if not one.has_moved], [one for one in timed if one.has_moved]
        shifts = self._host_shifts(stayed)
        controls = self._controls(moved)
        offsets = {
            one.series: excused(one.deviation, shifts.get(one.host, 0.0)) for one in stayed
        } | self._moved_offsets(moved, controls)
        suspects = [
            one
            for one in timed
            if one.expected.is_suspect(one.deviation - offsets[one.series], self.threshold)
        ]

        again = {one.series: _repeat(one, one.host) for one in suspects}
        elsewhere = {
            one.series: _repeat(one, peer)
            for one in suspects
            if not one.has_moved and (peer := self._peer(one, shifts))
        }
        timings = self.measure([*again.values(), *elsewhere.values()], "Confirming")
        peers = {id: timings[job].time_ms for id, job in elsewhere.items() if job in timings}
        evidence = {
            one.series: Evidence(
                one.expected,
                one.deviation - offsets[one.series],
                timings.get(again[one.series]),
                offsets[one.series],
                one.expected.deviation(peers[one.series]) if one.series in peers else None,
            )
            for one in suspects
        }
        decided = verdicts(evidence, len(timed), self.threshold)
        for one in moved:  # its level starts afresh, and no finding blames the code
            if abs(offsets[one.series]) >= MIN_HOST_SHIFT and decided.get(one.series) not in (
                Verdict.CONFIRMED,
                Verdict.REFUTED,
            ):
                decided[one.series] = Verdict.HOST

        def retest(one: Timed) -> Retest:
            second = evidence[one.series].again if one.series in evidence else None
            expected_ms = one.expected.time_ms * math.exp(offsets[one.series])
            return Retest(
                one.series,
                decided[one.series],
                expected_ms,
                second.time_ms if second else None,
                peers.get(one.series),
                controls.get(one.series),
            )

        retests = [retest(one) for one in timed if one.series in decided]
        return Delivery(retests=retests, shifts=self._notices(timed, shifts, offsets, evidence))

    def _peer(self, one: Timed, shifts: Mapping[str, float]) -> str | None:
        names = sorted(
            {host.name for host in self.fleet.hosts if host.machine == one.job.machine} - {one.host, *shifts}
        )
        return names[one.series % len(names)] if names else None

    def _common_shifts(self, timed: Sequence[Timed]) -> dict[tuple[str, str], float]:
        """By tonight's host and last time's."""
        deviations = defaultdict(list)
        for one in timed:
            deviations[one.host, one.expected.host or one.host].append(one.deviation)
        return {hosts: common_shift(values) for hosts, values in deviations.items()}

    def _probed(self, common: float, host: str, former: str) -> float:
        tonight = [probe.one_core for where, probe in self.fleet.probes if where.name == host]
        return probed_shift(common, self.usual_probes.get(former, ()), tonight)

    def _host_shifts(self, stayed: Sequence[Timed]) -> dict[str, float]:
        """A host is to blame if its cases moved together and its probe did too, before and after them."""
        common = {host: shift for (host, _), shift in self._common_shifts(stayed).items()}
        self.fleet.probe_again([host for host, shift in common.items() if self._probed(shift, host, host)])
        return {host: probed for host, shift in common.items() if (probed := self._probed(shift, host, host))}

    def _controls(self, moved: Sequence[Timed]) -> dict[int, float]:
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

    def _other_software(self, one: Timed) -> list[str]:
        """How the libraries and plugins differ from last time's. The system's kernel belongs to the host."""
        before = self.earlier_versions.get((one.expected.run, one.expected.host or "", one.job.case.impl), {})
        return differences(before, {**self.versions.get((one.host, one.job.case.impl), {}), "linux": None})

    def _moved_offsets(self, moved: Sequence[Timed], controls: Mapping[int, float]) -> dict[int, float]:
        """How much of each deviation the change of host explains."""
        probed = {hosts: self._probed(shift, *hosts) for hosts, shift in self._common_shifts(moved).items()}

        def offset(one: Timed) -> float:
            if one.series in controls:
                return one.expected.deviation(controls[one.series])
            if one.expected.revision == self.revision and not self._other_software(one):
                return one.deviation
            return excused(one.deviation, probed[one.host, one.expected.host or ""])

        return {one.series: offset(one) for one in moved}

    def _notices(
        self,
        timed: Sequence[Timed],
        shifts: Mapping[str, float],
        offsets: Mapping[int, float],
        evidence: Mapping[int, Evidence],
    ) -> list[HostShift]:
        """At most one for each host."""
        least, by_host = math.log1p(self.threshold), defaultdict(list)
        for one in timed:
            by_host[one.host].append(one)
        notices = []
        for host, own in by_host.items():
            shift, moved = shifts.get(host, 0.0), [one for one in own if one.has_moved]
            move = statistics.median(offsets[one.series] for one in moved) if moved else 0.0
            proofs = [evidence[one.series] for one in own if one.series in evidence]
            only_here = [
                one
                for one in proofs
                if one.repeated >= least and one.peer is not None and abs(one.peer) < least / 2
            ]
            text = ""
            if abs(move) >= least / 2:
                formers = ", ".join(sorted({one.expected.host or "" for one in moved}))
                cases = counted(len(moved), "case")
                text = f"{host} is {_slower(move)} than {formers} on the {cases} that moved to it"
                if others := sorted({other for one in moved for other in self._other_software(one)}):
                    text += f" ({'; '.join(others)})"
            elif abs(shift) >= least / 2:
                text = f"{host} was {_slower(shift)} than usual, on its cases and on its probe"
            elif only_here:
                text = f"{counted(len(only_here), 'case')} changed on {host} but not on its peers"
            if shift or text:
                notices.append(HostShift(host, math.expm1(shift), text))
        return notices


def _slower(shift: float) -> str:
    return f"{abs(math.expm1(shift)):.0%} {'slower' if shift > 0 else 'faster'}"


def _repeat(one: Timed, host: str) -> Job:
    return replace(one.job, host=host, only_there=True, min_rounds=RETEST_ROUNDS, max_rounds=MAX_ROUNDS)
