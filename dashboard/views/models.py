"""A model's weighted total over time, and the layers that make up a change."""

import streamlit as st

from ...analysis.compare import compare
from ...analysis.models import model_names, model_totals
from ...storage import runs
from ...storage.database import Database
from ...storage.filters import Filter
from ...units import counted, duration, percent, time_unit
from .. import charts
from ..widgets import cached, choose, choose_run, table

MAX_BARS = 12
OF_A_MODEL = ("setup", "before", "after")


def draw(database: Database) -> None:
    if not (names := cached(database, "models", lambda: model_names(database))):
        st.info(
            "No case has a label such as `resnet_50:res2a*3`, "
            "which names its model, its layer and how often that occurs."
        )
        return
    columns = st.columns([1.3, 1.7, 2, 2])
    with columns[0]:
        model = choose("Model", "model", names, resets=OF_A_MODEL)
    if not (totals := cached(database, ("model", model), lambda: model_totals(database, model))):
        st.info("No run on the main line has timed all of this model's layers.")
        return
    unit, per_ms = time_unit(totals[-1]["total_ms"])
    rows = [
        row
        | {
            "total": row["total_ms"] * per_ms,
            "setup": f"{row['impl']}, {counted(row['threads'], 'thread')}, {row['machine']}"
            + f", {row['statistic']}" * (row["statistic"] != "median"),
        }
        for row in totals
    ]
    st.altair_chart(
        charts.history_lines(rows, "ordered_at", "total", f"Weighted total ({unit})", "setup", ".3~f", 300)
    )
    with columns[1]:
        setup = choose("Layers of", "setup", sorted({row["setup"] for row in rows}), resets=OF_A_MODEL[1:])
    own = {row["run"]: row for row in rows if row["setup"] == setup}
    listed = [row for row in runs.list_runs(database) if row["run"] in own]
    with columns[2]:
        before = choose_run("Before", "before", listed, default=listed[min(1, len(listed) - 1)]["run"])["run"]
    with columns[3]:
        after = choose_run("After", "after", listed)["run"]

    case = own[after]
    where = Filter(
        label=[f"{model}:"],
        impl=[case["impl"]],
        threads=[case["threads"]],
        machine=[case["machine"]],
        statistic=[case["statistic"]],
    )
    for total in (
        one
        for one in compare(database, str(before), str(after), "run", where).models
        if one["model"] == model
    ):
        st.subheader(
            f"{duration(total['before_ms'])} → {duration(total['after_ms'])}, {percent(total['change'])}",
            anchor=False,
        )
        left, right = st.columns([2, 3], gap="large")
        left.altair_chart(
            charts.change_bars(
                total["layers"][:MAX_BARS], "layer", "share_of_change", "Each layer's part of the change"
            )
        )
        with right:
            table(total["layers"], ("layer", "weight", "share_of_change", "change", "problem"), height=320)
