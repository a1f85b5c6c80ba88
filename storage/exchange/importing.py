"""Bring other tools' results in. Every file is read to its end before anything is stored."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from pathlib import Path

from sqlalchemy import Connection

from ...errors import InputError, quoted
from ...files import unreadable
from ...records import Revision, RunState
from .. import runs, schema
from ..catalogue import Catalogue, SeriesKey, store_defaults
from ..database import Database, chunks, insert_many
from ..read.hosts import machine_aliases
from ..read.queries import results_of
from .identity import import_uuid, stored_runs
from .readers.benchdnn_log import Driver, is_benchdnn_log, read_log
from .readers.json_tools import read_json
from .readers.reading import EXTERNAL, Hints, ImportedRun, Reading
from .readers.table import csv_rows, read_table, rows_of_objects
from .sorting import COLUMNS, TIME, SortedReadings, Staged

HEAD_CHARACTERS = 200_000
# Large, as in a long history every transaction rewrites one index page for each series.
TRANSACTION_RESULTS = 150_000
RUN_COST = 100  # beginning and ending a run takes as long as writing this many results
ASV_INDEXES = ("machine.json", "benchmarks.json")


def files_in(path: Path) -> list[Path]:
    """A folder stands for the JSON files below it, as asv and pytest-benchmark keep them."""
    if not path.is_dir():
        return [path]
    if not (found := sorted(file for file in path.rglob("*.json") if file.name not in ASV_INDEXES)):
        raise InputError(f"{path}: this folder holds no JSON results")
    return found


def read_file(path: Path, hints: Hints, drivers: Mapping[str, Driver]) -> Iterator[Reading]:
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, hints)
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = file.read(HEAD_CHARACTERS)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if not path.is_file():
        raise InputError(f"{path}: a file is read twice, so it cannot be a pipe")
    if not head.strip():
        raise InputError(f"{path}: the file is empty")
    if re.match(r"\s*(\{|\[\s*[{\]])", head):
        return read_json(path, hints)
    if hints.template or is_benchdnn_log(head):
        return read_log(path, hints, drivers)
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
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            rows = rows_of_objects(
                lambda: (row for batch in file.iter_batches(10_000) for row in batch.to_pylist()),
                file.schema_arrow.names,
            )
            yield from read_table(path, rows, hints)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: {error}") from None


@dataclass
class ImportTally:
    runs: int = 0
    added: int = 0
    known: int = 0  # results that were there already
    repeats: int = 0  # readings that were merged with another of their series and run
    external: int = 0  # series whose name no driver can parse


def _uuid(run: ImportedRun) -> str:
    return import_uuid(run.started, run.revision)


@dataclass
class _Writer:
    staging: SortedReadings
    catalogue: Catalogue = field(default_factory=Catalogue)
    ids: dict[Staged, tuple[int, int | None]] = field(default_factory=dict)  # of a staged series and labels

    def store(self, connection: Connection, run: int, results: Sequence[Staged]) -> None:
        if new := [row[:2] for row in results if row[:2] not in self.ids]:
            series, labels = list(self.staging.series), list(self.staging.labels)
            series_ids = self.catalogue.series_ids(connection, [series[one] for one, _ in new])
            cases = [replace(series[one][0], labels=labels[texts]) for one, texts in new]
            label_ids = self.catalogue.label_ids(connection, cases)
            self.ids.update(zip(new, zip(series_ids, label_ids, strict=True), strict=True))
        names = ("run_id", "noisy", "series_id", "label_id", *COLUMNS)
        for some in chunks(results):
            values = ((run, False, *self.ids[row[:2]], *row[2:]) for row in some)
            insert_many(connection, schema.result, [dict(zip(names, row, strict=True)) for row in values])


def store_staged(
    database: Database, staging: SortedReadings, batch: str, defaults: Mapping[str, Mapping[str, str]]
) -> ImportTally:
    """Cut short, an import leaves whole runs, and the same import then adds the rest."""
    tally, writer = ImportTally(), _Writer(staging)
    tally.external = sum(case.driver == EXTERNAL for case, _ in staging.series)
    in_order = sorted(staging.runs, key=lambda run: run.started)
    with database.read() as connection:
        stored, series = stored_runs(connection), list(staging.series)
    lacking = {
        run: _count_new(database, stored[_uuid(run)]["id"], series, staging.results(run)[0], tally)
        for run in in_order
        if _uuid(run) in stored
    }
    with database.write() as connection:
        store_defaults(connection, defaults)
    for part in _in_parts(staging, [run for run in in_order if lacking.get(run, True)]):
        with database.write() as connection:
            for run, results, repeats in part:
                known = stored.get(_uuid(run))
                id = known["id"] if known else runs.begin_run(connection, _new_run(run, batch))
                writer.store(connection, id, results)
                if known:  # it may be a sweep, whose state stays
                    runs.mark_changed(connection, id)
                else:
                    runs.end_run(connection, id, RunState.FINISHED, at=run.started)
                tally.runs += 1
                tally.added += lacking.get(run, len(results))
                tally.repeats += repeats
    return tally


def _in_parts(
    staging: SortedReadings, wanted: Sequence[ImportedRun]
) -> Iterator[list[tuple[ImportedRun, list[Staged], int]]]:
    """Whole runs for one transaction. While the next are read, a sweep gets its turn to write."""
    part, size = [], 0
    for run in wanted:
        results, repeats = staging.results(run)
        part.append((run, results, repeats))
        size += len(results) + RUN_COST
        if size >= TRANSACTION_RESULTS or run is wanted[-1]:
            yield part
            part, size = [], 0


def _new_run(run: ImportedRun, batch: str) -> runs.NewRun:
    revision = Revision(run.revision or "", run.branch, run.dirty, run.main_line and not run.dirty)
    return runs.NewRun(batch, revision, "import", started=run.started, uuid=_uuid(run))


def _count_new(
    database: Database, run: int, series: Sequence[SeriesKey], results: Sequence[Staged], tally: ImportTally
) -> int:
    """Count what a stored run lacks. Another time for a stored result would be lost, and is refused."""
    fields = ("problem", "impl", "threads", "cache", "statistic")
    key_of_row, key_of_case = itemgetter(*fields), attrgetter(*fields)
    stored = {
        (key_of_row(row), row["machine"]): row["time_ms"] or 0
        for row in results_of(database, run, (*fields, "machine", "time_ms"))
    }
    aliases, new = machine_aliases(database), 0
    for result in results:
        case, machine = series[result[0]]
        time_ms = stored.get((key_of_case(case), aliases.get(machine, machine)))
        if time_ms is not None and not math.isclose(time_ms, result[TIME] or 0, rel_tol=1e-6):
            raise InputError(
                f"run {run}, of {runs.run_column(database, run, 'started'):%Y-%m-%d %H:%M}, "
                f"has another time for {quoted(case.problem)} on {machine}. "
                f"Give this measurement its own timestamp or --date, or first `opsweep db remove-run {run}`"
            )
        new += time_ms is None
    tally.known += len(results) - new
    return new
