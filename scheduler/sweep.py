"""One run, from a plan to its findings."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ..analysis.detect.gate import Gate, judge_gate
from ..analysis.detect.judge import analyse
from ..errors import Unavailable
from ..records import FAILING, Environment, RunState
from ..storage import runs
from ..storage.database import Database
from ..storage.spool import Spool, store_waiting
from ..storage.writes import Delivery
from ..units import counted
from .cluster.connection import Connection, connect
from .cluster.control import Observer, Stop
from .cluster.pool import WorkerPool
from .confirm import Confirmation
from .planning.jobs import connection_for
from .planning.plan import SweepPlan
from .run_setup import RunJobs, RunSetup
from .worker.code import BuildFailed

DELIVERY_SECONDS = 0.25  # results are spooled this often, so a killed coordinator loses no more than this
MIN_DATABASE_WAIT = 30


@dataclass(frozen=True)
class SweepEnding:
    run: int
    is_stored: bool  # if not, its results wait in the spool, and it has not been analysed
    analysed: list[int] = field(default_factory=list)  # this run, and earlier ones that were not yet analysed
    gate: Gate | None = None


def catch_up(database: Database, *, adopt: bool = False) -> list[int]:
    """Finish what killed sweeps and outages have left undone. Returns the runs that this analyses."""
    store_waiting(database, adopt=adopt)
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
        for id in runs.pull_back_future(self.database):
            self.observer.say(f"Run {id} is dated in the future. In history it now comes before this one.")
        stored = self._setup.stored_plan()
        if notice := self._setup.history_notice():
            self.observer.say(notice)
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
                new = self._setup.new_run()
                with self.database.write() as transaction:
                    run = self.resumed or runs.begin_run(transaction, new)
                    runs.end_run(transaction, run, RunState.FAILED, str(failure))
                return SweepEnding(run, True, earlier + analyse(self.database))

            run = (jobs := self._setup.begin(pool, stored)).run
            with Spool(self.database, run, self.observer.say) as spool:
                self._sweep(pool, spool, jobs, notice)
                stack.close()  # the workers are free while we wait for the database
                if not spool.flush(max(needs.wait, MIN_DATABASE_WAIT), lambda: bool(self.stop.signalled)):
                    return SweepEnding(run, False, earlier)
        analysed = earlier + analyse(self.database)
        gate = judge_gate(self.database, runs.find_run(self.database, run), plan.thresholds.step)
        return SweepEnding(run, True, analysed, gate)

    @cached_property
    def _setup(self) -> RunSetup:
        return RunSetup(self.plan, self.database, self.baseline, self.resumed)

    def _sweep(self, pool: WorkerPool, spool: Spool, jobs: RunJobs, notice: str) -> None:
        """This reads nothing from the database, which may be down. The run's message keeps `notice`."""
        self._announce(jobs, pool)
        confirmation, total = Confirmation(jobs, self.plan.thresholds.step), len(jobs.series)
        left, unsent, last_sent = total, Delivery(), 0.0
        ending = RunState.INTERRUPTED, "an error ended the coordinator"
        try:
            for done in pool.measure(list(jobs.series)):
                versions = {(one.host, one.impl): one.versions for one in pool.environments}
                for measurement in done:
                    result = measurement.result()
                    own = versions.get((result.host, result.case.impl), {})
                    unsent.results += confirmation.take(measurement.job, result, own)
                left -= len(done)
                self.observer.progress("Sweeping", total - left + pool.partial_progress, total)
                if unsent.results and time.monotonic() - last_sent > DELIVERY_SECONDS:
                    spool.send(self._with_host_details(unsent, pool))
                    unsent, last_sent = Delivery(), time.monotonic()
            spool.send(self._with_host_details(unsent, pool))
            progress, unsent = partial(self.observer.progress, "Confirming"), Delivery()
            unsent = confirmation.settle(lambda again: {} if self.stop() else pool.results(again, progress))
            if self.stop.signalled:  # `--resume` measures the suspects anew
                unsent = Delivery([result for result in unsent.results if result.status in FAILING])
            ending = self._ending(left, bool(confirmation.suspects), pool)
        except BuildFailed as failure:
            ending = RunState.FAILED, str(failure)
        except Unavailable as error:
            ending = RunState.INTERRUPTED, str(error)
        finally:
            ending = ending[0], "\n".join(filter(None, [ending[1], notice]))
            spool.send(replace(self._with_host_details(unsent, pool), ending=ending))

    def _announce(self, jobs: RunJobs, pool: WorkerPool) -> None:
        names = ", ".join(dict.fromkeys(case.impl for case in self.plan.cases))
        machines = ", ".join(sorted(pool.machines)) or "no machine"
        self.observer.say(f"Run {jobs.run}: {counted(len(jobs.series), 'case')} of {names} on {machines}")
        if paired := sum(job.control is not None for job in jobs.series):
            self.observer.say(f"Timing {counted(paired, 'case')} beside the older code.")
        for reason, count in Counter(one.unpaired for one in jobs.earlier.values() if one.unpaired).items():
            self.observer.say(f"Judging {counted(count, 'case')} from history: {reason}.")

    def _with_host_details(self, unsent: Delivery, pool: WorkerPool) -> Delivery:
        """Add the probes and library versions that have come in since the last delivery."""
        probes, environments = pool.take_host_details()
        return replace(unsent, probes=probes, environments=list(map(self._with_code_digest, environments)))

    def _with_code_digest(self, environment: Environment) -> Environment:
        """Add a digest of the code that the revision does not identify: our kernels, or loose plugins."""
        version = self.plan.code.versions[environment.impl]
        digests = {"kernels": version.kernels[:8], "plugins": version.outside[:8]}
        code = {name: digest for name, digest in digests.items() if digest}
        return replace(environment, versions=environment.versions | code)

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
