"""Commands about findings and comparisons."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..errors import InputError, quoted, unknown
from ..records import FAILING, Triage
from ..units import counted, duration, percent, printable, short_revision, words
from .options import (
    BY_RUN,
    RUN_FILTERS,
    SERIES_FILTERS,
    Build,
    Command,
    Db,
    Filters,
    Form,
    Format,
    Insecure,
    Limit,
    Scheduler,
    Tls,
    with_filters,
    with_words,
)
from .output import Row, print_rows, print_table, say

if TYPE_CHECKING:
    from ..analysis.compare import Comparison

SHOWN_PAIRS = 40


@with_filters(SERIES_FILTERS | RUN_FILTERS | BY_RUN)
def findings(
    filters: Filters,
    free: Annotated[list[str] | None, Argument(metavar="[RUN] [OPTION=VALUE]...")] = None,
    kind: Annotated[
        list[str] | None, Option(metavar="A,B", help="slower, faster, failing, recovered or missing.")
    ] = None,
    state: Annotated[list[str] | None, Option(metavar="A,B", help=f"{', '.join(Triage)}.")] = None,
    groups: Annotated[bool, Option("--groups", help="One row for each group.")] = False,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """List findings: the newest run first, and the worst first."""
    from ..analysis.groups import groups_of
    from ..analysis.selection import select
    from ..api.questions import finding_conditions
    from ..storage import hosts
    from ..storage.database import open_database
    from ..storage.findings import findings_query

    with open_database(db) as database:
        where = select(database, **with_words(filters, free, "run"))
        rows = database.rows(
            findings_query(where, *finding_conditions(kind, state)).limit(None if groups else limit)
        )
        notices = hosts.notices(database, where, 3)
    if groups:
        found = sorted(groups_of(rows), key=lambda group: group.findings[0]["started"], reverse=True)[:limit]
        rows = [
            {
                "finding": group.findings[0]["finding"],
                "run": group.run,
                "kind": group.kind,
                "group": group.headline,
            }
            for group in found
        ]
    columns = (
        "finding",
        "kind",
        "change",
        "state",
        "run",
        "last_good_revision",
        "revision",
        "impl",
        "threads",
        "machine",
        "problem",
        "also_changed",
    )
    if not print_rows(rows, form, () if groups else columns) and limit != 0:
        say("No findings.")
    for notice in notices:
        say(notice)


def triage(
    free: Annotated[
        list[str], Argument(metavar="FINDING... [STATE]", help=f"The states are {', '.join(Triage)}.")
    ],
    state: Annotated[
        str | None, Option("--state", metavar="STATE", help="The same as the last argument.")
    ] = None,
    note: Annotated[str, Option(metavar="TEXT")] = "",
    link: Annotated[str, Option(metavar="URL")] = "",
    group: Annotated[bool, Option("--group", help="The whole group of each finding.")] = False,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Set the state of findings, or show one with its trail."""
    from ..analysis.reproduce import reproducer
    from ..storage import findings as stored
    from ..storage.database import open_database
    from ..storage.queries import result_details

    ids = [int(word) for word in words(free) if word.isdecimal()]
    states = {word.lower() for word in [*words(free), *words(state)] if not word.isdecimal()}
    for word in states.difference(Triage):
        raise InputError(unknown("state", word, Triage))
    if not ids or len(states) > 1:
        raise InputError("give the numbers of findings and at most one state: opsweep triage 12 acknowledged")
    with open_database(db) as database:
        rows = [stored.find_finding(database, id) for id in ids]
        if states or note or link:
            for row in rows:
                members = stored.group_to_triage(database, row) if group else [row]
                for old in {member["state"] for member in members}:  # a note alone leaves each its state
                    own = [member["finding"] for member in members if member["state"] == old]
                    new = Triage(next(iter(states), old))
                    stored.set_triage(database, own, new, getpass.getuser(), note, link)
                whole = f" and its group ({len(members)} in all)" * group
                say(f"Finding {row['finding']}{whole}: {next(iter(states), 'noted')}")
            return
        for row in rows if form is Form.TABLE else ():
            result = result_details(database, row["run"], row["series"])
            print(_described(row, reproducer(database, result) if result else None))
        print_rows(
            [{"finding": id} | entry for id in ids for entry in stored.trail(database, id)][:limit], form
        )


