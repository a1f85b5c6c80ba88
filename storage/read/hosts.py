"""Questions about machines, hosts, their probes and their environments."""

from collections.abc import Collection

import sqlalchemy as sa

from ..database import Database, Row
from ..filters import Filter, among
from ..schema import environment, host, machine, machine_alias, probe, run


def probes(database: Database, where: Filter, limit: int | None = None) -> list[Row]:
    """Newest first. The filter's conditions on runs, hosts and machines count."""
    measured = [column for column in probe.c if not column.name.endswith("_id")]
    names = host.c.name.label("host"), machine.c.name.label("machine")
    query = sa.select(
        probe.c.run_id.label("run"), run.c.started, *names, *machine.c["cpu", "isa", "cores"], *measured
    )
    conditions = among((host.c.name, where.host), (machine.c.name, where.machine))
    query = query.select_from(probe.join(run).join(host).join(machine)).where(*where.on_run(), *conditions)
    return database.rows(query.order_by(run.c.started.desc(), host.c.name).limit(limit))


def notices(database: Database, where: Filter, limit: int = 20) -> list[str]:
    """What sweeps have said of their hosts, newest first."""
    query = sa.select(probe.c.run_id, probe.c.notice).join(run).order_by(run.c.started.desc()).limit(limit)
    rows = database.rows(query.where(probe.c.notice.is_not(None), *where.on_run()))
    return [f"Run {row['run_id']}: {row['notice']}." for row in rows]


def environments(
    database: Database, runs: Collection[int], names: Collection[str | None] = ()
) -> dict[tuple[int, str, str], dict[str, str]]:
    """Versions by run, host and implementation."""
    query = sa.select(environment, host.c.name).join(host)
    query = query.where(host.c.name.in_(names)) if names else query
    rows = database.rows_among(query, environment.c.run_id, runs)
    return {(row["run_id"], row["name"], row["impl"]): row["versions"] for row in rows}


def host_names(database: Database) -> dict[int, str]:
    return {row["id"]: row["name"] for row in database.rows(sa.select(host))}


def machine_cores(database: Database) -> dict[str, int]:
    return {row["name"]: row["cores"] for row in database.rows(sa.select(machine)) if row["cores"]}


def machine_aliases(database: Database) -> dict[str, str]:
    """Today's name of each machine that has been renamed."""
    query = sa.select(machine_alias.c.name, machine.c.name.label("today")).join(machine)
    return {row["name"]: row["today"] for row in database.rows(query)}
