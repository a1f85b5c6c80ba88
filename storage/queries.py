"""Questions about results. Each returns plain rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Select

from ..errors import InputError, unknown
from ..records import FAILING, Status
from . import schema
from .database import Database, Row, chunks
from .filters import EVERYTHING, SERIES, Filter, option_values
from .packing import unpack_rounds
from .schema import host, label, machine, problem, result, run, series

SERIES_COLUMNS: dict[str, ColumnElement[Any]] = {
    "driver": problem.c.driver,
    "problem": problem.c.text,
    "impl": series.c.impl,
    "threads": series.c.threads,
    "cache": series.c.cache,
    "statistic": series.c.statistic,
    "machine": machine.c.name,
}
RUN_COLUMNS: dict[str, ColumnElement[Any]] = {
    name: run.c[name] for name in ("started", "ordered_at", "batch", "revision", "branch", "main_line")
}
RESULT_COLUMNS: dict[str, ColumnElement[Any]] = {
    "run": result.c.run_id,
    **RUN_COLUMNS,
    "series": result.c.series_id,
    **SERIES_COLUMNS,
    "labels": label.c.text,
    "host": host.c.name,
    **{
        name: result.c[name]
        for name in ("status", "reason", "time_ms", "low_ms", "high_ms", "fastest_ms", "mean_ms")
    },
    **{name: result.c[name] for name in ("noisy", "setup_ms", "bytes", "operations", "kernel", "detail")},
}
FEW_SERIES = 200
MAX_KNOWN = 50_000
GROUP_KEYS = ("run", "date", "batch", "revision", "branch", *SERIES_COLUMNS, "label", "host", "status")


def _select(columns: dict[str, ColumnElement[Any]]) -> Select[Any]:
    """Results, joined to just the tables that `columns` need."""
    query = sa.select(*(column.label(name) for name, column in columns.items()))
    needed = set(query.columns_clause_froms)
    source: sa.FromClause = result
    if run in needed:
        source = source.join(run, run.c.id == result.c.run_id)
    if needed & {series, problem, machine}:
        source = source.join(series, series.c.id == result.c.series_id)
    for table, key in ((problem, series.c.problem_id), (machine, series.c.machine_id)):
        source = source.join(table, table.c.id == key) if table in needed else source
    for table, key in ((host, result.c.host_id), (label, result.c.label_id)):
        source = source.outerjoin(table, table.c.id == key) if table in needed else source
    return query.select_from(source)


def results_query(where: Filter) -> Select[Any]:
    """In the order of storage, which streams."""
    return _select(RESULT_COLUMNS).where(*where.on_result()).order_by(result.c.run_id, result.c.series_id)


def _history_query(where: Filter, columns: Sequence[str], series_ids: Sequence[int]) -> Select[Any]:
    query = _select({name: RESULT_COLUMNS[name] for name in (*columns, "ordered_at")})
    return query.where(*where.on_result(series_ids)).order_by(
        result.c.series_id, run.c.ordered_at, run.c.started
    )


def results(database: Database, where: Filter, limit: int | None = None) -> Iterator[Row]:
    return database.stream(results_query(where).limit(limit))


def history(database: Database, where: Filter, limit: int | None = None) -> Iterator[Row]:
    """Each series from its oldest result to its newest. A limit keeps the newest results."""
    # A few series are looked up first, which spares PostgreSQL most of its planning.
    ids = database.scalars(
        sa.select(series.c.id).select_from(SERIES).where(*where.on_series()).limit(FEW_SERIES)
    )
    query = _history_query(where, list(RESULT_COLUMNS), ids if len(ids) < FEW_SERIES else ())
    if limit is None:
        return database.stream(query)
    newest = (
        query.order_by(None)
        .order_by(run.c.ordered_at.desc(), run.c.started.desc(), result.c.series_id)
        .limit(limit)
    )
    return iter(
        sorted(database.rows(newest), key=lambda row: (row["series"], row["ordered_at"], row["started"]))
    )


def history_by_series(database: Database, where: Filter) -> Iterator[tuple[Row, list[float | None]]]:
    """Each series with its times, oldest first.

    It reads a few series at a time, so that the first come soon.
    """
    for some in chunks(list_series(database, where), FEW_SERIES):
        query = _history_query(where, ("series", "time_ms"), [row["series"] for row in some])
        times = defaultdict(list)
        for row in database.rows(query):
            times[row["series"]].append(row["time_ms"])
        yield from ((row, times[row["series"]]) for row in some if row["series"] in times)


def results_of(
    database: Database, run_id: int, columns: Sequence[str], where: Filter = EVERYTHING
) -> list[Row]:
    """Some columns of one run's results."""
    query = _select({name: RESULT_COLUMNS[name] for name in columns})
    return database.rows(query.where(result.c.run_id == run_id, *replace(where, run=()).on_result()))


