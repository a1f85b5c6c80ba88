"""An import's readings wait in a temporary database, which sorts them by run and keeps them out of memory."""

import sqlite3
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from ...errors import InputError, Unavailable, quoted
from ...records import FAILING, Case
from ..catalogue import SeriesKey
from ..database import clean
from ..writes import MAX_INTEGER, MAX_TEXT
from .readers.reading import ImportedRun, ImportedSeries, Reading

# Storage knows no driver, so the caller says which problem a name stands for.
Identify = Callable[[ImportedSeries], Case]
# A result: its places in `SortedReadings.series` and `SortedReadings.labels`, and then these columns.
Staged = tuple[Any, ...]
COLUMNS = ("time_ms", "status", "reason", "kernel", "fastest_ms", "mean_ms", "operations", "error", "waivers")
TIME, STATUS = 2, 3


@dataclass
class SortedReadings:
    identify: Identify
    connection: sqlite3.Connection
    runs: dict[ImportedRun, int] = field(default_factory=dict)
    series: dict[SeriesKey, int] = field(default_factory=dict)
    labels: dict[tuple[str, ...], int] = field(default_factory=dict)
    _sources: dict[ImportedSeries, tuple[int, int]] = field(default_factory=dict)

    def add(self, path: Path, readings: Iterable[Reading]) -> None:
        at_moment: dict[datetime, tuple[ImportedRun, int]] = {}

        def row(one: Reading) -> tuple[Any, ...]:
            (
                line,
                run,
                source,
                time_ms,
                status,
                reason,
                kernel,
                fastest_ms,
                mean_ms,
                operations,
                error,
                waivers,
            ) = one
            # Rows with one timestamp form one run, and a run has one revision.
            if run.started not in at_moment:
                at_moment[run.started] = run, self.runs.setdefault(run, len(self.runs))
            first, place = at_moment[run.started]
            if run.revision and run.revision != first.revision:
                raise InputError(
                    f"{path}:{line}: the revision is {quoted(run.revision)}, "
                    f"but an earlier row with this timestamp has {quoted(first.revision or '')}"
                )
            return (
                place,
                *(self._sources.get(source) or self._add_source(source)),
                time_ms,
                str(status),
                clean(reason[:MAX_TEXT]),
                clean(kernel[:MAX_TEXT]),
                time_ms and fastest_ms,
                time_ms and mean_ms,
                operations and min(operations, MAX_INTEGER),
                error,
                waivers or None,
            )

        insert = f"INSERT INTO reading VALUES (?, ?, ?{', ?' * len(COLUMNS)})"
        if not self.connection.executemany(insert, map(row, readings)).rowcount:
            raise InputError(f"{path}: the file holds no results")

    def _add_source(self, written: ImportedSeries) -> tuple[int, int]:
        source = ImportedSeries._make(map(_storable, written))
        case = self.identify(source)
        series = self.series.setdefault((case, source.machine), len(self.series))
        self._sources[written] = series, self.labels.setdefault(case.labels, len(self.labels))
        return self._sources[written]

    def results(self, run: ImportedRun) -> tuple[list[Staged], int]:
        """One result for each series, and the number of readings that were merged into another."""
        self.connection.execute("CREATE INDEX IF NOT EXISTS by_run ON reading (run)")
        query = f"SELECT series, labels, {', '.join(COLUMNS)} FROM reading WHERE run = ?"
        rows = sorted(self.connection.execute(query, [self.runs[run]]), key=itemgetter(0))
        if len({row[0] for row in rows}) == len(rows):
            return rows, 0
        labels = list(self.labels)
        merged = [self._merged(list(own), labels) for _, own in groupby(rows, itemgetter(0))]
        return merged, len(rows) - len(merged)

    def _merged(self, rows: Sequence[Staged], labels: Sequence[tuple[str, ...]]) -> Staged:
        """Repeats give all their labels, and their median time unless one of them failed."""
        series, _, time, *rest = min(rows, key=lambda row: (row[STATUS] not in FAILING, row[TIME] is None))
        texts = tuple(dict.fromkeys(text for row in rows for text in labels[row[1]]))
        time = time and statistics.median(row[TIME] for row in rows if row[TIME])
        return series, self.labels.setdefault(texts, len(self.labels)), time, *rest


@contextmanager
def new_staging(identify: Identify) -> Iterator[SortedReadings]:
    with closing(sqlite3.connect("")) as connection:
        try:
            connection.execute(f"CREATE TABLE reading (run, series, labels, {', '.join(COLUMNS)})")
            yield SortedReadings(identify, connection)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"an import needs room in the temporary folder, $TMPDIR: {error}") from None


def _storable(value: Any) -> Any:
    """Normalise Unicode, as macOS decomposes accents, and replace what a database would refuse."""
    return unicodedata.normalize("NFC", clean(value.strip()) or "") if isinstance(value, str) else value
