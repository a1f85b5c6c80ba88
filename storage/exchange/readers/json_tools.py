"""The JSON that Google Benchmark, pytest-benchmark and asv write."""

import itertools
import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from opsweep.errors import InputError, at
from opsweep.files import MEGABYTE, read_text
from opsweep.records import Status

from .reading import EXTERNAL, MS_PER_UNIT, Hints, ImportedRun, ImportedSeries, Reading, milliseconds, needed
from .spellings import YEARS, read_dates
from .table import read_table, rows_of_objects

MAX_FILE_BYTES = 200 * MEGABYTE
MAX_COMBINATIONS = 1_000_000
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


def read_json(path: Path, hints: Hints) -> Iterator[Reading]:
    content = load(path)
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        titles = list(dict.fromkeys(key for row in content for key in row))  # a row may leave out a null
        yield from read_table(path, rows_of_objects(lambda: content, titles), hints)
        return
    readers = {"context": _google, "machine_info": _pytest, "commit_hash": _asv}
    with at(path):
        reader = next(
            (reader for key, reader in readers.items() if isinstance(content, dict) and key in content), None
        )
        if reader is None:
            raise InputError(
                "this JSON is not from Google Benchmark, pytest-benchmark, asv or `opsweep export`"
            )
        try:
            yield from reader(content, hints, path)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError, OSError) as error:
            raise InputError(f"a field is missing or has the wrong type: {error}") from None


def _started(text: str | None, hints: Hints) -> datetime:
    if hints.date or not text:
        return needed(hints.date, "its date", "--date")
    return read_dates({text: 0}, hints.date_order, hints.zone, lambda _: "its date")[text]


def _source(
    name: str, impl: str, machine: str | None, threads: int | None, hints: Hints, statistic: str = "median"
) -> ImportedSeries:
    machine = needed(hints.machine or machine, "its machine", "--machine")
    threads = needed(threads or hints.threads, "its thread count", "--threads")
    if not 0 < int(threads) < 100_000:
        raise InputError(f"{threads} is not a thread count")
    return ImportedSeries(EXTERNAL, str(name), hints.impl or str(impl), str(machine), int(threads), statistic)


def _google(content: Json, hints: Hints, _: Path) -> Iterator[Reading]:
    """A repetition gives the mean of its iterations. The import takes the median of repetitions."""
    context, benchmarks = content["context"], content["benchmarks"]
    run = ImportedRun(_started(context.get("date"), hints), hints.revision)
    repeated = {one.get("run_name", one["name"]) for one in benchmarks if one.get("run_type") != "aggregate"}
    for one in benchmarks:
        name = one.get("run_name", one["name"])
        if one.get("run_type") == "aggregate" and (name in repeated or one.get("aggregate_name") != "median"):
            continue
        with at(name):
            source = _source(
                name, "google-benchmark", context.get("host_name"), one.get("threads"), hints, "mean"
            )
            if one.get("error_occurred"):
                yield Reading(0, run, source, None, Status.FAILED, str(one.get("error_message", "")))
            elif one.get("skipped"):
                yield Reading(0, run, source, None, Status.UNSUPPORTED, str(one.get("skip_message", "")))
            elif one["real_time"] == 0:
                hints.skipped["benchmarks that took no time"] += 1
            else:
                yield Reading(0, run, source, milliseconds(one["real_time"], one["time_unit"]))


def _pytest(content: Json, hints: Hints, _: Path) -> Iterator[Reading]:
    commit = content.get("commit_info") or {}
    revision, branch = (
        None if commit.get(key) in (None, "unversioned", "unknown", "(unknown)") else str(commit[key])
        for key in ("id", "branch")
    )
    run = ImportedRun(
        _started(content.get("datetime"), hints),
        hints.revision or revision,
        branch,
        bool(commit.get("dirty")),
    )
    for one in content["benchmarks"]:
        source = _source(
            one["fullname"], "pytest-benchmark", content["machine_info"].get("node"), None, hints
        )
        with at(one["fullname"]):
            median, fastest, mean = (
                milliseconds(one["stats"][key], "s") for key in ("median", "min", "mean")
            )
        yield Reading(0, run, source, median, fastest_ms=fastest, mean_ms=mean)


def _asv(content: Json, hints: Hints, path: Path) -> Iterator[Reading]:
    """asv orders results by the date of their commit, and so does the import."""
    started = hints.date or datetime.fromtimestamp(content["date"] / 1000, UTC)
    if started.year not in YEARS:
        raise InputError(f"its date, {content['date']}, is not in milliseconds since 1970; pass --date")
    run = ImportedRun(started, hints.revision or str(content["commit_hash"]))
    index = path.absolute().parent.parent / "benchmarks.json"
    described = load(index) if index.is_file() else {}
    for name, stored in content["results"].items():
        is_time = name.rpartition(".")[2].lower().startswith("time")
        unit = described.get(name, {}).get("unit", "seconds" if is_time else "")
        if unit not in ("seconds", *MS_PER_UNIT):
            hints.skipped["asv benchmarks that do not measure time"] += 1
            continue
        if "result_columns" in content:
            stored = dict(zip(content["result_columns"], stored, strict=False))
        # asv's first format has bare values.
        fields = stored if isinstance(stored, dict) else {"result": stored}
        params, values = fields.get("params") or [], fields["result"]
        if math.prod(map(len, params)) > MAX_COMBINATIONS:
            raise InputError(f"{name}: more than {MAX_COMBINATIONS:,} combinations of parameters")
        combinations = list(itertools.product(*params))
        for combination, value in zip(
            combinations, values if isinstance(values, list) else [values] * len(combinations), strict=True
        ):
            full = f"{name}({', '.join(combination)})" if combination else name
            source = _source(
                full, content.get("env_name", "asv"), content["params"].get("machine"), None, hints
            )
            if value is None:
                yield Reading(0, run, source, None, Status.CRASHED, "asv recorded a failure")
            elif math.isnan(value):
                yield Reading(0, run, source, None, Status.UNSUPPORTED, "asv skipped it")
            else:
                with at(full):
                    time_ms = milliseconds(value, "s" if unit == "seconds" else unit)
                yield Reading(0, run, source, time_ms)
