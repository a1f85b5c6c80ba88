"""Hosts, their probes, and how near a run comes to their peaks."""

import streamlit as st

from ...analysis.report.machines import host_summaries, roofline_points
from ...storage import runs
from ...storage.database import Database, Row
from ...storage.filters import EVERYTHING
from ...storage.read import hosts
from ..components import charts
from ..components.tables import table
from ..components.widgets import choose, choose_run

MAX_PROBES = 20_000
PROBE_CHARTS = (
    ("f32_gflops", "Compute probe (GFLOP/s)", ",.0f"),
    ("memory_gbs", "Memory probe (GB/s)", ",.1f"),
    ("noise", "Noise within the probe", ".2~%"),
)
FIGURES = ("GFLOP/s", "GB/s", "night-to-night", "steal")
HOST_COLUMNS = ("host", "machine", "CPU", "cores", *FIGURES, "governor", "turbo", "last_run")


def draw(database: Database) -> None:
    if not (probes := hosts.probes(database, EVERYTHING, MAX_PROBES)):
        st.info("No host has been probed yet. Every sweep probes its hosts; an import cannot.")
        return
    table([_shown(row) for row in host_summaries(probes)], HOST_COLUMNS, height=250)
    first, second, third = st.columns([2, 3, 1])
    with first:
        machine = choose(
            "Machine", "machine", sorted({row["machine"] for row in probes}), resets=["run", "threads"]
        )
    own = [row for row in probes if row["machine"] == machine]
    for column, (field, title, form) in zip(st.columns(3), PROBE_CHARTS, strict=True):
        column.altair_chart(charts.history_lines(own, "started", field, title, "host", form))
    if notices := [f"Run {row['run']}: {row['notice']}." for row in own if row["notice"]]:
        st.text("\n".join(notices[:3]))

    by_run = {row["run"]: row for row in own}
    with second:
        listed = [row for row in runs.list_runs(database) if row["run"] in by_run]
        run = choose_run("Run for the roofline", "run", listed, resets=["threads"])["run"]
    with third:
        threads = choose("Threads", "threads", sorted({1, by_run[run]["cores"] or 1}))
    _roofline(database, by_run[run], threads)


def _shown(row: Row) -> Row:
    return row | {
        "CPU": row["cpu"],
        "GFLOP/s": round(row["f32_gflops"]),
        "GB/s": round(row["memory_gbs"], 1),
        "last_run": row["run"],
        "night-to-night": row["scatter"] and f"±{row['scatter']:.1%}",
        "steal": f"{row['steal']:.1%}",
        "turbo": {None: None, True: "on", False: "off"}[row["turbo"]],
    }


def _roofline(database: Database, probe: Row, threads: int) -> None:
    st.subheader("Roofline", anchor=False)
    if not (points := roofline_points(database, probe["run"], probe["machine"], threads)):
        st.caption(
            "This run timed no case that counts its operations (as conv, "
            "matmul, ip and rnn do) at this thread count."
        )
        return
    own = {
        name: probe[f"{'all_' * (threads > 1)}{name}"]
        for name in ("f32_gflops", "bf16_gflops", "int8_gops", "memory_gbs")
    }
    peaks = {"f32": own["f32_gflops"], "bf16": own["bf16_gflops"], "int8": own["int8_gops"]}
    st.altair_chart(charts.roofline(points, peaks, own["memory_gbs"]))
    st.caption("The slope is the speed of main memory, so a case that fits in the caches can lie above it.")
