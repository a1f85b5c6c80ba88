"""What analysis keeps about each series, so that a night need not read all of history."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from ...records import Level
from ..database import Database, Row, chunks
from ..filters import Filter
from ..schema import host, level, machine, run, series, trend

TrendKey = tuple[int, str, str]  # machine id, driver, implementation


# The column of each field of `Level`.
_COLUMNS = {"series": "series_id", "run": "run_id", "last_run": "last_run_id", "host": "host_id"}
_COLUMNS |= {name: name for name in ("time_ms", "noise", "points", "jump")}


def _level(row: Row) -> Level:
    return Level(**{name: row[column] for name, column in _COLUMNS.items()})


def read_levels(
    database: Database, ids: Collection[int], *, latest_only: bool = False
) -> dict[int, list[Level]]:
    """Each series' levels, oldest first."""
    query = sa.select(level).join(run, run.c.id == level.c.run_id).order_by(run.c.ordered_at, run.c.started)
    levels = defaultdict(list)
    for row in database.rows_among(
        query.where(level.c.latest) if latest_only else query, level.c.series_id, ids
    ):
        levels[row["series_id"]].append(_level(row))
    return levels


def write_levels(connection: Connection, levels: Mapping[int, Sequence[Level]], *, whole: bool) -> None:
    """Each series' list replaces its latest level, or with `whole` all of its levels."""
    for some in chunks(levels):
        connection.execute(
            level.delete().where(level.c.series_id.in_(some), sa.true() if whole else level.c.latest)
        )
    rows = [
        {
            **{column: getattr(one, name) for name, column in _COLUMNS.items()},
            "latest": one is own[-1],
        }
        for own in levels.values()
        for one in own
    ]
    if rows:
        connection.execute(level.insert(), rows)


def write_trends(
    connection: Connection,
    changes: Mapping[TrendKey, Mapping[int, tuple[float, int]]],
    only: Collection[int],
) -> None:
    """For each key, the mean log change and the number of cases by run. They replace `only` these runs."""
    for (machine_id, driver, impl), by_run in changes.items():
        key = {"machine_id": machine_id, "driver": driver, "impl": impl}
        for some in chunks(only):
            connection.execute(trend.delete().filter_by(**key).where(trend.c.run_id.in_(some)))
        if rows := [
            key | {"run_id": id, "change": change, "cases": cases} for id, (change, cases) in by_run.items()
        ]:
            connection.execute(trend.insert(), rows)


def read_trends(database: Database, where: Filter) -> list[Row]:
    """In the order of history. Only the filter's conditions on runs count."""
    query = sa.select(trend.c.run_id.label("run"), run.c.ordered_at, machine.c.name.label("machine"))
    query = query.add_columns(*trend.c["driver", "impl", "change", "cases"]).select_from(
        trend.join(run).join(machine)
    )
    return database.rows(query.where(*where.on_run()).order_by(run.c.ordered_at, run.c.started))


def read_placements(database: Database, ids: Collection[int]) -> dict[int, tuple[str, float]]:
    """The host that each series last ran on, and what it cost there."""
    query = sa.select(series.c.id, host.c.name, series.c.cost_ms).join(host)
    return {row["id"]: (row["name"], row["cost_ms"]) for row in database.rows_among(query, series.c.id, ids)}