def _described(row: Row, command: str | None) -> str:
    facts = {
        f"Finding {row['finding']}": f"{row['kind']}, {row['state']}",
        "Case": f"{row['problem']}  impl={row['impl']} threads={row['threads']} on {row['machine']}",
        "Change": row["change"] is not None
        and f"{percent(row['change'])} ({percent(row['change_low'])} to {percent(row['change_high'])}), "
        f"{duration(row['before_ms'])} to {duration(row['after_ms'])}",
        "Last good": row["last_good_run"]
        and f"run {row['last_good_run']} {short_revision(row['last_good_revision'])}",
        "First bad": f"run {row['run']} {short_revision(row['revision'])}",
        "Also changed": row["also_changed"],
        "Reproduce": command,
    }
    return "\n".join(f"{name}: {printable(text)}" for name, text in facts.items() if text)


@with_filters(SERIES_FILTERS | BY_RUN)
def compare(
    filters: Filters,
    before: Annotated[str, Argument(help="A run, implementation or machine; with --batch, a git revision.")],
    after: Annotated[str, Argument(help="The same, for the other side.")] = "",
    side: Annotated[
        str | None, Option(metavar="run|impl|machine", help="What the names are, if that is unclear.")
    ] = None,
    batch: Annotated[
        list[str] | None, Option(metavar="FILE", help="Measure its cases at both revisions, in alternation.")
    ] = None,
    build: Build = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    insecure: Insecure = False,
    threshold: Annotated[
        float, Option(min=0.01, metavar="PERCENT", help="The smallest change that counts.")
    ] = 5,
    by: Annotated[
        str | None, Option(metavar="KEY", help="The mean change for each value of an option or field.")
    ] = None,
    models: Annotated[
        bool, Option("--models", help="Each model's weighted total, in place of the cases.")
    ] = False,
    limit: Limit = None,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Compare two runs, implementations, machines or revisions.

    AFTER defaults to the latest run, or with --batch to the head of the main branch.
    """
    from ..analysis import compare as comparing
    from ..analysis.selection import select
    from ..storage.database import open_database
    from ..storage.queries import option_defaults

    if batch:
        from ..api.revisions import compare_live
        from ..scheduler.cluster import Connection

        comparison, defaults = compare_live(
            batch, before, after, filters, build, Connection(scheduler, None, tls, insecure), threshold / 100
        )
    else:
        with open_database(db) as database:
            comparison = comparing.compare(
                database, before, after or "latest", side, select(database, **filters), threshold / 100
            )
            defaults = option_defaults(database)
    if by:
        print_rows(comparing.breakdown(comparison.pairs, by, defaults)[:limit], form)
    elif models:
        print_rows(
            [
                {key: value for key, value in row.items() if key != "layers"}
                for row in comparison.models[:limit]
            ],
            form,
        )
    else:
        _print_pairs(comparison.pairs, limit, form)
    (print if form is Form.TABLE else say)(_summary(comparison))
    if batch and any(pair["after_status"] in FAILING for pair in comparison.pairs):
        raise typer.Exit(1)
    if not comparison.changes:
        raise typer.Exit(4)


def _print_pairs(pairs: list[Row], limit: int | None, form: Form) -> None:
    if form is not Form.TABLE:
        print_rows(pairs[:limit], form)
        return
    shown = pairs[:limit]
    if limit is None and len(pairs) > SHOWN_PAIRS:
        shown = [
            pair
            for pair in pairs
            if pair["verdict"] in ("slower", "faster") or (pair["before_ms"] and not pair["after_ms"])
        ]
    marked = [
        pair
        | {
            "status": ""
            if pair["change"] is not None
            else f"{pair['before_status']}, then {pair['after_status']}"
        }
        for pair in shown
    ]
    print_table(
        marked,
        ("verdict", "change", "before_ms", "after_ms", "status", "impl", "threads", "machine", "problem"),
    )
    if len(shown) < len(pairs):
        say(f"{len(pairs) - len(shown):,} more are not shown; use --limit or --format for them.")


def _summary(comparison: "Comparison") -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in comparison.counts.items())
    mean = f"geometric mean {percent(comparison.mean_change)} over {counted(len(comparison.changes), 'case')}"
    lines = [
        (
            f"{comparison.after} against {comparison.before}: "
            f"{mean if comparison.changes else 'no case is timed on both sides'}"
        ),
        f"{counts}; {comparison.only_before:,} only before, {comparison.only_after:,} only after",
    ]
    lines += [
        f"{row['model']} ({row['impl']}, {counted(row['threads'], 'thread')}, "
        f"{row['machine']}): {duration(row['before_ms'])} to "
        f"{duration(row['after_ms'])}, {percent(row['change'])}, over {row['timed']} of {row['of']} layers"
        for row in comparison.models[:10]
    ]
    return "\n".join(map(printable, [*lines, *comparison.notices]))


def bisect(
    finding: Annotated[int, Argument(help="Its number, from `opsweep findings`.")],
    good: Annotated[str | None, Option(metavar="REV", help="In place of its last good revision.")] = None,
    bad: Annotated[str | None, Option(metavar="REV", help="In place of its first bad one.")] = None,
    batch: Annotated[
        list[str] | None, Option(metavar="FILE", help="In place of the batch of its run.")
    ] = None,
    build: Build = None,
    scheduler: Scheduler = None,
    tls: Tls = None,
    insecure: Insecure = False,
    form: Format = Form.TABLE,
    db: Db = None,
) -> None:
    """Find the commit behind a finding."""
    from ..api.revisions import bisect_finding
    from ..scheduler.cluster import Connection
    from ..storage.database import open_database

    with open_database(db) as database:
        rows = bisect_finding(
            database, finding, good, bad, batch or [], build, Connection(scheduler, None, tls, insecure)
        )
    if form is Form.TABLE:
        print(
            "First bad commit:"
            if len(rows) == 1
            else "The first bad commit is one of these; all but the last were skipped:"
        )
        for row in rows:
            print(row["commit"], printable(row["subject"]))
    else:
        print_rows(rows, form)


def report(
    run: Annotated[str | None, Argument(help="By default the latest.")] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Report on a period: from a date, or 30d back.")
    ] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="The period's end.")] = None,
    batch: Annotated[
        str | None, Option(metavar="NAME", help="Whose runs; by default those of the latest batch.")
    ] = None,
    form: Annotated[
        str | None,
        Option("--format", metavar="markdown|html|junit|text", help="By default from the output's suffix."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="In place of standard output.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a report on a run or a period."""
    from ..analysis.gate import open_regressions
    from ..analysis.render import SUFFIXES, render, render_junit
    from ..analysis.report import period_report, run_report
    from ..analysis.selection import moment
    from ..files import replacing
    from ..storage import queries, runs
    from ..storage.database import open_database
    from ..storage.filters import Filter

    form = (
        SUFFIXES.get(f".{form}".lower(), form.lower())
        if form
        else SUFFIXES.get(output.suffix.lower() if output else "", "markdown")
    )
    if form not in SUFFIXES.values():
        raise InputError(unknown("format", form, SUFFIXES.values()))
    if run and (since or until):
        raise InputError(f"report on run {quoted(run)} or on a period, not on both")
    with open_database(db) as database:
        if since or until:
            made = period_report(database, batch, moment(since), moment(until, is_end=True))
        else:
            made = run_report(
                database, runs.find_run(database, run or batch), with_comparison=form != "junit"
            )
        text = (
            render_junit(
                made,
                queries.results(database, Filter(run=[made.run["run"]])),
                open_regressions(database, made.run),
            )
            if form == "junit"
            else render(made, form)
        )
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
    else:
        print(text, end="")


COMMANDS: dict[str, Command] = {
    "findings": findings,
    "triage": triage,
    "compare": compare,
    "bisect": bisect,
    "report": report,
}
