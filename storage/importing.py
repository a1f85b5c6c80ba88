"""Bring other tools' results in. Every file is read to its end before anything is stored."""

import math
import re
import sqlite3
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted
from ..files import unreadable
from ..records import FAILING, Case, Result, Revision, RunState, Status, Timing
from . import runs
from .catalogue import Catalogue, digest, store_defaults
from .database import Database, chunks, clean
from .hosts import machine_aliases
from .queries import results_of
from .readers.benchdnn_log import is_benchdnn_log, read_log
from .readers.json_tools import read_json
from .readers.reading import Hints, Reading, Run, Source
from .readers.table import csv_rows, read_table, rows_of_objects
from .writes import store_results

Identify = Callable[[Source], Case]  # storage knows no driver, so the caller says which problem a name is
HEAD_CHARACTERS = 200_000
TRANSACTION_RESULTS = 20_000  # then a sweep gets its turn to write
ASV_INDEXES = ("machine.json", "benchmarks.json")


def files_in(path: Path) -> list[Path]:
    """A folder stands for the JSON files below it, as asv and pytest-benchmark keep them."""
    if not path.is_dir():
        return [path]
    if not (found := sorted(file for file in path.rglob("*.json") if file.name not in ASV_INDEXES)):
        raise InputError(f"{path}: this folder holds no JSON results")
    return found


def read_file(path: Path, hints: Hints, csv_fields: Mapping[str, Sequence[str]]) -> Iterator[Reading]:
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, hints)
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = file.read(HEAD_CHARACTERS)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if not path.is_file():
        raise InputError(f"{path}: a file is read twice, so it cannot be a pipe")
    if re.match(r"\s*(\{|\[\s*[{\]])", head):
        return read_json(path, hints)
    if hints.template or is_benchdnn_log(head):
        return read_log(path, hints, csv_fields)
    if rows := csv_rows(path, head):
        return read_table(path, rows, hints)
    raise InputError(
        f"{path}:1: this is no benchdnn log, JSON, or CSV with the "
        "columns timestamp, driver, problem, impl, machine, time_ms"
    )


def _read_parquet(path: Path, hints: Hints) -> Iterator[Reading]:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = rows_of_objects(
                lambda: (row for batch in file.iter_batches(10_000) for row in batch.to_pylist()),
                file.schema_arrow.names,
            )
            yield from read_table(path, rows, hints)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: {error}") from None


@dataclass
class Imported:
    runs: int = 0
    added: int = 0
    known: int = 0  # results that were there already
    repeats: int = 0  # readings that were merged with another of their series and run
    external: int = 0  # series whose name is no problem of ours


