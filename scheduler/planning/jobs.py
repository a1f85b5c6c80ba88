"""A plan's cases, placed on machines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...records import ALL_THREADS, Case, Host, Mode
from ..cluster.connection import Connection
from ..cluster.pool import Needs
from ..worker.cores import usable_cores
from ..worker.runner.messages import Visit, Window
from ..worker.tasks import Order
from .batches.cases import merged
from .plan import Plan

CASES_FOR_A_WORKER = 200  # fewer checks than this do not repay the start of another runner
MAX_LOCAL_WORKERS = 16


def is_local(plan: Plan, connection: Connection) -> bool:
    return not (connection.scheduler or plan.settings.cluster)


def with_workers(plan: Plan, connection: Connection) -> Connection:
    """Checks run side by side. Timing has the host to itself, so a second worker would only wait."""
    if connection.workers or any(case.mode is not Mode.CHECK or case.threads != 1 for case in plan.cases):
        return connection
    useful = min(len(usable_cores()), MAX_LOCAL_WORKERS, 1 + len(plan.cases) // CASES_FOR_A_WORKER)
    return replace(connection, workers=useful)


def needs_of(
    plan: Plan, connection: Connection, machines: Sequence[str], aliases: Mapping[str, str]
) -> Needs:
    firsts = {case.impl: case for case in reversed(plan.cases)}
    samples = [
        Order(
            plan.launches[impl],
            plan.package.code,
            1,
            Visit("", False, None if case.mode is Mode.CHECK else Window()),
        )
        for impl, case in firsts.items()
    ]
    settings = plan.settings
    wait = 0 if is_local(plan, connection) else settings.wait
    named = [aliases.get(name, name) for name in machines or settings.machines]
    started = settings.cluster if not connection.scheduler else None
    workers = len(started.hosts) or started.jobs if started else 1
    return Needs(plan.package, samples, named, aliases, settings.tags, wait, workers=workers)


def class_cores(hosts: Sequence[Host]) -> dict[str, int]:
    """What `threads: all` means on each machine: as many as every one of its workers has."""
    return {host.machine: len(host.cores) for host in sorted(hosts, key=lambda host: -len(host.cores))}


def placed_cases(cases: Sequence[Case], machines: Mapping[str, int]) -> Iterator[tuple[Case, str]]:
    """Every case on every machine, with its threads as a number. On one core, `1` and `all` are one case."""
    for machine, cores in machines.items():
        placed: dict[Case, Case] = {}
        for written in cases:
            case = replace(written, threads=cores) if written.threads == ALL_THREADS else written
            placed[case] = merged(placed[case], case) if case in placed else case
        yield from ((case, machine) for case in placed.values())
