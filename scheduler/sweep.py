"""One run, from a plan to its findings."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ..analysis.detect import suspects
from ..analysis.detect.gate import Gate, judge_gate
from ..analysis.detect.judge import analyse
from ..analysis.detect.suspects import Expectation
from ..errors import InputError, Unavailable
from ..records import BUILT_IN_IMPLEMENTATIONS, Environment, Mode, RunState, Timing
from ..storage import runs
from ..storage.database import Database, Row
from ..storage.read import hosts, queries
from ..storage.spool import Courier, store_waiting
from ..storage.writes import Delivery
from ..units import counted
from .cluster.connection import Connection, connect
from .cluster.control import Observer, Stop
from .cluster.measurement import Job
from .cluster.pool import Fleet
from .confirm import Confirmation, Timed
from .planning.jobs import with_workers
from .planning.plan import Plan
from .revisions.git import open_source
from .run_setup import Opening
from .worker.code import BuildFailed, Package

DELIVERY_SECONDS = 0.25  # what a killed coordinator can lose, and `--resume` then does again
MIN_DATABASE_WAIT = 30


@dataclass(frozen=True)
class Ending:
    run: int
    is_stored: bool  # if not, results wait on disk, and nothing else here is known
    analysed: list[int] = field(default_factory=list)  # this run, and earlier ones that had been left
    gate: Gate | None = None


def catch_up(database: Database) -> list[int]:
    """Finish what killed sweeps and outages have left undone. Returns the runs that this analyses."""
    store_waiting(database)
    runs.close_abandoned(database)
    return analyse(database)


@dataclass
class Sweep:
    plan: Plan
    database: Database
    connection: Connection
    observer: Observer
    stop: Stop
    baseline: int | None = None
    resumed: int | None = None

    def run(self) -> Ending:
        """Raises InputError or Unavailable only if no run has been begun."""
        plan = self.plan
        if plan.settings.budget:
            self.stop.deadline = time.monotonic() + plan.settings.budget
        earlier = catch_up(self.database)
        stored = self._opening.stored_plan()
        with ExitStack() as stack:
            try:
                if plan.build_failure:
                    raise BuildFailed(plan.build_failure)
                connection = with_workers(plan, self.connection)
                client = stack.enter_context(connect(connection, plan.settings.cluster))
                needs = self._opening.needs(connection, stored)
                fleet = stack.enter_context(Fleet(client, needs, self.observer.say, self.stop))
                fleet.assemble()
            except BuildFailed as failure:
                with self.database.write() as transaction:
                    run = self.resumed or runs.begin_run(transaction, self._opening.new_run())
                    runs.end_run(transaction, run, RunState.FAILED, str(failure))
                return Ending(run, True, earlier + analyse(self.database))

            run, jobs, series = self._opening.begin(fleet, stored)
            with Courier(self.database, run, self.observer.say) as courier:
                expected = self._sweep(run, fleet, courier, jobs, series)
                stack.close()  # the workers are free while we wait for the database
                if not courier.flush(max(needs.wait, MIN_DATABASE_WAIT), lambda: bool(self.stop.signalled)):
                    return Ending(run, False, earlier)
        analysed = earlier + analyse(self.database)
        gate = judge_gate(self.database, runs.find_run(self.database, run), expected, plan.thresholds.step)
        return Ending(run, True, analysed, gate)

    @cached_property
    def _opening(self) -> Opening:
        return Opening(self.plan, self.database, self.baseline, self.resumed)

    def _sweep(
        self, run: int, fleet: Fleet, courier: Courier, jobs: list[Job], series: Mapping[Job, int]
    ) -> dict[int, Expectation]:
        # All that the sweep needs of the database is read now, as it may go down later.
        row = runs.find_run(self.database, run)
        timed_ids = [id for job, id in series.items() if job.case.mode is not Mode.CHECK]
        expected = suspects.expectations(
            self.database, timed_ids, row["baseline"], row["ordered_at"] if row["main_line"] else None
        )
        usual_probes = suspects.usual_probes(self.database)
        earlier_versions = hosts.environments(self.database, {one.run for one in expected.values()})
        timed = self._timed_before(run, series, expected)
        names = ", ".join(dict.fromkeys(case.impl for case in self.plan.cases))
        machines = ", ".join(sorted(fleet.machines)) or "no machine"
        self.observer.say(f"Run {run}: {counted(len(jobs), 'case')} of {names} on {machines}")

        pulses: dict[str, list[float]] = defaultdict(list)
        left, news, delivered = len(jobs), Delivery(), 0.0
        ending = RunState.INTERRUPTED, "an error ended the coordinator"
        try:
            for done in fleet.measure(jobs):
                for measurement in done:
                    news.results.append(result := measurement.result())
                    if result.timing and result.timing.pulse_ms:
                        pulses[result.host].append(result.timing.pulse_ms)
                    if result.timing and (id := series[measurement.job]) in expected:
                        timed.append(Timed(id, measurement.job, result.host, result.timing, expected[id]))
                left -= len(done)
                self.observer.progress("Sweeping", len(jobs) - left + fleet.partial_progress, len(jobs))
                if news.results and time.monotonic() - delivered > DELIVERY_SECONDS:
                    courier.send(self._with_hosts(news, fleet))
                    news, delivered = Delivery(), time.monotonic()
            courier.send(self._with_hosts(news, fleet))
            news = Delivery()
            if not self.stop():
                confirmation = Confirmation(
                    fleet,
                    partial(self._timings, fleet),
                    self._package_at,
                    usual_probes,
                    self.plan.revision.name,
                    {(one.host, one.impl): one.versions for one in map(self._with_code, fleet.environments)},
                    earlier_versions,
                    self.plan.thresholds.step,
                )
                verdicts = confirmation.run(
                    timed, {host: statistics.median(own) for host, own in pulses.items()}
                )
                # Cut short, it would call suspects inconclusive that `--resume` can settle.
                if not self.stop():
                    courier.send(verdicts)
            ending = self._ending(left, bool(timed), fleet)
        except BuildFailed as failure:
            ending = RunState.FAILED, str(failure)
        except Unavailable as error:
            ending = RunState.INTERRUPTED, str(error)
        finally:
            courier.send(replace(self._with_hosts(news, fleet), ending=ending))
        return expected

    def _timed_before(
        self, run: int, series: Mapping[Job, int], expected: Mapping[int, Expectation]
    ) -> list[Timed]:
        """The times of a resumed run that it had no chance to confirm."""
        jobs = {id: job for job, id in series.items() if id in expected}
        for row in queries.retests_of(self.database, run):
            jobs.pop(row["series_id"], None)
        rows: list[Row] = queries.results_of(self.database, run, ("series", "host", "time_ms"))
        return [
            Timed(id, jobs[id], row["host"], Timing(row["time_ms"]), expected[id])
            for row in rows
            if (id := row["series"]) in jobs and row["time_ms"]
        ]

    def _with_hosts(self, news: Delivery, fleet: Fleet) -> Delivery:
        """Add what the fleet has learnt of its hosts since the last delivery."""
        probes, environments = fleet.news()
        return replace(news, probes=probes, environments=list(map(self._with_code, environments)))

    def _with_code(self, environment: Environment) -> Environment:
        """Digests of the code that a revision does not pin down."""
        code = (
            {"kernels": self._opening.kernels_digest[:8]}
            if self.plan.launches[environment.impl].base in BUILT_IN_IMPLEMENTATIONS
            else {}
        )
        if not (code or self.plan.settings.source) and self.plan.package.code.digest:
            code = {"plugins": self.plan.package.code.digest[:8]}
        return replace(environment, versions=environment.versions | code)

    def _timings(self, fleet: Fleet, jobs: Sequence[Job], title: str) -> dict[Job, Timing]:
        measured = fleet.results(jobs, partial(self.observer.progress, title))
        return {job: result.timing for job, result in measured.items() if result.timing}

    def _package_at(self, revision: str) -> Package | None:
        source, code = self.plan.settings.source, self.plan.package.code
        try:
            return (
                open_source(source).package(revision, code.plugins, code.build)
                if source and re.fullmatch("[0-9a-f]{40,}", revision)
                else None
            )
        except InputError:  # history has been rewritten
            return None

    def _ending(self, left: int, had_to_confirm: bool, fleet: Fleet) -> tuple[RunState, str]:
        if self.stop.signalled:
            return RunState.INTERRUPTED, f"stopped by {self.stop.signalled}"
        if not left and fleet.machines and not (had_to_confirm and self.stop()):
            return RunState.FINISHED, " ".join(fleet.refusals)
        if self.stop():
            return RunState.INCOMPLETE, "the time budget ran out"
        absent = ", ".join(sorted(fleet.machines - {host.machine for host in fleet.hosts}))
        return RunState.INCOMPLETE, " ".join(
            [f"There was no worker{f' for {absent}' * bool(absent)}.", *fleet.refusals]
        )
