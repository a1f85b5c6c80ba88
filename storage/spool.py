"""The spool: results go to local disk first, and from there to the database whenever it answers.

Each run has a folder, named by its uuid and the marks of its database.
A file holds one `Delivery` as JSON, keyed by field names. Files that an earlier version left must still be
read, so those fields keep their names, and a new one needs a default.

A run that began without its database also has the file `beginning`, in JSON lines: a `Beginning`, its
snapshots in hex, and then lists of its cases with their machines.
"""

import itertools
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TextIO

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from ..errors import InputError, Unavailable
from ..paths import state_folder
from ..records import RunState
from ..waiting import NOTICE_SECONDS, Patience, Stopwatch
from . import runs
from .catalogue import Catalogue, SeriesKey, digest
from .database import Database, DatabaseFull, chunks, made_ready
from .writes import Beginning, Delivery, store, store_beginning

RETRY_SECONDS = 1
LOCK_SECONDS = 5  # another process may be looking for leftovers in a folder that a sweep wants
BEGINNING = "beginning"
_DELIVERY, _BEGINNING, _KEYS = TypeAdapter(Delivery), TypeAdapter(Beginning), TypeAdapter(list[SeriesKey])
_log = logging.getLogger(__name__)


def _spool_folder() -> Path:
    return state_folder() / "spool"


def _marks(database: Database) -> list[str]:
    """What tells a database from its copies, which have the same runs: its address, and a file's inode.

    Either will do, so a file may be moved, or restored in its place.
    """
    if database.path:
        file = database.path.stat()
        return [digest(str(database.path.resolve())), f"{file.st_dev}-{file.st_ino}"]
    url = database.url
    place = (url.host, url.port or 5432, url.database, *map(url.query.get, ("host", "port", "service")))
    return [digest(repr(place))]


def _aliases_file(database: Database) -> Path:
    return state_folder() / f"aliases-{_marks(database)[0]}.json"


def keep_aliases(database: Database, aliases: Mapping[str, str]) -> None:
    """A sweep that begins during an outage must still know today's names of renamed machines."""
    if aliases:
        with suppress(OSError), _written(_aliases_file(database)) as file:
            json.dump(aliases, file)


def kept_aliases(database: Database) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_aliases_file(database).read_bytes()))
    return {}


@contextmanager
def _written(path: Path) -> Iterator[TextIO]:
    """The file appears whole or not at all, even after a power cut."""
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        with draft.open("w") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def _begin(database: Database, folder: Path) -> int:
    with (folder / BEGINNING).open() as file:
        lines = map(json.loads, file)
        beginning = _BEGINNING.validate_python(next(lines, None))
        snapshots = {name: bytes.fromhex(text) for name, text in next(lines, {}).items()}
        keys = itertools.chain.from_iterable(map(_KEYS.validate_python, lines))
        return store_beginning(database, beginning, keys, snapshots)[0]


def _drain(database: Database, run: int, folder: Path) -> None:
    """Delete a file only after it is stored. A kill in between stores it twice, which is harmless."""
    for file in sorted(folder.glob("*.json")):
        try:
            _store(database, run, _DELIVERY.validate_python(json.loads(file.read_bytes())))
        except InputError:  # about the database, and not the file
            raise
        except (ValueError, sa.exc.IntegrityError, sa.exc.DataError):  # it must not hold up every later sweep
            kept = file.rename(state_folder() / f"damaged-{file.name}")
            _log.warning("%s is damaged; `opsweep run --resume %d` measures its cases again.", kept, run)
        else:
            file.unlink()


def _store(database: Database, run: int, delivery: Delivery) -> None:
    """Ids are looked up anew each time, as machines may have been merged since the last."""
    with database.write() as connection:
        store(connection, Catalogue(), run, delivery)


def store_waiting(database: Database, *, adopt: bool = False) -> None:
    """Store what earlier sweeps of this database had to leave on disk; with `adopt`, of its copies too."""
    for folder in sorted(_spool_folder().glob("*/")):
        uuid, *marks = folder.name.split(".")  # version 0.1.0 left no marks
        run, is_ours = runs.run_with_uuid(database, uuid), not set(marks).isdisjoint(_marks(database))
        if run is None and not (is_ours and (folder / BEGINNING).exists()):
            continue
        if marks and not (adopt or is_ours):
            if any(folder.glob("*.json")):
                _log.warning(
                    "Results of run %d wait for another copy of this database. "
                    "If this is the same one at a new address, `opsweep db flush --adopt` stores them.",
                    run,
                )
            continue
        # Its sweep is still at work, or another process has just done this.
        with suppress(Timeout, FileNotFoundError), FileLock(folder / "lock", blocking=False):
            _store_leftovers(database, uuid, folder)


def _store_leftovers(database: Database, uuid: str, folder: Path) -> None:
    if (run := runs.run_with_uuid(database, uuid)) is None:
        try:
            run = _begin(database, folder)
        except InputError:
            raise
        except ValueError:
            kept = folder.rename(state_folder() / f"damaged-{uuid}")
            _log.warning("%s is damaged, so the sweep that left it is lost.", kept)
            return
        with database.write() as connection:  # unless its last delivery says otherwise
            runs.end_run(connection, run, RunState.INTERRUPTED, "the coordinator stopped")
    _drain(database, run, folder)
    with database.write() as connection:
        if runs.has_late_results(connection, run):
            runs.mark_changed(connection, run)
    shutil.rmtree(folder, ignore_errors=True)


