"""Charts of runs, machines and comparisons. Colour always comes with a shape, a dash or a number."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from ...storage.database import Row

# Okabe and Ito's palette: colour-blind readers can tell these apart, on a light page and on a dark one.
COLOURS = ["#2b8ccc", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8ad00", "#999999"]
SLOWER, FASTER, GREY = "#d55e00", "#2b8ccc", "#8a8a8a"
DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3], [10, 6], [1, 4]]
SHAPES = ["circle", "square", "triangle-up", "diamond"]
SHAPES += ["triangle-down", "triangle-right", "triangle-left", "cross"]
LEGEND = alt.Legend(orient="top", title=None, labelLimit=420, symbolOpacity=1, columns=4)
# By the largest unit of time that changes at a tick. Vega's defaults would show ":45" and "01 PM".
TICK_FORMATS = {
    **dict.fromkeys(("milliseconds", "seconds"), "%H:%M:%S"),
    **dict.fromkeys(("minutes", "hours"), "%H:%M"),
    **dict.fromkeys(("date", "week", "month", "quarter"), "%b %d"),
}
MAX_BARS = 12
Chart = Any  # Altair has a class for each way of composing


def date_axis(field: str = "ordered_at", ticks: int = 5) -> alt.X:
    return alt.X(
        f"{field}:T",
        title=None,
        scale=alt.Scale(type="utc"),
        axis=alt.Axis(tickCount=ticks, format=TICK_FORMATS),
    )


def lines_by(field: str) -> dict[str, Any]:
    legend = alt.Legend(orient="top", title=None, labelLimit=420, symbolType="stroke", symbolSize=500)
    return {
        "color": alt.Color(f"{field}:N", scale=alt.Scale(range=COLOURS), legend=legend),
        "strokeDash": alt.StrokeDash(f"{field}:N", scale=alt.Scale(range=DASHES), legend=legend),
    }


def points_by(field: str) -> dict[str, Any]:
    return {
        "color": alt.Color(f"{field}:N", scale=alt.Scale(range=COLOURS), legend=LEGEND),
        "shape": alt.Shape(f"{field}:N", scale=alt.Scale(range=SHAPES), legend=LEGEND),
    }


def heat_map(changes: Sequence[Row]) -> Chart:
    frame = pd.DataFrame(changes)[["machine", "driver", "change", "cases"]]
    base = alt.Chart(frame).encode(
        x=alt.X(
            "machine:N",
            title=None,
            axis=alt.Axis(orient="top", labelAngle=0, labelFlush=False, labelLimit=220),
        ),
        y=alt.Y("driver:N", title=None, axis=alt.Axis(labelOverlap=False, labelFlush=False)),
        tooltip=["driver:N", "machine:N", alt.Tooltip("change:Q", format="+.1%"), "cases:Q"],
    )
    scale = alt.Scale(
        domain=[-0.1, 0, 0.1], range=["#7fb9e3", "#eeeeee", "#f0965a"], clamp=True, interpolate="rgb"
    )
    cells = base.mark_rect(stroke=GREY, strokeWidth=0.3).encode(
        color=alt.Color("change:Q", scale=scale, legend=None)
    )
    return (
        cells + base.mark_text(color="#111111").encode(text=alt.Text("change:Q", format="+.1%"))
    ).properties(height=45 + 22 * frame["driver"].nunique())


def trends(rows: Sequence[Row]) -> Chart:
    frame = pd.DataFrame(rows)[["ordered_at", "machine", "driver", "total_change", "run"]]
    low, high = min(frame["total_change"].min(), -0.05), max(frame["total_change"].max(), 0.05)
    line = alt.Chart(frame).mark_line(strokeWidth=1.5, point=frame["run"].nunique() < 10)
    return (
        line.encode(
            x=date_axis(ticks=3),
            y=alt.Y(
                "total_change:Q",
                title=None,
                scale=alt.Scale(domain=[low, high]),
                axis=alt.Axis(format="+.0%", tickCount=4),
            ),
            tooltip=["run:Q", "machine:N", alt.Tooltip("total_change:Q", format="+.1%", title="change")],
            **lines_by("machine"),
        )
        .properties(width=205, height=85)
        .facet(
            alt.Facet(
                "driver:N", title=None, header=alt.Header(labelFontSize=13, labelColor=GREY, labelPadding=2)
            ),
            columns=5,
            spacing=14,
        )
    )


def history_lines(
    rows: Sequence[Row], x: str, y: str, title: str, by: str, form: str = "~s", height: int = 220
) -> Chart:
    frame = pd.DataFrame(rows)[[x, y, by, "run"]]
    chart = alt.Chart(frame, height=height).mark_line(strokeWidth=1.5, point=frame["run"].nunique() < 15)
    return chart.encode(
        x=date_axis(x),
        y=alt.Y(f"{y}:Q", title=title, scale=alt.Scale(zero=False), axis=alt.Axis(format=form)),
        tooltip=["run:Q", f"{by}:N", alt.Tooltip(f"{y}:Q", format=form, title=title)],
        **lines_by(by),
    )


def ratio_spread(changes: Sequence[float]) -> Chart:
    """A histogram, binned here because a browser is slow with tens of thousands of points."""
    logs = [math.log1p(change) for change in changes]
    width = max(max(logs) - min(logs), 0.1) / 60
    counts = Counter(math.floor(value / width) for value in logs)
    frame = pd.DataFrame(
        [
            {"from": math.exp(bin * width), "to": math.exp((bin + 1) * width), "cases": count, "none": 0}
            for bin, count in counts.items()
        ]
    )
    ratio = alt.X(
        "from:Q",
        title="Time after / before (right is slower)",
        scale=alt.Scale(type="log", nice=False, padding=10),
        axis=alt.Axis(format=".3~g"),
    )
    bars = alt.Chart(frame, height=340).mark_rect()
    bars = bars.encode(
        x=ratio,
        x2="to:Q",
        y=alt.Y(
            "cases:Q", title="Cases", scale=alt.Scale(type="sqrt"), axis=alt.Axis(tickMinStep=1, format=",d")
        ),
        y2="none:Q",
        color=alt.condition(alt.datum["from"] >= 1, alt.value(SLOWER), alt.value(FASTER)),
        tooltip=[alt.Tooltip("from:Q", format=".3f"), alt.Tooltip("to:Q", format=".3f"), "cases:Q"],
    )
    unchanged = alt.Chart(pd.DataFrame({"from": [1]})).mark_rule(color=GREY, strokeDash=[4, 3])
    return bars + unchanged.encode(x=ratio)


def _bars(rows: Sequence[Row], name: str, value: str, title: str, form: str) -> Chart:
    frame = pd.DataFrame({"name": [row[name] for row in rows], "value": [row[value] for row in rows]})
    names = alt.Axis(labelLimit=320, labelOverlap=False, labelFlush=False)
    chart = alt.Chart(frame, height=max(120, 50 + 22 * len(rows))).mark_bar()
    return chart.encode(
        y=alt.Y("name:N", title=None, sort=None, axis=names),
        x=alt.X("value:Q", title=title, axis=alt.Axis(format=form, tickCount=6)),
        tooltip=["name:N", alt.Tooltip("value:Q", format=form, title=title)],
    )


def amount_bars(rows: Sequence[Row], name: str, value: str, title: str) -> Chart:
    return _bars(rows, name, value, title, ".3~r").encode(color=alt.value(COLOURS[0]))


def change_bars(rows: Sequence[Row], name: str, value: str, title: str) -> Chart:
    colour = alt.condition(alt.datum.value > 0, alt.value(SLOWER), alt.value(FASTER))
    return _bars(rows, name, value, title, "+.1~%").encode(color=colour)


def roofline(points: Sequence[Row], peaks: dict[str, float], memory_gbs: float) -> Chart:
    """`peaks` are in Gop/s, by data type."""
    frame = pd.DataFrame(points)[["intensity", "gops", "driver", "impl", "problem"]]
    left = min(frame["intensity"].min(), min(peaks.values()) / memory_gbs) / 2
    right = max(frame["intensity"].max(), max(peaks.values()) / memory_gbs) * 2
    roofs = pd.DataFrame(
        {"type": f"{name} peak", "intensity": x, "gops": min(peak, x * memory_gbs)}
        for name, peak in peaks.items()
        for x in (left, peak / memory_gbs, right)
    )
    axes = {
        "x": alt.X("intensity:Q", title="Operations per byte", scale=alt.Scale(type="log", nice=False)),
        "y": alt.Y("gops:Q", title="Gop/s", scale=alt.Scale(type="log", nice=False, padding=20)),
    }
    roof = alt.Chart(roofs).mark_line(color=GREY).encode(detail="type:N", **axes)
    names = (
        alt.Chart(roofs[roofs["intensity"] == right])
        .mark_text(color=GREY, align="right", dy=-8)
        .encode(text="type:N", **axes)
    )
    frame["kind"] = frame["impl"] + " " + frame["driver"]
    tooltip = ["problem:N", "impl:N", alt.Tooltip("gops:Q", format=",.0f", title="Gop/s")]
    dots = (
        alt.Chart(frame, height=380)
        .mark_point(filled=True, size=55)
        .encode(tooltip=tooltip, **axes, **points_by("kind"))
    )
    return roof + names + dots
