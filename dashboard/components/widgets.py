"""Widgets whose state is the page's address, so that every view has a link.

Streamlit reads labels, titles and `st.write` as Markdown. Stored text goes only to `st.text`, `st.code`,
tables, charts and the options of a select box.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import streamlit as st

from ...errors import InputError, quoted
from ...patterns import literally
from ...storage.database import Database, Row
from ...units import short_revision

T = TypeVar("T")
View = Callable[[Database], None]
PAGES = "pages"


class BadLink(InputError):
    """A page's address names something that does not exist. Showing a default instead would mislead."""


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


def problem_box(label: str, resets: Sequence[str]) -> str:
    """For `Filter.match`. It takes no regular expression, as one that backtracks would stop every page."""
    return literally(text_box(label, "match", "Part of a problem", resets=resets))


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
