"""What the readers of other tools' JSON share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from opsweep.errors import InputError
from opsweep.files import MEGABYTE, read_text

from .reading import EXTERNAL, Hints, ImportedSeries, Variant, needed
from .spellings import read_dates

MAX_FILE_BYTES = 200 * MEGABYTE
Json = dict[str, Any]


def load(path: Path) -> Any:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}") from None
    except ValueError:
        raise InputError(f"{path}: a number has thousands of digits") from None
    except RecursionError:
        raise InputError(f"{path}: its JSON is nested too deeply") from None


@contextmanager
def fields_of(place: object) -> Iterator[None]:
    """Name the file or the benchmark in any complaint, also in one about the shape of its JSON."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, OSError) as error:
        raise InputError(f"{place}: a field is missing or has the wrong type: {error}") from None


def moment(text: str, hints: Hints) -> datetime:
    return read_dates({text: 0}, hints.date_order, hints.zone, lambda _: "its date")[text]


def started(text: str | None, hints: Hints) -> datetime:
    return needed(hints.over("date") or (moment(text, hints) if text else None), "its date", "--date")


def common_source(
    impl: str, host: str | None, environment: str, facts: Mapping[str, object], hints: Hints
) -> ImportedSeries:
    """All but the name and the threads of a file's series."""
    machine = str(needed(hints.over("machine", host), "its machine", "--machine"))
    known = tuple((name, str(value)) for name, value in facts.items() if value not in (None, ""))
    source = ImportedSeries(EXTERNAL, "", hints.over("impl", str(impl)), machine, 0)
    return source._replace(variant=Variant(str(environment)), host=str(host or machine), facts=known)


def thread_count(hints: Hints, own: int | None = None) -> int:
    threads = int(needed(hints.over("threads", own), "its thread count", "--threads"))
    if not 0 < threads < 100_000:
        raise InputError(f"{threads} is not a thread count")
    return threads


def numbered(name: str, seen: dict[str, int]) -> str:
    """A file's second benchmark of one name is `NAME #2`."""
    count = seen[name] = seen.get(name, 0) + 1
    return f"{name} #{count}" if count > 1 else str(name)
