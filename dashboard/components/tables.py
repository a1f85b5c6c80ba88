"""Tables of rows, in which a click can put a row into the page's address."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import streamlit as st

from ...storage.database import Row
from ...units import duration, short_revision
from .widgets import remember

ROW_HEIGHT = 30
MAX_ROWS = 500
CASE_COLUMNS = ("problem", "impl", "threads", "machine")


def table(
    rows: Sequence[Row],
    columns: Sequence[str],
    *,
    select: tuple[str, str] | None = None,
    resets: Sequence[str] = (),
    height: int = 420,
) -> None:
    """With `select`, a click on a row puts that row's field `select[1]` in the address as `select[0]`."""
    frame, config = _framed(rows, columns)
    shown: dict[str, Any] = {
        "hide_index": True,
        "column_config": config,
        "height": min(height, ROW_HEIGHT * (len(rows) + 1) + 3),
        "placeholder": "",
        "row_height": ROW_HEIGHT,
    }
    if not select:
        st.dataframe(frame, **shown)
        return
    key, ids = select[0], [row[select[1]] for row in rows]
    name = f"table {key} {hash(tuple(ids))}"  # a selection is a position, and must not outlive these rows

    def selected() -> None:
        selection = st.session_state[name].selection
        if positions := [*(cell[0] for cell in selection.cells), *selection.rows]:
            remember(key, ids[positions[0]], resets)

    st.dataframe(frame, key=name, on_select=selected, selection_mode="single-cell", **shown)


def _framed(rows: Sequence[Row], columns: Sequence[str]) -> tuple[Any, Mapping[str, Any]]:
    """Numbers stay numbers under their text, so that they sort."""
    frame = pd.DataFrame.from_records(rows, columns=list(columns))
    if "problem" in frame:
        # A problem ends with its shape, which a narrow column would cut off first.
        place = list(columns).index("problem")
        parts = pd.DataFrame(map(_problem_parts, frame.pop("problem")), columns=["problem", "options"])
        frame.insert(place, "problem", parts["problem"])
        frame["options"] = parts["options"]
    config: dict[str, Any] = {}
    for name in map(str, frame.columns):
        title = name.removesuffix("_ms").replace("_", " ")
        title = title[0].upper() + title[1:]
        if frame[name].isna().all():
            config[name] = None
        elif "change" in name:
            frame[name] = frame[name].astype(float) * 100
            config[name] = st.column_config.NumberColumn(title, format="%+.1f%%")
        elif name == "started":
            config[name] = st.column_config.DatetimeColumn("Started (UTC)", format="YYYY-MM-DD HH:mm")
        elif frame[name].dtype == float and not name.endswith("_ms"):
            config[name] = st.column_config.NumberColumn(title, format="localized")
        else:
            config[name] = st.column_config.Column(title)
    formats: dict[Any, Any] = {
        name: duration if name.endswith("_ms") else short_revision
        for name in columns
        if name.endswith(("_ms", "revision"))
    }
    return frame.style.format(formats, na_rep="") if formats else frame, config


def _problem_parts(text: str) -> tuple[str, str | None]:
    driver, *words = text.split()
    if not (driver.startswith("--") and words):
        return text, None
    return f"{driver[2:]} {words[-1]}", " ".join(word.removeprefix("--") for word in words[:-1]) or None