def latest_run_with(database: Database, where: Filter) -> int | None:
    """Whole runs on the main line come first: a branch or a filtered run does not stand in for them."""
    is_whole = run.c.main_line & ~run.c.filtered
    with database.read() as connection:
        for id in connection.scalars(
            sa.select(run.c.id).where(*where.on_run()).order_by(is_whole.desc(), run.c.started.desc())
        ).all():
            if connection.scalar(
                sa.select(result.c.run_id)
                .where(result.c.run_id == id, *replace(where, run=()).on_result())
                .limit(1)
            ):
                return int(id)
    return None


def retests_of(database: Database, run_id: int) -> list[Row]:
    return database.rows(sa.select(schema.retest).where(schema.retest.c.run_id == run_id))


def problems(database: Database, where: Filter, limit: int) -> list[Row]:
    """Each matching problem, with one of its series."""
    query = sa.select(problem.c.text.label("problem"), sa.func.min(series.c.id).label("series")).select_from(
        SERIES
    )
    return database.rows(
        query.where(*where.on_series()).group_by(problem.c.id).order_by(problem.c.id).limit(limit)
    )


def labels_with(database: Database, part: str) -> dict[int, str]:
    return {
        row["id"]: row["text"]
        for row in database.rows(sa.select(label).where(label.c.text.contains(part, autoescape=True)))
    }


def weighted_totals(database: Database, weights: Mapping[int, int], run_ids: Sequence[int]) -> list[Row]:
    """In the order of history: sums of warm times, each weighted as `weights` says for the id of its
    labels.
    """
    if not weights:
        return []
    keys = {
        name: RESULT_COLUMNS[name]
        for name in ("run", "ordered_at", "impl", "threads", "machine", "statistic")
    }
    keys["filtered"] = run.c.filtered
    total = sa.func.sum(sa.case(weights, value=result.c.label_id) * result.c.time_ms)
    sums = {"total_ms": total, "layers": sa.func.count(), "timed": sa.func.count(result.c.time_ms)}
    own = (
        sa.select(series.c.id)
        .join(label, label.c.problem_id == series.c.problem_id)
        .where(label.c.id.in_(weights), series.c.cache == "none")
    )
    conditions = (
        result.c.series_id.in_(own.correlate(None)),
        result.c.run_id.in_(run_ids),
        result.c.label_id.in_(weights),
    )
    return database.rows(
        _select(keys | sums).where(*conditions).group_by(*keys.values()).order_by(run.c.ordered_at)
    )


def all_series(database: Database) -> dict[int, Row]:
    columns = [column.label(name) for name, column in SERIES_COLUMNS.items()]
    query = sa.select(series.c.id.label("series"), series.c.machine_id, *columns).select_from(SERIES)
    return {row["series"]: row for row in database.rows(query)}


def any_result(database: Database, where: Filter) -> bool:
    return bool(database.scalars(sa.select(result.c.run_id).where(*where.on_result()).limit(1)))


def list_series(database: Database, where: Filter, limit: int | None = None) -> list[Row]:
    columns = [column.label(name) for name, column in SERIES_COLUMNS.items()]
    query = sa.select(series.c.id.label("series"), *columns).select_from(SERIES).where(*where.on_series())
    has_results = sa.exists().where(result.c.series_id == series.c.id)
    return database.rows(query.where(has_results).order_by(series.c.id).limit(limit))


