"""Time one revision beside another on one host, for `compare` and `bisect`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ...analysis.compare import CASE, Comparison, most_slowed_first
from ...errors import Unavailable
from ...records import Case, Cause, Host, Launch, Mode, Result, SpeedVerdict, Thresholds
from ...storage.database import Row
from ...units import short_revision
from ..cluster.control import Observer
from ..cluster.measurement import Control, Job
from ..cluster.pool import WorkerPool
from .git import Repository
from .versions import CodeUnderTest


@dataclass(frozen=True)
class RevisionBench:
    repository: Repository
    commit: str  # the newest of those that are compared
    code: CodeUnderTest
    launches: Mapping[str, Launch]
    cases: Sequence[Case]
    pool: WorkerPool
    host: Host
    observer: Observer

    def measure(
        self,
        cases: Sequence[Case],
        commit: str,
        control: str | None = None,
        threshold: float = Thresholds.step,
    ) -> list[Result]:
        """The cases at `commit`, each timed beside the commit `control`. Without one, they get one round."""
        package_at = cache(self.code.at)

        def job(case: Case) -> Job:
            launch, host = self.launches[case.impl], self.host
            alone = Job(
                case, host.machine, launch, package_at(case.impl, commit), host.name, only_on_host=True
            )
            if control is None:
                return replace(alone, max_rounds=1)
            return replace(
                alone, control=Control(launch, package_at(case.impl, control)), threshold=threshold
            )

        jobs = list(map(job, cases))
        results = self.pool.results(jobs, partial(self.observer.progress, "Measuring"))
        if len(results) < len(jobs):
            raise Unavailable("stopped" if self.pool.should_stop() else f"host {self.host.name} has gone")
        return [results[job] for job in jobs]


def compare_revisions(bench: RevisionBench, before: str, threshold: float) -> Comparison:
    """The bench's own revision beside an earlier one."""
    base = bench.repository.commit(before)
    cases = [replace(case, mode=Mode.BOTH) if case.mode is Mode.CHECK else case for case in bench.cases]
    results = bench.measure(cases, bench.commit, base, threshold)
    # Where there is no pair, the earlier revision has yet to show what it makes of the case.
    unpaired = [result.case for result in results if not result.pair]
    alone = dict(zip(unpaired, bench.measure(unpaired, base), strict=True))
    if broken := next((result for result in alone.values() if result.cause is Cause.CANNOT_RUN), None):
        raise Unavailable(f"{short_revision(base)} {broken.reason}\n{broken.detail}".strip())
    rows = most_slowed_first(_row(result, alone.get(result.case)) for result in results)
    return Comparison(short_revision(base), short_revision(bench.commit), rows, 0, 0)


def _row(after: Result, before: Result | None) -> Row:
    """A row of a `Comparison`. `before` is the earlier revision alone, for a case that has no pair."""
    pair, case = after.pair, after.case
    before_ms = before.timing.time_ms if before and before.timing else None
    return {
        "verdict": (pair.verdict if pair else SpeedVerdict.INCONCLUSIVE).value,
        "change": pair and pair.ratio - 1,
        "change_low": pair and pair.low - 1,
        "change_high": pair and pair.high - 1,
        "before_ms": pair.control_ms if pair else before_ms,
        "after_ms": after.timing and after.timing.time_ms,
        "before_status": (before or after).status.value,
        "after_status": after.status.value,
        "before_reason": (before and before.reason) or None,
        "after_reason": after.reason or after.unpaired.partition("\n")[0] or None,
        **{name: getattr(case, name) for name in CASE if name != "machine"},
        "machine": after.machine,
        "series": None,
        "labels": "\n".join(case.labels) or None,
    }
