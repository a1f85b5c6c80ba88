"""Runs, their results, and what went wrong."""

import streamlit as st

from ...analysis.report.render import status_counts
from ...records import FAILING, Status
from ...storage import runs
from ...storage.database import Database
from ...storage.filters import Filter
from ...storage.read import queries
from ...units import short_revision
from ..components.details import result_panel, revision_link
from ..components.tables import CASE_COLUMNS, MAX_ROWS, table
from ..components.widgets import choose, link, number, problem_box, remember

COUNTS = (*map(str, Status), "unanswered")
RUN_COLUMNS = ("run", "state", "batch", "started", "revision", "branch", "main_line", "filtered", *COUNTS)
RESULT_COLUMNS = ("status", "time_ms", *CASE_COLUMNS, "host", "noisy", "reason", "labels")
RUN_PARAMS = ("status", "series")


def draw(database: Database) -> None:
    listed = [
        row | {name: row[name] or None for name in COUNTS} for row in runs.list_runs(database, limit=MAX_ROWS)
    ]
    table(listed, RUN_COLUMNS, select=("run", "run"), resets=RUN_PARAMS, height=215)
    run = runs.find_run(database, number("run"))
    remember("run", run["run"])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader(f"Run {run['run']}", anchor=False, width="content")
        st.text(
            f"{run['batch']} at {short_revision(run['revision']) or 'no revision'}, "
            f"{run['state']}: {status_counts(run)}",
            width="stretch",
        )
        revision_link(run["url"], run["revision"])
    if run["message"]:
        st.code(run["message"], language=None, wrap_lines=True)

    statuses = {"failing": FAILING, "all": (), **{str(status): (status,) for status in Status}}
    first, second = st.columns([1, 3])
    with first:
        default = "failing" if any(run[status] for status in FAILING) else "all"
        status = choose("Status", "status", list(statuses), default=default, resets=["series"])
    with second:
        match = problem_box("Problem", ["series"])
    rows = list(
        queries.results(database, Filter(run=[run["run"]], status=statuses[status], match=match), MAX_ROWS)
    )
    if not rows:
        st.info("No result matches.")
        return
    table(rows, RESULT_COLUMNS, select=("series", "series"), height=250)
    st.caption(f"{'The first ' * (len(rows) == MAX_ROWS)}{len(rows):,} shown. Click a row for its details.")
    series = number("series") or rows[0]["series"]
    result_panel(database, run["run"], series, with_problem=True)
    link("series", "Open its series", series=series, run=run["run"])