@dataclass
class Staging:
    """Readings wait in a temporary database, which sorts them by run and keeps them out of memory."""

    identify: Identify
    connection: sqlite3.Connection = field(default_factory=lambda: sqlite3.connect(""))
    runs: dict[Run, int] = field(default_factory=dict)
    series: dict[tuple[Case, str], int] = field(default_factory=dict)
    labels: dict[tuple[str, ...], int] = field(default_factory=dict)
    _sources: dict[Source, tuple[int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.connection.execute(
            "CREATE TABLE reading (run, series, labels, time, "
            "status, reason, kernel, fastest, mean, operations)"
        )

    def add(self, path: Path, readings: Iterable[Reading]) -> None:
        at_moment: dict[datetime, Run] = {}

        def row(one: Reading) -> tuple[Any, ...]:
            # Rows with one timestamp form one run, and a run has one revision.
            run = at_moment.setdefault(one.run.started, one.run)
            if one.run.revision and one.run.revision != run.revision:
                raise InputError(
                    f"{path}:{one.line}: the revision is {quoted(one.run.revision)}, "
                    f"but an earlier row with this timestamp has {quoted(run.revision or '')}"
                )
            if (ids := self._sources.get(one.source)) is None:
                source = Source._make(map(_storable, one.source))
                case = self.identify(source)
                series = self.series.setdefault((case, source.machine), len(self.series))
                ids = self._sources[one.source] = (
                    series,
                    self.labels.setdefault(case.labels, len(self.labels)),
                )
            texts = one.status.value, clean(one.reason), clean(one.kernel)
            return self.runs.setdefault(run, len(self.runs)), *ids, one.time_ms, *texts, *one[-3:]

        if not self.connection.executemany(
            "INSERT INTO reading VALUES (?,?,?,?,?,?,?,?,?,?)", map(row, readings)
        ).rowcount:
            raise InputError(f"{path}: the file holds no results")

    def results(self, only: Iterable[Run], tally: Imported) -> Iterator[tuple[Run, list[Result]]]:
        """Run by run, in the order of their dates, with one result for each series."""
        self.connection.execute("CREATE INDEX IF NOT EXISTS by_run ON reading (run)")
        series, labels = list(self.series), list(self.labels)
        labelled = cache(
            lambda id, label_ids: replace(
                series[id][0], labels=tuple(dict.fromkeys(text for one in label_ids for text in labels[one]))
            )
        )
        for run in sorted(only, key=lambda run: run.started):
            rows = self.connection.execute(
                "SELECT * FROM reading WHERE run = ? ORDER BY series", [self.runs[run]]
            )
            results = []
            for id, group in groupby(rows, itemgetter(1)):
                own = list(group)
                tally.repeats += len(own) - 1
                results.append(_merged(labelled(id, tuple(row[2] for row in own)), series[id][1], own))
            yield run, results


def _storable(value: Any) -> Any:
    """One spelling of each accent, as a Mac may write another, and nothing that a database refuses."""
    return unicodedata.normalize("NFC", clean(value.strip()) or "") if isinstance(value, str) else value


def _merged(case: Case, machine: str, rows: Sequence[Sequence[Any]]) -> Result:
    """Repeats give their median time, unless one of them failed."""
    row = rows[0]
    if len(rows) > 1:
        row = min(rows, key=lambda row: (row[4] not in FAILING, row[3] is None))
    _, _, _, time, status, reason, kernel, fastest, mean, operations = row
    if time and len(rows) > 1:
        time = statistics.median(row[3] for row in rows if row[3])
    timing = Timing(time, fastest, mean) if time else None
    return Result(
        case, machine, "", Status(status), reason or "", "", timing, kernel or "", operations=operations
    )


def _uuid(run: Run) -> str:
    return digest("import", run.started.astimezone(UTC).isoformat(), run.revision or "")


def store_staged(
    database: Database, staging: Staging, batch: str, defaults: Mapping[str, Mapping[str, str]]
) -> Imported:
    """Cut short, an import leaves whole runs, and the same import then adds the rest."""
    tally, catalogue = Imported(), Catalogue()
    tally.external = sum(case.driver == "external" for case, _ in staging.series)
    existing = {run: id for run in staging.runs if (id := runs.run_with_uuid(database, _uuid(run)))}
    complete = {
        run
        for run, results in staging.results(existing, Imported())
        if not _count_new(database, existing[run], results, tally)
    }
    with database.write() as connection:
        store_defaults(connection, defaults)
    pending = staging.results(staging.runs.keys() - complete, tally)
    while first := next(pending, None):
        with database.write() as connection:
            stored = 0
            for run, results in chain([first], pending):
                revision = Revision(
                    run.revision or "", run.branch, run.dirty, run.main_line and not run.dirty
                )
                id = runs.begin_run(
                    connection, runs.NewRun(batch, revision, "import", started=run.started, uuid=_uuid(run))
                )
                for some in chunks(results):
                    store_results(connection, catalogue, id, some)
                runs.end_run(connection, id, RunState.FINISHED, at=run.started)
                tally.runs += 1
                tally.added += 0 if run in existing else len(results)
                if (stored := stored + len(results)) >= TRANSACTION_RESULTS:
                    break
    return tally


def _count_new(database: Database, run: int, results: Sequence[Result], tally: Imported) -> int:
    """Count what a stored run lacks.

    Another time for a series that it has would be lost, so that is refused.
    """
    key = ("problem", "impl", "threads", "cache", "statistic")
    stored = {
        (*(row[name] for name in key), row["machine"]): row
        for row in results_of(database, run, (*key, "machine", "time_ms", "started"))
    }
    aliases, new = machine_aliases(database), 0
    for result in results:
        row = stored.get(
            (*(getattr(result.case, name) for name in key), aliases.get(result.machine, result.machine))
        )
        time_ms = result.timing.time_ms if result.timing else 0
        if row and not math.isclose(row["time_ms"] or 0, time_ms, rel_tol=1e-6):
            raise InputError(
                f"run {run}, of {row['started']:%Y-%m-%d %H:%M}, "
                f"has another time for {quoted(result.case.problem)} on {result.machine}. "
                f"Give this measurement its own timestamp or --date, or first `opsweep db remove-run {run}`"
            )
        new += row is None
    tally.added, tally.known = tally.added + new, tally.known + len(results) - new
    return new
