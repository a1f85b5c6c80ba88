"""Widgets whose state is the page's address, so that every view has a link.

Streamlit reads labels, titles and `st.write` as Markdown. Stored text goes only to `st.text`, `st.code`,
tables, charts and the options of a select box.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import pandas as pd
import streamlit as st

from ..errors import InputError, quoted
from ..storage import runs
from ..storage.database import Database, Row
from ..units import duration, short_revision

T = TypeVar("T")
View = Callable[[Database], None]
PAGES = "pages"
ROW_HEIGHT = 30


class BadLink(InputError):
    """Showing the default in its place would pass for what the link meant."""


def remember(key: str, value: object, resets: Sequence[str] = ()) -> None:
    """Put a value, or a list of them, in the address. `resets` are the keys that depended on the old one."""
    texts = [str(one) for one in value] if isinstance(value, list) else [] if value is None else [str(value)]
    if texts != st.query_params.get_all(key):
        kept = {name: st.query_params.get_all(name) for name in st.query_params if name not in (key, *resets)}
        st.query_params.from_dict(kept | ({key: texts} if texts else {}))


def number(key: str) -> int | None:
    text = st.query_params.get(key)
    if text and not (text.isdecimal() and len(text) < 10):
        raise BadLink(f"{key} is {quoted(text)}, and not a number")
    return int(text) if text else None


def _bound(key: str, value: object, resets: Sequence[str]) -> dict[str, Any]:
    name = f"widget {key}"
    st.session_state[name] = value
    return {"key": name, "on_change": lambda: remember(key, st.session_state[name] or None, resets)}


def _known(key: str, texts: Sequence[str], options: Sequence[T]) -> list[T]:
    by_text = {str(option): option for option in options}
    for text in texts:
        if text not in by_text:
            raise BadLink(f"there is no {key} {quoted(text)}")
    return [by_text[text] for text in texts]


def choose(
    label: str,
    key: str,
    options: Sequence[T],
    show: Callable[[T], str] = str,
    *,
    default: T | None = None,
    resets: Sequence[str] = (),
) -> T:
    """The default goes into the address too, so that a link to "the latest" does not drift."""
    given = _known(key, st.query_params.get_all(key)[:1], options)
    value = given[0] if given else options[0] if default is None else default
    remember(key, value)
    st.selectbox(label, options, format_func=show, **_bound(key, value, resets))
    return value


def choose_many(
    label: str,
    key: str,
    options: Sequence[T],
    show: Callable[[T], str] = str,
    *,
    resets: Sequence[str] = (),
    hint: str = "All",
) -> list[T]:
    values = _known(key, st.query_params.get_all(key), options)
    st.multiselect(label, options, format_func=show, placeholder=hint, **_bound(key, values, resets))
    return values


def text_box(label: str, key: str, hint: str = "", *, resets: Sequence[str] = ()) -> str:
    value = st.query_params.get(key, "")
    st.text_input(label, placeholder=hint, **_bound(key, value, resets))
    return value.strip()


def choose_run(
    label: str, key: str, listed: Sequence[Row], *, default: int | None = None, resets: Sequence[str] = ()
) -> Row:
    by_id = {row["run"]: row for row in listed}

    def show(id: int) -> str:
        return (
            f"{id} · {by_id[id]['started']:%Y-%m-%d %H:%M} · "
            f"{by_id[id]['batch']} · {short_revision(by_id[id]['revision'])}"
        )

    return by_id[choose(label, key, list(by_id), show, default=default, resets=resets)]


def link(page: str, label: str, **params: object) -> None:
    query = {name: str(value) for name, value in params.items() if value is not None}
    st.page_link(st.session_state[PAGES][page], label=label, query_params=query)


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


def cached(database: Database, key: Hashable, compute: Callable[[], T]) -> T:
    """For an answer that changes only when a run does. Callers must not alter it."""
    value: T = _cached(database.name, runs.freshness(database), repr(key), compute)
    return value


@st.cache_resource(show_spinner=False, ttl=300, max_entries=16)
def _cached(database: str, freshness: object, key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()