def result_details(database: Database, run_id: int, series_id: int) -> Row | None:
    """One result with its rounds, its environment and its retest."""
    query = results_query(Filter()).add_columns(result.c.rounds, result.c.host_id)
    rows = database.rows(query.where(result.c.run_id == run_id, result.c.series_id == series_id))
    if not rows:
        return None
    row, environment, retest = rows[0], schema.environment.c, schema.retest.c
    versions = database.scalars(
        sa.select(environment.versions).where(
            environment.run_id == run_id,
            environment.host_id == row.pop("host_id"),
            environment.impl == row["impl"],
        )
    )
    retests = database.rows(
        sa.select(schema.retest).where(retest.run_id == run_id, retest.series_id == series_id)
    )
    rounds = [asdict(one) for one in unpack_rounds(row["rounds"])]
    return row | {
        "rounds": rounds,
        "environment": next(iter(versions), {}),
        "retest": next(iter(retests), None),
    }


def option_defaults(database: Database) -> dict[str, dict[str, str]]:
    defaults: dict[str, dict[str, str]] = defaultdict(dict)
    for row in database.rows(sa.select(schema.option_default)):
        defaults[row["driver"]][row["name"]] = row["value"]
    return defaults


def known_values(database: Database, name: str) -> list[str]:
    """What exists of one of a filter's fields, or of an option."""
    if name == "status":
        return sorted(
            {status for counts in database.scalars(sa.select(run.c.counts)) for status in counts or ()}
        )
    columns = {**SERIES_COLUMNS, **RUN_COLUMNS, "host": host.c.name, "label": label.c.text}
    if name in columns:
        values = database.scalars(
            sa.select(columns[name]).distinct().order_by(columns[name]).limit(MAX_KNOWN)
        )
        return [line for value in values if value is not None for line in str(value).split("\n")]
    defaults = option_defaults(database)
    problems = database.rows(sa.select(problem.c.driver, problem.c.text))
    return sorted(
        {option_values(row["text"], defaults[row["driver"]]).get(name, "") for row in problems} - {""}
    )


def aggregate(database: Database, where: Filter, keys: Sequence[str]) -> list[Row]:
    """Counts and times for each group. A key is one of `GROUP_KEYS`, or any option."""
    defaults = option_defaults(database)
    options = {name for names in defaults.values() for name in names}
    for key in keys:
        if key not in (*GROUP_KEYS, *options):
            raise InputError(unknown("key to group by", key, (*GROUP_KEYS, *sorted(options))))
    # The database groups by what it knows. Dates, options and single labels are then merged here.
    stored = {"date": "started", "label": "labels"}
    names = [stored.get(key, key) for key in keys if key in GROUP_KEYS]
    names += ["driver", "problem"] * any(key not in GROUP_KEYS for key in keys)
    columns = {name: RESULT_COLUMNS[name] for name in names}
    totals: dict[str, ColumnElement[Any]] = {
        "results": sa.func.count(),
        "passed": sa.func.count().filter(result.c.status == Status.PASSED.value),
        "failing": sa.func.count().filter(result.c.status.in_(FAILING)),
        "timed": sa.func.count(result.c.time_ms),
        "logs": sa.func.sum(sa.func.ln(result.c.time_ms)),
        "total_ms": sa.func.sum(result.c.time_ms),
        "min_ms": sa.func.min(result.c.time_ms),
        "max_ms": sa.func.max(result.c.time_ms),
    }
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in database.rows(_select(columns | totals).where(*where.on_result()).group_by(*columns.values())):
        values = (
            option_values(row["problem"], defaults[row["driver"]])
            if row.keys() >= {"driver", "problem"}
            else {}
        )
        facts = values | row | {"date": row.get("started") and row["started"].date().isoformat()}
        for one_label in (row.get("labels") or "").split("\n"):
            groups[tuple(one_label if key == "label" else facts.get(key) for key in keys)].append(row)
    ordered = sorted(groups, key=lambda group: [(value is not None, value) for value in group])
    return [dict(zip(keys, group, strict=True)) | _merged(groups[group]) for group in ordered]


def _merged(parts: Sequence[Row]) -> Row:
    counts = {name: sum(part[name] for part in parts) for name in ("results", "passed", "failing", "timed")}
    timed = [part for part in parts if part["timed"]]
    if not timed:
        return counts | dict.fromkeys(("geomean_ms", "min_ms", "max_ms", "total_ms"))
    return counts | {
        "geomean_ms": math.exp(sum(part["logs"] for part in timed) / counts["timed"]),
        "min_ms": min(part["min_ms"] for part in timed),
        "max_ms": max(part["max_ms"] for part in timed),
        "total_ms": sum(part["total_ms"] for part in timed),
    }