class Spool:
    """Stores one run's deliveries in the background, so that a slow database never holds up the sweep."""

    def __init__(self, database: Database, uuid: str, run: int | None, say: Callable[[str], None]) -> None:
        """`run` is None for a run that the database does not have yet; see `begin`."""
        self.database, self.run, self.say = database, run, say
        self.folder = _spool_folder() / ".".join([uuid, *_marks(database)])
        self._numbers = itertools.count(time.time_ns())
        self._wake, self._closing = threading.Event(), threading.Event()
        self._ended = False
        self._database_error: Exception | None = None  # cleared by the next successful write
        self._storing = threading.Lock()
        self._thread = threading.Thread(target=self._store_in_background, name="spool", daemon=True)
        self._lock = FileLock(self.folder / "lock", blocking=False)

    def __enter__(self) -> Self:
        try:
            self._take_folder()
        except Timeout:
            raise InputError(f"run {self.run} is being swept by another process") from None
        except OSError as error:
            raise Unavailable(
                f"cannot keep results in {self.folder} ({error.strerror}); set OPSWEEP_STATE"
            ) from None
        self._thread.start()
        return self

    def _take_folder(self) -> None:
        stopwatch = Stopwatch()
        while stopwatch.read() < LOCK_SECONDS:
            with suppress(Timeout, FileNotFoundError):
                self._lock.acquire()
                return
            time.sleep(0.05)
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(1)
        if not self._waiting():
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def begin(self, beginning: Beginning, keys: Iterable[SeriesKey], snapshots: Mapping[str, bytes]) -> None:
        """The run gets its number once the database answers."""
        lines: Iterable[Any] = itertools.chain(
            [_BEGINNING.dump_python(beginning), {name: data.hex() for name, data in snapshots.items()}],
            map(_KEYS.dump_python, chunks(keys)),
        )
        with _written(self.folder / BEGINNING) as file:
            file.writelines(json.dumps(line, default=str) + "\n" for line in lines)

    def send(self, delivery: Delivery) -> None:
        self._ended |= delivery.ending is not None
        try:
            with _written(self.folder / f"{next(self._numbers)}.json") as file:
                file.write(json.dumps(_DELIVERY.dump_python(delivery)))
        except OSError as error:
            self._store_at_once(delivery, f"cannot keep results in {self.folder}: {error.strerror}")
        self._wake.set()

    def _store_at_once(self, delivery: Delivery, why: str) -> None:
        """Bypass the spool when it cannot be written. The sweep stops only if the database fails too."""
        try:
            with self._storing:
                if run := self._store_files():
                    _store(self.database, run, delivery)
        except Unavailable as error:
            raise Unavailable(
                f"{why}\n{error}\n"
                f"Make room, and do what is left with: opsweep run --resume {self.run or 'RUN'}"
            ) from None

    def _store_files(self) -> int | None:
        if self.run is None and (self.folder / BEGINNING).exists():
            self.run = _begin(made_ready(self.database, create=True), self.folder)
            self.say(f"This is run {self.run}.")
        if self.run:
            _drain(self.database, self.run, self.folder)
        return self.run

    def _waiting(self) -> int:
        return sum(1 for _ in self.folder.glob("*.json"))

    def flush(self, seconds: float, should_stop: Callable[[], bool]) -> bool:
        """Whether all is stored. Waits up to `seconds` for each file, unless the database is full."""
        stopwatch, before = Stopwatch(), 0
        while (waiting := self._waiting()) and self._thread.is_alive():
            if waiting != before:
                stopwatch, before = Stopwatch(), waiting
            limit = NOTICE_SECONDS if should_stop() else max(seconds, NOTICE_SECONDS)
            if isinstance(self._database_error, DatabaseFull) or stopwatch.read() > limit:
                break
            time.sleep(0.02)
        return not self._waiting()

    def _store_in_background(self) -> None:
        with Patience(self.say, lambda _: self._closing.is_set()).applied():
            self._store_until_closed()

    def _store_until_closed(self) -> None:
        last_heartbeat = time.monotonic()
        while not self._closing.is_set():
            self._wake.clear()
            try:
                if (
                    self.run
                    and time.monotonic() - last_heartbeat > runs.HEARTBEAT_SECONDS
                    and not self._ended
                ):
                    with self.database.write() as connection:
                        runs.beat(connection, self.run)
                    last_heartbeat = time.monotonic()
                had_work = self._waiting()
                with self._storing:
                    self._store_files()
                if self._database_error and had_work:
                    self._database_error = None
                    self.say("The database answers again.")
            except (Unavailable, InputError, sa.exc.SQLAlchemyError) as error:
                if not (self._database_error or self._closing.is_set()):
                    cause = str(getattr(error, "orig", None) or error).splitlines()[0]
                    self.say(f"Results wait in {self.folder}: {cause}")
                self._database_error = error
                self._closing.wait(RETRY_SECONDS)
                continue
            self._wake.wait(RETRY_SECONDS)
