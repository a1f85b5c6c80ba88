"""A plan's cases, placed on machines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...records import ALL_THREADS, Case, Host, Mode
from ..cluster.connection import Connection
from ..cluster.pool import Requirements
from ..cluster.provisioning import Provisioner
from ..worker.cores import usable_cores
from ..worker.messages import Assignment
from ..worker.runner.messages import Visit, Window
from .batches.cases import without_duplicates
from .plan import SweepPlan

CASES_FOR_A_WORKER = 200  # fewer checks than this do not repay the start of another runner
MAX_LOCAL_WORKERS = 16


def connection_for(plan: SweepPlan, connection: Connection) -> Connection:
    """Add the cluster that the batch starts, or else the number of local workers that are of use."""
    if plan.settings.cluster and not connection.scheduler:
        cluster = Provisioner(**dict(plan.settings.cluster), budget=plan.settings.budget)
        return replace(connection, cluster=cluster)
    # Checks run side by side. Timing has the host to itself, so a second worker would only wait.
    if connection.workers or any(case.mode is not Mode.CHECK or case.threads != 1 for case in plan.cases):
        return connection
    useful = min(len(usable_cores()), MAX_LOCAL_WORKERS, 1 + len(plan.cases) // CASES_FOR_A_WORKER)
    return replace(connection, workers=useful)


def requirements_of(
    plan: SweepPlan, connection: Connection, machines: Sequence[str], aliases: Mapping[str, str]
) -> Requirements:
    windows = {case.impl: None if case.mode is Mode.CHECK else Window() for case in reversed(plan.cases)}
    samples = [
        Assignment(plan.launches[impl], plan.code.packages[impl].code, 1, Visit("", False, window))
        for impl, window in windows.items()
    ]
    settings, cluster = plan.settings, connection.cluster
    wait = settings.wait if connection.scheduler or cluster else 0
    named = [aliases.get(name, name) for name in machines or settings.machines]
    packages = tuple(dict.fromkeys(plan.code.packages[impl] for impl in windows))
    return Requirements(packages, samples, named, aliases, settings.tags, wait, cluster=cluster)


def machine_cores(hosts: Sequence[Host]) -> dict[str, int]:
    """What `threads: all` means on each machine: the fewest cores that any of its workers has."""
    return {host.machine: len(host.cores) for host in sorted(hosts, key=lambda host: -len(host.cores))}


def placed_cases(cases: Sequence[Case], machines: Mapping[str, int]) -> Iterator[tuple[Case, str]]:
    """Every case on every machine, with its threads as a number. On one core, `1` and `all` are one case."""
    for machine, cores in machines.items():
        if all(case.threads != ALL_THREADS for case in cases):
            yield from ((case, machine) for case in cases)
            continue
        placed = (replace(case, threads=cores) if case.threads == ALL_THREADS else case for case in cases)
        yield from ((case, machine) for case in without_duplicates(placed))
