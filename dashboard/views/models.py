"""A model's weighted total over time, and the layers that make up its time or a change."""

from typing import Any

import streamlit as st

from ...analysis.compare import compare
from ...analysis.models import model_names, model_totals
from ...storage import runs
from ...storage.database import Database, Row
from ...storage.filters import Filter
from ...units import counted, duration, percent, time_unit
from ..components import charts
from ..components.cache import cached
from ..components.tables import table
from ..components.widgets import choose, choose_run

MODEL_PARAMS = ("setup", "before", "after")
SETUP = ("impl", "threads", "machine", "statistic")


def draw(database: Database) -> None:
    if not (names := cached(database, "models", lambda: model_names(database))):
        st.info(
            "No case has a label such as `resnet_50:res2a*3`, which names its model, its layer and how often "
            "that occurs. Try `opsweep run resnet_50`."
        )
        return
    columns = st.columns([1.3, 1.7, 2, 2])
    with columns[0]:
        model = choose("Model", "model", names, resets=MODEL_PARAMS)
    if not (totals := cached(database, ("model", model), lambda: model_totals(database, model))):
        st.info("No run on the main line has timed all of this model's layers.")
        return
    unit, per_ms = time_unit(totals[-1]["total_ms"])
    rows = [row | {"total": row["total_ms"] * per_ms, "setup": _setup_name(row)} for row in totals]
    title = f"Weighted total ({unit})"
    if len({row["run"] for row in rows}) > 1:
        st.altair_chart(charts.history_lines(rows, "ordered_at", "total", title, "setup", ".3~f", 300))
    else:
        st.altair_chart(charts.amount_bars(rows, "setup", "total", title))
    with columns[1]:
        setup = choose("Layers of", "setup", sorted({row["setup"] for row in rows}), resets=MODEL_PARAMS[1:])
    own = {row["run"]: row for row in rows if row["setup"] == setup}
    listed = [row for row in runs.list_runs(database) if row["run"] in own]
    with columns[2]:
        before = choose_run("Before", "before", listed, default=listed[min(1, len(listed) - 1)]["run"])["run"]
    with columns[3]:
        after = choose_run("After", "after", listed)["run"]
    _layers(database, model, own[after], before, after)


def _setup_name(row: Row) -> str:
    statistic = f", {row['statistic']}" * (row["statistic"] != "median")
    return f"{row['impl']}, {counted(row['threads'], 'thread')}, {row['machine']}{statistic}"


def _layers(database: Database, model: str, setup: Row, before: int, after: int) -> None:
    """What changed between two runs; or, in a single run, where the time goes."""
    own: dict[str, Any] = {key: [setup[key]] for key in SETUP}
    where = Filter(label=[f"{model}:"], **own)
    comparison = compare(database, str(before), str(after), "run", where)
    if not (total := next((one for one in comparison.models if one["model"] == model), None)):
        return
    times = {pair["problem"]: pair["after_ms"] for pair in comparison.pairs if pair["after_ms"]}
    layers = [layer | {"total_ms": layer["weight"] * times[layer["problem"]]} for layer in total["layers"]]
    if before == after:
        layers.sort(key=lambda layer: -layer["total_ms"])
        headline, changes = duration(total["after_ms"]), []
        chart = charts.amount_bars(layers[: charts.MAX_BARS], "layer", "total_ms", "Each layer's time (ms)")
    else:
        headline = (
            f"{duration(total['before_ms'])} → {duration(total['after_ms'])}, {percent(total['change'])}"
        )
        changes = ["share_of_change", "change"]
        chart = charts.change_bars(
            layers[: charts.MAX_BARS], "layer", changes[0], "Each layer's part of the change"
        )
    st.subheader(f"{headline} over {counted(len(layers), 'layer')}", anchor=False)
    if (plan := runs.stored_plan(database, after)) and plan.request.get("match"):
        st.caption("This run was narrowed with `--match`, so some of the model's layers may be missing.")
    left, right = st.columns([2, 3], gap="large")
    left.altair_chart(chart)
    with right:
        table(layers, ("layer", "weight", "total_ms", *changes, "problem"), height=320)
