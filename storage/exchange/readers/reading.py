"""What a reader is given, and what it yields."""

import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple, TypeVar

from opsweep.errors import InputError, quoted
from opsweep.records import Status

T = TypeVar("T")
EXTERNAL = "external"  # the driver of an imported name that no driver can parse
MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
MIN_MS, MAX_MS = 1e-12, 1e12


@dataclass(frozen=True)
class Hints:
    """The options of `opsweep import`. They say what a file does not."""

    machine: str | None = None
    threads: int | None = None
    date: datetime | None = None
    impl: str | None = None
    revision: str | None = None
    driver: str | None = None
    template: str | None = None  # of a benchdnn log without a header
    date_order: str | None = None  # dmy or mdy
    decimal: str | None = None  # comma or point
    zone: tzinfo = UTC  # of times that give no offset
    skipped: Counter[str] = field(default_factory=Counter)  # what the readers have left out


class ImportedRun(NamedTuple):
    started: datetime
    revision: str | None = None
    branch: str | None = None
    dirty: bool = False
    main_line: bool = True


class ImportedSeries(NamedTuple):
    """A series, in the file's own words."""

    driver: str
    problem: str
    impl: str
    machine: str
    threads: int
    statistic: str = "median"
    cache: str = "none"
    labels: str = ""


class Reading(NamedTuple):
    line: int  # 0 in a file without meaningful lines
    run: ImportedRun
    source: ImportedSeries
    time_ms: float | None
    status: Status = Status.UNCHECKED
    reason: str = ""
    kernel: str = ""
    fastest_ms: float | None = None
    mean_ms: float | None = None
    operations: int | None = None
    error: float | None = None
    waivers: str = ""


def needed(value: T | None, what: str, option: str) -> T:
    if value is None or value == "":
        raise InputError(f"the file does not give {what}; pass {option}")
    return value


def milliseconds(value: Any, unit: str) -> float:
    if unit not in MS_PER_UNIT:
        raise InputError(f"{quoted(str(unit))} is not a unit of time: {', '.join(MS_PER_UNIT)}")
    if type(value) not in (int, float):
        raise InputError(f"the time {quoted(json.dumps(value))} is not a number")
    if not MIN_MS <= value * MS_PER_UNIT[unit] <= MAX_MS:
        raise InputError(f"{value!r} is not a time above zero")
    return float(value * MS_PER_UNIT[unit])
