"""Any two runs, implementations or machines."""

from dataclasses import replace

import streamlit as st

from ...analysis.compare import VERDICTS, Comparison, breakdown, compare
from ...analysis.report.content import run_before
from ...storage import runs
from ...storage.database import Database
from ...storage.filters import Filter
from ...storage.read import queries
from ...units import percent
from ..components import charts
from ..components.cache import cached, known
from ..components.tables import CASE_COLUMNS, MAX_ROWS, table
from ..components.widgets import choose, choose_many, choose_run, link, number

SIDES = {"run": "Runs", "impl": "Implementations", "machine": "Machines"}
COLUMNS = ("verdict", "change", "before_ms", "after_ms", *CASE_COLUMNS, "before_status", "after_status")
MARKS = {"slower": "▲ Slower", "faster": "▼ Faster", "same": "= Same", "inconclusive": "? Inconclusive"}


def draw(database: Database) -> None:
    columns = st.columns([1.1, 2.2, 2.2, 1.3])
    with columns[0]:
        side = choose("Compare", "side", list(SIDES), SIDES.__getitem__, resets=["before", "after", "pair"])
    listed = runs.list_runs(database) if side == "run" else []
    names = [] if side == "run" else known(database, side)
    if len(listed or names) < 2:
        st.info(f"There is nothing to compare yet: that takes two {SIDES[side].lower()}.")
        return
    with columns[2]:
        later = choose_run("After", "after", listed, resets=["pair"]) if listed else None
        after = later["run"] if later else choose("After", "after", names, default=names[1], resets=["pair"])
    with columns[1]:
        default = later and (run_before(database, later) or listed[1]["run"])
        before = (
            choose_run("Before", "before", listed, default=default or None, resets=["pair"])["run"]
            if listed
            else choose("Before", "before", names, resets=["pair"])
        )
    with columns[3]:
        drivers = known(database, "driver")
        where = Filter(driver=choose_many("Driver", "driver", drivers, resets=["by", "pair"]))
    if side != "run" and (run := number("run")):
        where = replace(where, run=[run])
    comparison = cached(
        database,
        ("compare", side, before, after, where),
        lambda: compare(database, str(before), str(after), side, where),
    )
    _summary(comparison)
    for notice in comparison.notices:
        st.text(notice)
    if comparison.changes:
        _charts(database, comparison)
    _table(comparison)


def _summary(comparison: Comparison) -> None:
    figures = {"Geometric mean": percent(comparison.mean_change) or "none"}
    figures |= {MARKS[verdict]: f"{count:,}" for verdict, count in comparison.counts.items()}
    figures["Coverage"] = f"{comparison.coverage:.0%}"
    for column, (label, value) in zip(st.columns(len(figures)), figures.items(), strict=True):
        column.metric(label, value)
    st.text(
        f"{comparison.after} against {comparison.before}: {comparison.only_before:,} "
        f"cases are only before, {comparison.only_after:,} only after."
    )


def _charts(database: Database, comparison: Comparison) -> None:
    left, right = st.columns(2, gap="large")
    left.altair_chart(charts.ratio_spread(comparison.changes))
    defaults = queries.option_defaults(database)
    drivers = {pair["driver"] for pair in comparison.pairs}
    options = sorted({name for driver in drivers for name in defaults.get(driver, ())} - {"impl"})
    with right:
        key = choose("Break down by", "by", ["driver", "machine", "impl", "threads", *options])
        largest = sorted(breakdown(comparison.pairs, key, defaults), key=lambda row: -abs(row["change"]))
        if rows := sorted(largest[: charts.MAX_BARS], key=lambda row: -row["change"]):
            st.altair_chart(charts.change_bars(rows, key, "change", "Change in time"))


def _table(comparison: Comparison) -> None:
    left, right = st.columns([1, 3], vertical_alignment="bottom")
    with left:
        verdicts = choose_many("Verdict", "verdict", VERDICTS)
    pairs = [pair for pair in comparison.pairs if not verdicts or pair["verdict"] in verdicts]
    if len(pairs) > MAX_ROWS:
        right.caption(f"Of {len(pairs):,} cases, the {MAX_ROWS // 2} at each end are shown.")
        pairs = pairs[: MAX_ROWS // 2] + pairs[-MAX_ROWS // 2 :]
    if pairs:
        table(pairs, COLUMNS, select=("pair", "series"))
    if series := number("pair"):
        link("series", "Open the chosen row's series", series=series)
