"""The command that writes a report."""

from typing import Annotated

from typer import Argument, Option

from ...errors import InputError, Unavailable, quoted, unknown
from ..common.database import open_database
from ..common.options import Db, Output
from ..common.output import say


def report(
    run: Annotated[str | None, Argument(metavar="RUN", help="By default the latest.")] = None,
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
    output: Output = None,
    notify: Annotated[
        list[str] | None, Option(metavar="URL", help="Also send the report, as text, to an Apprise URL.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a report on a run, by default the latest, or on a period."""
    from ...analysis.detect.gate import open_regressions
    from ...analysis.report.content import period_report, run_report
    from ...analysis.report.notify import Notifier
    from ...analysis.report.render import SUFFIXES, render, render_junit
    from ...analysis.selection import moment
    from ...files import replacing
    from ...storage import runs
    from ...storage.filters import Filter
    from ...storage.read import queries

    form = (
        SUFFIXES.get(f".{form}".lower(), form.lower())
        if form
        else SUFFIXES.get(output.suffix.lower() if output else "", "markdown")
    )
    if form not in SUFFIXES.values():
        raise InputError(unknown("format", form, SUFFIXES.values()))
    if run and (since or until):
        raise InputError(f"report on run {quoted(run)} or on a period, not on both")
    notifier = Notifier(notify or (), say)
    with open_database(db) as database:
        if since or until:
            try:
                made = period_report(database, batch, moment(since), moment(until, is_end=True))
            except Unavailable as error:  # a nightly that did not run is news too
                notifier.send("there is nothing to report", str(error))
                raise
        else:
            made = run_report(
                database, runs.find_run(database, run or batch), with_comparison=form != "junit"
            )
        if form == "junit":
            results = queries.results(database, Filter(run=[made.run["run"]]))
            text = render_junit(made, results, open_regressions(database, made.run))
        else:
            text = render(made, form)
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
    else:
        print(text, end="")
    if not notifier.send(made.title, render(made, "text")):
        raise Unavailable("the report was not sent")
