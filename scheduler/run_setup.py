"""Open a run in the database, or a resumed one again, and work out the jobs that it still has."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property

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
from .worker.code import digest_of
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

    @cached_property
    def _digest(self) -> str:
        cases = (
            f"{case.problem} {case.impl} {case.threads} {case.cache} {case.mode}" for case in self.plan.cases
        )
        return digest_of(
            self.plan.package.code.digest,
            self.kernels_digest,
            repr(sorted(self.plan.launches.items())),
            "\n".join(cases),
        )

    def stored_plan(self) -> runs.StoredPlan | None:
        stored = runs.stored_plan(self.database, self.resumed) if self.resumed else None
        if stored and stored.digest != self._digest and not self.plan.build_failure:
            raise InputError(
                "the batch, its plugins or the kernels have "
                f"changed since run {self.resumed}; start a new run"
            )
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
        """Store the run and its plan. Returns it, the jobs that are left, and the series of every job."""
        plan, database = self.plan, self.database
        # A class with no worker yet is planned as it was last seen.
        cores = hosts.machine_cores(database) | machine_cores(pool.hosts)
        machines = {
            name: (stored and stored.machines.get(name)) or cores.get(name, 0)
            for name in sorted(pool.machines)
        }
        keys = list(placed_cases(plan.cases, {name: count or 1 for name, count in machines.items()}))
        drivers = {case.driver for case in plan.cases}
        request = plan.request.anchored()
        if plan.settings.source:  # resuming takes the same commit, and its plugins from that
            request = replace(request, revision=plan.revision.name, plugins=plan.request.plugins)
        new = self.new_run()
        with database.write() as connection:
            run = self.resumed or runs.begin_run(connection, new)
            runs.beat(connection, run)
            ids = Catalogue().series_ids(connection, keys)
            store_defaults(connection, plan.registry.option_defaults(drivers))
            runs.store_plan(
                connection,
                run,
                runs.StoredPlan(asdict(request), self._digest, machines, sorted(set(ids)), plan.standalone),
            )
        placements, answered = read_placements(database, ids), runs.answered(database, run)
        series = {}
        for (case, machine), id in zip(keys, ids, strict=True):
            host, cost_ms = placements.get(id, (None, None))
            job = Job(
                case,
                machine,
                plan.launches[case.impl],
                plan.package,
                host,
                cost_ms=cost_ms,
                max_rounds=plan.settings.rounds,
            )
            series[job] = id
        return run, [job for job, id in series.items() if id not in answered], series
