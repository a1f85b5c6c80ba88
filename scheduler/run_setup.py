"""Create a run in the database, or reopen one to resume it, and list the jobs that it has left."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

from ..errors import InputError
from ..records import ALL_THREADS
from ..storage import runs
from ..storage.catalogue import Catalogue, store_defaults
from ..storage.database import Database
from ..storage.levels import read_placements
from ..storage.read import hosts
from .cluster.connection import Connection
from .cluster.measurement import Job
from .cluster.pool import Requirements, WorkerPool
from .planning.jobs import machine_cores, placed_cases, requirements_of
from .planning.plan import SweepPlan
from .worker.host import source_digest


@dataclass(frozen=True)
class RunSetup:
    plan: SweepPlan
    database: Database
    baseline: int | None
    resumed: int | None

    @cached_property
    def kernels_digest(self) -> str:
        return source_digest("kernels/**/*.py")

    def stored_plan(self) -> runs.StoredPlan | None:
        stored = runs.stored_plan(self.database, self.resumed) if self.resumed else None
        if stored and stored.digest != self.plan.digest and not self.plan.build_failure:
            changed = (
                f"the batch, the checkout, its build or the kernels have changed since run {self.resumed}"
            )
            raise InputError(f"{changed}; start a new run")
        return stored

    def needs(self, connection: Connection, stored: runs.StoredPlan | None) -> Requirements:
        named = list(stored.machines) if stored else []
        needs = requirements_of(self.plan, connection, named, hosts.machine_aliases(self.database))
        if all(case.threads != ALL_THREADS for case in self.plan.cases):
            return needs
        return replace(needs, awaited=set(needs.machines) - hosts.machine_cores(self.database).keys())

    def new_run(self) -> runs.NewRun:
        plan = self.plan
        baseline = self.baseline or runs.run_at_nearest(self.database, plan.revision.ancestors, plan.name)
        return runs.NewRun(
            plan.name, plan.revision, "sweep", plan.request.is_filtered, baseline, plan.thresholds
        )

    def begin(
        self, pool: WorkerPool, stored: runs.StoredPlan | None
    ) -> tuple[int, list[Job], dict[Job, int]]:
        """Store the run and its plan. Returns its id, the jobs that are left, and every job's series."""
        plan, database = self.plan, self.database
        # A machine class that has no worker yet is assumed to have the cores that it had before.
        cores = hosts.machine_cores(database) | machine_cores(pool.hosts)
        machines = {
            name: (stored and stored.machines.get(name)) or cores.get(name, 0)
            for name in sorted(pool.machines)
        }
        keys = list(placed_cases(plan.cases, {name: count or 1 for name, count in machines.items()}))
        drivers = {case.driver for case in plan.cases}
        request = plan.request.anchored()
        if plan.settings.source:  # resume at the same commit; plugin paths stay relative to its checkout
            request = replace(request, revision=plan.revision.name, plugins=plan.request.plugins)
        new = self.new_run()
        with database.write() as connection:
            run = self.resumed or runs.begin_run(connection, new)
            runs.beat(connection, run)
            ids = Catalogue().series_ids(connection, keys)
            store_defaults(connection, plan.registry.option_defaults(drivers))
            row = runs.StoredPlan(asdict(request), plan.digest, machines, sorted(set(ids)), plan.standalone)
            runs.store_plan(connection, run, row)
        placements, answered = read_placements(database, ids), runs.answered(database, run)
        job_of = partial(Job, max_rounds=plan.settings.rounds)
        series = {}
        for (case, machine), id in zip(keys, ids, strict=True):
            host, cost_ms = placements.get(id, (None, None))
            series[
                job_of(
                    case,
                    machine,
                    plan.launches[case.impl],
                    plan.code.packages[case.impl],
                    host=host,
                    cost_ms=cost_ms,
                )
            ] = id
        return run, [job for job, id in series.items() if id not in answered], series
