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
from ..errors import Unavailable
from ..records import BUILT_IN_IMPLEMENTATIONS, Environment, Mode, RunState, Timing
from ..storage import runs
from ..storage.database import Database, Row
from ..storage.read import hosts, queries
from ..storage.spool import Spool, store_waiting
from ..storage.writes import Delivery
from ..units import counted
from .cluster.connection import Connection, connect
from .cluster.control import Observer, Stop
from .cluster.measurement import Job
from .cluster.pool import WorkerPool
from .confirm import Confirmation, TimedSeries
from .planning.jobs import connection_for
from .planning.plan import SweepPlan
from .run_setup import RunSetup
from .worker.code import BuildFailed, Package

DELIVERY_SECONDS = 0.25  # results are spooled this often, so a killed coordinator loses no more than this
MIN_DATABASE_WAIT = 30


@dataclass(frozen=True)
class SweepEnding:
    run: int
    is_stored: bool  # if not, its results wait in the spool, and it has not been analysed
    analysed: list[int] = field(default_factory=list)  # this run, and earlier ones that were not yet analysed
    gate: Gate | None = None


def catch_up(database: Database) -> list[int]:
    """Finish what killed sweeps and outages have left undone. Returns the runs that this analyses."""
    store_waiting(database)
    runs.close_abandoned(database)
    return analyse(database)


