"""Commands that read runs and results."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from statistics import median
from typing import Annotated

from typer import Argument, Option

from ..units import sparkline, throughput, throughput_unit, words
from .options import (
    BY_RUN,
    RESULT_FILTERS,
    RUN_FILTERS,
    Command,
    Db,
    Filters,
    Form,
    Format,
    Limit,
    with_filters,
    with_words,
)
from .output import Row, print_rows, print_table, say

By = Annotated[
    list[str] | None,
    Option("--by", "--group-by", metavar="KEY,KEY", help="Aggregate by any filter or option, run or date."),
]
SPARK_POINTS = 40
CASE = ("impl", "threads", "machine")


@with_filters(RUN_FILTERS)
def runs(filters: Filters, limit: Limit = None, form: Format = Form.TABLE, db: Db = None) -> None:
    """List runs, newest first."""
    from ..analysis.selection import select
    from ..records import Status
    from ..storage.database import open_database
    from ..storage.runs import list_runs

    with open_database(db) as database:
        rows = list_runs(database, *select(database, **filters).on_run(), limit=limit)
    if form is Form.TABLE:
        for row in rows:
            row |= {name: row[name] or None for name in (*Status, "unanswered")}
            marks = {
                "filtered": row["filtered"],
                "edited": row["dirty"],
                "off main": not row["main_line"],
                "simulated": row["origin"] == "simulated",
            }
            row["notes"] = ", ".join(mark for mark, holds in marks.items() if holds)
    if (
        not print_rows(
            rows,
            form,
            ("run", "state", "batch", "started", "revision", "branch", *Status, "unanswered", "notes"),
        )
        and limit != 0
    ):
        say("No run matches.")


@with_filters(RESULT_FILTERS)
def results(
    filters: Filters,
    free: Annotated[
        list[str] | None,
        Argument(metavar="[RUN] [OPTION=VALUE]...", help="A run is a number, a batch or a revision."),
    ] = None,
    by: By = None,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Show the results of a run, by default the latest."""
    from ..analysis.selection import select, why_nothing
    from ..api.questions import for_results
    from ..storage import queries
    from ..storage.database import open_database

    with open_database(db) as database:
        where = for_results(database, select(database, **with_words(filters, free, "run")))
        if by:
            count = _print_groups(queries.aggregate(database, where, words(by))[:limit], form)
        else:
            rows = queries.results(database, where, limit)
            columns = ("run",) * (len(where.run) != 1) + (
                "status",
                "time_ms",
                "noisy",
                "rate",
                *CASE,
                "problem",
                "cold",
                "labels",
                "reason",
            )
            count = print_rows(map(_with_rate, rows) if form is Form.TABLE else rows, form, columns)
        if not count and limit != 0:
            say(why_nothing(database, where))


def _print_groups(rows: list[Row], form: Form) -> int:
    return print_rows(rows, form, list(rows[0]) if rows else ())


def _with_rate(row: Row) -> Row:
    rate = throughput(row, row["time_ms"])
    return row | {
        "rate": rate and f"{rate:,.1f} {throughput_unit(row)}",
        "cold": None if row["cache"] == "none" else row["cache"],
    }


@with_filters(RESULT_FILTERS | BY_RUN)
def history(
    filters: Filters,
    free: Annotated[
        list[str] | None, Argument(metavar="[TEXT] [OPTION=VALUE]...", help="Part of a problem, and options.")
    ] = None,
    all_runs: Annotated[bool, Option("--all-runs", help="Runs off the main line too.")] = False,
    by: By = None,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Show series over time.

    The table has a sparkline for each series, and for a single series its results too.
    JSON and CSV have one row for each result.
    """
    from ..analysis.selection import select, why_nothing
    from ..api.questions import for_history
    from ..storage import queries
    from ..storage.database import open_database

    with open_database(db) as database:
        where = for_history(select(database, **with_words(filters, free, "match")), all_runs)
        if by:
            count = _print_groups(queries.aggregate(database, where, words(by))[:limit], form)
        elif form is Form.TABLE:
            lines = _sparklines(queries.history_by_series(database, where))
            first = list(islice(lines, 2))
            columns = (
                "series",
                "latest_ms",
                "change",
                "history",
                "results",
                *CASE,
                "problem",
                "cold",
                "statistic",
            )
            count = print_table(islice(chain(first, lines), limit), columns)
            if len(first) == 1 and count:
                print()
                columns = (
                    "run",
                    "started",
                    "revision",
                    "status",
                    "time_ms",
                    "low_ms",
                    "high_ms",
                    "noisy",
                    "rate",
                    "host",
                    "reason",
                )
                print_table(map(_with_rate, queries.history(database, where, limit)), columns)
        else:
            count = print_rows(queries.history(database, where, limit), form)
        if not count and limit != 0:
            say(why_nothing(database, where))


def _sparklines(histories: Iterable[tuple[Row, list[float | None]]]) -> Iterator[Row]:
    for series, times in histories:
        timed = [time for time in times if time]
        size = -(-len(times) // SPARK_POINTS)
        stretches = [
            [time for time in times[start : start + size] if time] for start in range(0, len(times), size)
        ]
        yield series | {
            "latest_ms": times[-1],
            "change": timed[-1] / timed[0] - 1 if len(timed) > 1 else None,
            "history": sparkline([median(stretch) if stretch else None for stretch in stretches]),
            "results": len(times),
            "cold": None if series["cache"] == "none" else series["cache"],
            "statistic": None if series["statistic"] == "median" else series["statistic"],
        }


def sql(
    query: Annotated[str, Argument(help="One SELECT over the views results, findings and runs.")],
    timeout: Annotated[float, Option(min=0.001, max=1e6, metavar="SECONDS", help="The deadline.")] = 30,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Run a query that cannot change anything."""
    from ..storage.database import open_database
    from ..storage.user_sql import user_query

    with open_database(db) as database, closing(user_query(database, query, timeout)) as rows:
        if not print_rows(islice(rows, limit), form):
            say("No rows.")


COMMANDS: dict[str, Command] = {"runs": runs, "results": results, "history": history, "sql": sql}
