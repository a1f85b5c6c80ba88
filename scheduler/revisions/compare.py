"""Measure several revisions in alternation on one host, for `compare` and `bisect`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from ...analysis.compare import Comparison, compare_rows
from ...errors import Unavailable
from ...records import Case, Cause, Host, Launch, Mode, Result
from ...storage.database import Row
from ...units import short_revision
from ..cluster.control import Observer
from ..cluster.measurement import Job
from ..cluster.pool import WorkerPool
from .git import Repository
from .versions import CodeUnderTest

COMPARE_ROUNDS = 8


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

    def measure(self, cases: Sequence[Case], commits: Sequence[str], rounds: int) -> list[list[Result]]:
        """Each commit's results. A case is visited at every commit in turn, round after round."""
        packages = {impl: [self.code.at(impl, commit) for commit in commits] for impl in self.code.recipes}
        job = partial(Job, host=self.host.name, only_on_host=True, min_rounds=rounds, max_rounds=rounds)
        jobs = [
            job(case, self.host.machine, self.launches[case.impl], package)
            for case in cases
            for package in packages[case.impl]
        ]
        results = self.pool.results(jobs, partial(self.observer.progress, "Measuring"))
        if len(results) < len(jobs):
            raise Unavailable("stopped" if self.pool.should_stop() else f"host {self.host.name} has gone")
        return [[results[job] for job in jobs[side :: len(commits)]] for side in range(len(commits))]


def compare_revisions(bench: RevisionBench, before: str, threshold: float) -> Comparison:
    """An earlier revision against the bench's own."""
    commits = [bench.repository.commit(before), bench.commit]
    cases = [replace(case, mode=Mode.BOTH) if case.mode is Mode.CHECK else case for case in bench.cases]
    sides = bench.measure(cases, commits, COMPARE_ROUNDS)
    if broken := next((result for result in sides[0] if result.cause is Cause.CANNOT_RUN), None):
        raise Unavailable(f"{short_revision(commits[0])} {broken.reason}\n{broken.detail}".strip())
    names = short_revision(commits[0]), short_revision(commits[1])
    return compare_rows(names, map(_row, sides[0]), map(_row, sides[1]), "run", threshold)


def _row(result: Result) -> Row:
    """With the columns that a stored result would have."""
    times = {name: getattr(result.timing, name, None) for name in ("time_ms", "low_ms", "high_ms")}
    row = {"machine": result.machine, "series": None, "status": result.status.value, **times}
    return asdict(result.case) | row | {"labels": "\n".join(result.case.labels) or None}