@dataclass
class Sweep:
    plan: SweepPlan
    database: Database
    connection: Connection
    observer: Observer
    stop: Stop
    baseline: int | None = None
    resumed: int | None = None

    def run(self) -> SweepEnding:
        """Raises InputError or Unavailable only if no run has been begun."""
        plan = self.plan
        if plan.settings.budget:
            self.stop.deadline = time.monotonic() + plan.settings.budget
        earlier = catch_up(self.database)
        stored = self._setup.stored_plan()
        with ExitStack() as stack:
            try:
                if plan.build_failure:
                    raise BuildFailed(plan.build_failure)
                connection = connection_for(plan, self.connection)
                client = stack.enter_context(connect(connection))
                needs = self._setup.needs(connection, stored)
                pool = stack.enter_context(WorkerPool(client, needs, self.observer.say, self.stop))
                pool.wait_for_workers()
            except BuildFailed as failure:
                with self.database.write() as transaction:
                    run = self.resumed or runs.begin_run(transaction, self._setup.new_run())
                    runs.end_run(transaction, run, RunState.FAILED, str(failure))
                return SweepEnding(run, True, earlier + analyse(self.database))

            run, jobs, series = self._setup.begin(pool, stored)
            with Spool(self.database, run, self.observer.say) as spool:
                expected = self._sweep(run, pool, spool, jobs, series)
                stack.close()  # the workers are free while we wait for the database
                if not spool.flush(max(needs.wait, MIN_DATABASE_WAIT), lambda: bool(self.stop.signalled)):
                    return SweepEnding(run, False, earlier)
        analysed = earlier + analyse(self.database)
        gate = judge_gate(self.database, runs.find_run(self.database, run), expected, plan.thresholds.step)
        return SweepEnding(run, True, analysed, gate)

    @cached_property
    def _setup(self) -> RunSetup:
        return RunSetup(self.plan, self.database, self.baseline, self.resumed)

    def _sweep(
        self, run: int, pool: WorkerPool, spool: Spool, jobs: list[Job], series: Mapping[Job, int]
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
        machines = ", ".join(sorted(pool.machines)) or "no machine"
        self.observer.say(f"Run {run}: {counted(len(jobs), 'case')} of {names} on {machines}")

        calibrations: dict[str, list[float]] = defaultdict(list)
        left, unsent, last_sent = len(jobs), Delivery(), 0.0
        ending = RunState.INTERRUPTED, "an error ended the coordinator"
        try:
            for done in pool.measure(jobs):
                for measurement in done:
                    unsent.results.append(result := measurement.result())
                    if result.timing and result.timing.calibration_ms:
                        calibrations[result.host].append(result.timing.calibration_ms)
                    if result.timing and (id := series[measurement.job]) in expected:
                        timed.append(
                            TimedSeries(id, measurement.job, result.host, result.timing, expected[id])
                        )
                left -= len(done)
                self.observer.progress("Sweeping", len(jobs) - left + pool.partial_progress, len(jobs))
                if unsent.results and time.monotonic() - last_sent > DELIVERY_SECONDS:
                    spool.send(self._with_host_details(unsent, pool))
                    unsent, last_sent = Delivery(), time.monotonic()
            spool.send(self._with_host_details(unsent, pool))
            unsent = Delivery()
            if not self.stop():
                confirmation = Confirmation(
                    pool,
                    partial(self._timings, pool),
                    self._package_at,
                    usual_probes,
                    self.plan.revision.name,
                    {
                        (one.host, one.impl): one.versions
                        for one in map(self._with_code_digest, pool.environments)
                    },
                    earlier_versions,
                    self.plan.thresholds.step,
                )
                medians = {host: statistics.median(times) for host, times in calibrations.items()}
                retests = confirmation.run(timed, medians)
                # An interrupted confirmation is dropped, so that `--resume` can do it in full.
                if not self.stop():
                    spool.send(retests)
            ending = self._ending(left, bool(timed), pool)
        except BuildFailed as failure:
            ending = RunState.FAILED, str(failure)
        except Unavailable as error:
            ending = RunState.INTERRUPTED, str(error)
        finally:
            spool.send(replace(self._with_host_details(unsent, pool), ending=ending))
        return expected

    def _timed_before(
        self, run: int, series: Mapping[Job, int], expected: Mapping[int, Expectation]
    ) -> list[TimedSeries]:
        """The times that a resumed run stored before it was interrupted, and has not retested."""
        jobs = {id: job for job, id in series.items() if id in expected}
        for row in queries.retests_of(self.database, run):
            jobs.pop(row["series_id"], None)
        rows: list[Row] = queries.results_of(self.database, run, ("series", "host", "time_ms"))
        return [
            TimedSeries(id, jobs[id], row["host"], Timing(row["time_ms"]), expected[id])
            for row in rows
            if (id := row["series"]) in jobs and row["time_ms"]
        ]

    def _with_host_details(self, unsent: Delivery, pool: WorkerPool) -> Delivery:
        """Add the probes and library versions that have come in since the last delivery."""
        probes, environments = pool.take_host_details()
        return replace(unsent, probes=probes, environments=list(map(self._with_code_digest, environments)))

    def _with_code_digest(self, environment: Environment) -> Environment:
        """Add a digest of the code that the revision does not identify: our kernels, or loose plugins."""
        code = {}
        if self.plan.launches[environment.impl].base in BUILT_IN_IMPLEMENTATIONS:
            code["kernels"] = self._setup.kernels_digest[:8]
        elif not self.plan.settings.source and self.plan.package.code.digest:
            code["plugins"] = self.plan.package.code.digest[:8]
        return replace(environment, versions=environment.versions | code)

    def _timings(self, pool: WorkerPool, jobs: Sequence[Job], title: str) -> dict[Job, Timing]:
        measured = pool.results(jobs, partial(self.observer.progress, title))
        return {job: result.timing for job, result in measured.items() if result.timing}

    def _package_at(self, revision: str) -> Package | None:
        if not (self.plan.settings.source and re.fullmatch("[0-9a-f]{40,}", revision)):
            return None
        try:
            return self.plan.code.at(self.plan.cases[0].impl, revision)
        except Unavailable:  # the commit is gone, as after a force-push
            return None

    def _ending(self, left: int, had_to_confirm: bool, pool: WorkerPool) -> tuple[RunState, str]:
        if self.stop.signalled:
            return RunState.INTERRUPTED, f"stopped by {self.stop.signalled}"
        if not left and pool.machines and not (had_to_confirm and self.stop()):
            return RunState.FINISHED, " ".join(pool.refusals)
        if self.stop():
            return RunState.INCOMPLETE, "the time budget ran out"
        absent = ", ".join(sorted(pool.machines - {host.machine for host in pool.hosts}))
        message = f"There was no worker for {absent}." if absent else "There was no worker."
        return RunState.INCOMPLETE, " ".join([message, *pool.refusals])
