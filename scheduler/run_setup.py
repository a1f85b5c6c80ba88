"""Create a run in the database, or reopen one to resume it, and list the jobs that it has left."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

from ..analysis.references import Reference, read_references
from ..errors import InputError, Unavailable
from ..records import ALL_THREADS, Case, CodeVersion, Mode
from ..storage import controls, runs, schema
from ..storage.catalogue import Catalogue, store_defaults
from ..storage.database import Database, Row
from ..storage.levels import read_placements
from ..storage.read import hosts
from .cluster.connection import Connection
from .cluster.measurement import Control, Job
from .cluster.pool import Requirements, WorkerPool
from .planning.jobs import machine_cores, placed_cases, requirements_of
from .planning.plan import SweepPlan


@dataclass(frozen=True, slots=True)
class Earlier:
    """What a series is compared with, and whether its control's code can be run beside today's."""

    reference: Reference
    versions: Mapping[str, str]  # that the control had on its own night
    has_same_code: bool = False
    control: Control | None = None
    unpaired: str = ""  # why other code is no `control`

    def other_versions(self, versions: Mapping[str, str], host: str) -> list[str]:
        """The names of those that differ from the control's. Another host's Linux is part of that host."""
        names = [name for name, value in versions.items() if self.versions.get(name, value) != value]
        return [name for name in names if name != "linux" or host == self.reference.control.host]


@dataclass(frozen=True)
class RunJobs:
    run: int
    series: Mapping[Job, int]  # the jobs that are left, with their series
    earlier: Mapping[int, Earlier]  # by series, for those that have been timed before
    has_history: bool  # False for a run off the main line that has no baseline


@dataclass(frozen=True)
class RunSetup:
    plan: SweepPlan
    database: Database
    baseline: int | None
    resumed: int | None

    def stored_plan(self) -> runs.StoredPlan | None:
        stored = runs.stored_plan(self.database, self.resumed) if self.resumed else None
        if stored and stored.digest != self.plan.digest and not self.plan.build_failure:
            changed = (
                f"the batch, the checkout, its build or the kernels have changed since run {self.resumed}"
            )
            raise InputError(f"{changed}; start a new run")
        return stored

    def history_notice(self) -> str:
        """Explains a force-push since the batch's last run."""
        plan, run = self.plan, schema.run.c
        earlier = runs.list_runs(self.database, run.main_line, run.batch == plan.name, limit=1)
        if not (earlier and plan.repository and plan.revision.main_line):
            return ""
        return plan.repository.history_notice(earlier[0]["revision"] or "", plan.revision.name)

    def needs(self, connection: Connection, stored: runs.StoredPlan | None) -> Requirements:
        named = list(stored.machines) if stored else []
        needs = requirements_of(self.plan, connection, named, hosts.machine_aliases(self.database))
        needs = replace(needs, known_cores=hosts.machine_cores(self.database))
        if all(case.threads != ALL_THREADS for case in self.plan.cases):
            return needs
        return replace(needs, awaited=set(needs.machines) - needs.known_cores.keys())

    def new_run(self) -> runs.NewRun:
        plan = self.plan
        baseline = self.baseline or runs.run_at_nearest(self.database, plan.revision.ancestors, plan.name)
        filtered = plan.request.is_filtered
        new = runs.NewRun(plan.name, plan.revision, "sweep", filtered, baseline, plan.thresholds)
        repository, commit = plan.repository, plan.revision.name
        if not plan.revision.replaced_at:  # it comes last, even if this host's clock is slow
            return replace(new, between=(max(runs.run_places(self.database).values(), default=None), None))
        if not (repository and repository.find(commit) == commit):
            return new
        # Commit dates can be wrong, and a commit may be pushed long after it was made.
        older = repository.words("rev-list", "--first-parent", commit)
        newer = repository.words("rev-list", "--ancestry-path", f"^{commit}", *repository.main_refs)
        return replace(new, between=runs.places_around(self.database, set(older), set(newer)))

    def begin(self, pool: WorkerPool, stored: runs.StoredPlan | None) -> RunJobs:
        """Store the run, its plan and its code."""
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
        timed = {case.impl for case in plan.cases if case.mode is not Mode.CHECK}
        versions = {impl: plan.code.versions[impl] for impl in timed}
        new, snapshots = self.new_run(), plan.code.snapshots() if timed else {}
        with database.write() as connection:
            run = self.resumed or runs.begin_run(connection, new)
            runs.beat(connection, run)
            ids = Catalogue().series_ids(connection, keys)
            store_defaults(connection, plan.registry.option_defaults(drivers))
            row = runs.StoredPlan(asdict(request), plan.digest, machines, sorted(set(ids)), plan.standalone)
            runs.store_plan(connection, run, row)
            controls.store_code(connection, run, versions)
            for digest in {
                digest for one in versions.values() for digest in one.snapshots
            } & snapshots.keys():
                controls.store_snapshot(connection, digest, snapshots[digest])
        answered = runs.answered(database, run)
        return self._jobs(run, {id: key for key, id in zip(keys, ids, strict=True) if id not in answered})

    def _jobs(self, run: int, left: Mapping[int, tuple[Case, str]]) -> RunJobs:
        plan, row = self.plan, runs.find_run(self.database, run)
        placements = read_placements(self.database, left)
        earlier = self._earlier(
            row, {id: case.impl for id, (case, _) in left.items() if case.mode is not Mode.CHECK}
        )
        job_of = partial(Job, max_rounds=plan.settings.rounds, threshold=plan.thresholds.step)
        series = {}
        for id, (case, machine) in left.items():
            host, cost_ms = placements.get(id, (None, None))
            launch, package = plan.launches[case.impl], plan.code.packages[case.impl]
            control = earlier[id].control if id in earlier else None
            series[job_of(case, machine, launch, package, host=host, cost_ms=cost_ms, control=control)] = id
        return RunJobs(run, series, earlier, bool(row["main_line"] or row["baseline"]))

    def _earlier(self, run: Row, impls: Mapping[int, str]) -> dict[int, Earlier]:
        """`impls` has the implementation of each series that is to be timed."""
        code, references = self.plan.code, read_references(self.database, impls, run)
        control_runs = {one.control.run for one in references.values()}
        old_code = controls.read_code(self.database, control_runs)
        environments = hosts.environments(self.database, control_runs)

        @cache
        def restored(version: CodeVersion) -> tuple[Control | None, str]:
            try:
                package, launch = code.restore(version, partial(controls.read_snapshot, self.database))
            except Unavailable as error:
                return None, str(error)
            return Control(launch, package), ""

        def earlier(impl: str, reference: Reference) -> Earlier:
            old = reference.control
            versions, version = (
                environments.get((old.run, old.host or "", impl), {}),
                old_code.get((old.run, impl)),
            )
            if version is None:
                return Earlier(reference, versions, unpaired=f"the code of run {old.run} was not recorded")
            if version == code.versions[impl]:
                return Earlier(reference, versions, has_same_code=True)
            return Earlier(reference, versions, False, *restored(version))

        return {id: earlier(impls[id], reference) for id, reference in references.items()}
