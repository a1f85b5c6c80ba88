"""Measure several revisions in alternation on one host: the common ground of `compare` and `bisect`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...analysis.compare import Comparison, compare_rows
from ...errors import InputError, Unavailable
from ...records import Case, Host, Mode, Result
from ...storage.database import Row
from ...units import short_revision
from ..cluster.connection import Connection, connect
from ..cluster.control import Observer, Stop
from ..cluster.measurement import Job
from ..cluster.pool import Fleet
from ..planning.batches.batch import read_batches
from ..planning.batches.settings import Source
from ..planning.jobs import needs_of, placed_cases
from ..planning.plan import Plan, Request, make_plan
from ..worker.code import BuildFailed
from ..worker.tasks import CANNOT_RUN
from .git import Repository, open_source, repository_of

COMPARE_ROUNDS = 8


@dataclass(frozen=True)
class Bench:
    plan: Plan
    repository: Repository
    fleet: Fleet
    host: Host
    observer: Observer

    def measure(self, cases: Sequence[Case], commits: Sequence[str], rounds: int) -> list[list[Result]]:
        """Each commit's results. A case is visited at every commit in turn, round after round."""
        code = self.plan.package.code
        packages = [self.repository.package(commit, code.plugins, code.build) for commit in commits]
        jobs = [
            Job(
                case,
                self.host.machine,
                self.plan.launches[case.impl],
                package,
                self.host.name,
                only_there=True,
                min_rounds=rounds,
                max_rounds=rounds,
            )
            for case in cases
            for package in packages
        ]
        results = self.fleet.results(jobs, partial(self.observer.progress, "Measuring"))
        if len(results) < len(jobs):
            raise Unavailable("stopped" if self.fleet.should_stop() else f"host {self.host.name} has gone")
        return [[results[job] for job in jobs[side :: len(commits)]] for side in range(len(commits))]


def source_of(request: Request, build: str | None) -> Source:
    """The batch's `source`, or else the repository that holds its plugins."""
    batch = read_batches(request.batches, request.driver)
    source = batch.settings.source
    plugins = [*(folder / name for folder, name in batch.plugins), *map(Path, request.plugins)]
    if source is None and plugins and (repository := repository_of(plugins[0].resolve())):
        source = Source(repo=str(repository.folder))
    if source is None:
        raise InputError(f"batch {batch.name} has no `source`, and no plugin in a git repository")
    return source if build is None else source.model_copy(update={"build": build})


@contextmanager
def open_bench(
    request: Request,
    source: Source,
    connection: Connection,
    observer: Observer,
    stop: Stop,
    machine: str | None = None,
    host: str | None = None,
) -> Iterator[Bench]:
    """At the request's revision. On a cluster it takes a host of `machine`, and `host` if that is there."""
    plan = make_plan(request, is_remote=True, source=source)
    if plan.build_failure:
        raise Unavailable(f"at {short_revision(plan.revision.name)}, {plan.build_failure}")
    needs = replace(needs_of(plan, connection, [machine] if machine else (), {}), probe=False)
    if not connection.scheduler:
        needs = replace(needs, machines=(), tags=(), wait=0)
    with connect(connection) as client, Fleet(client, needs, observer.say, stop) as fleet:
        try:
            fleet.assemble()
        except BuildFailed as failure:
            raise Unavailable(str(failure)) from None
        if not fleet.hosts:
            raise Unavailable(f"there is no worker{f' for {machine}' * bool(machine)}")
        chosen = min(fleet.hosts, key=lambda one: (one.name != host, one.name))
        if machine and chosen.machine != machine:
            observer.say(
                f"Measuring on {chosen.machine}, not on {machine}; pass --scheduler to use the cluster."
            )
        yield Bench(plan, open_source(source), fleet, chosen, observer)


def compare_revisions(bench: Bench, before: str, threshold: float) -> Comparison:
    """An earlier revision against the bench's own."""
    commits = [bench.repository.commit(before), bench.plan.revision.name]
    written = [
        replace(case, mode=Mode.BOTH) if case.mode is Mode.CHECK else case for case in bench.plan.cases
    ]
    cases = [case for case, _ in placed_cases(written, {bench.host.machine: len(bench.host.cores)})]
    sides = bench.measure(cases, commits, COMPARE_ROUNDS)
    if broken := next((result for result in sides[0] if result.reason.startswith(CANNOT_RUN)), None):
        raise Unavailable(f"{short_revision(commits[0])} {broken.reason}\n{broken.detail}".strip())
    names = short_revision(commits[0]), short_revision(commits[1])
    return compare_rows(names, map(_row, sides[0]), map(_row, sides[1]), "run", threshold)


def _row(result: Result) -> Row:
    case = {
        name: getattr(result.case, name)
        for name in ("driver", "problem", "impl", "threads", "cache", "statistic")
    }
    times = {name: getattr(result.timing, name, None) for name in ("time_ms", "low_ms", "high_ms")}
    labels = "\n".join(result.case.labels) or None
    return (
        case
        | times
        | {"machine": result.machine, "series": None, "labels": labels, "status": result.status.value}
    )
