"""The spool: results go to local disk first, and from there to the database whenever it answers.

Each run has a folder, named by its uuid and the marks of its database.
A file holds one `Delivery` as JSON, keyed by field names. Files that an earlier version left must still be
read, so those fields keep their names, and a new one needs a default.
"""

import itertools
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from ..errors import InputError, Unavailable
from ..paths import state_folder
from . import runs
from .catalogue import Catalogue, digest
from .database import Database, DatabaseFull
from .writes import Delivery, store

RETRY_SECONDS = 1
_DELIVERY = TypeAdapter(Delivery)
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
        if (run := runs.run_with_uuid(database, uuid)) is None:
            continue
        if marks and not adopt and set(marks).isdisjoint(_marks(database)):
            if any(folder.glob("*.json")):
                _log.warning(
                    "Results of run %d wait for another copy of this database. "
                    "If this is the same one at a new address, `opsweep db flush --adopt` stores them.",
                    run,
                )
            continue
        try:
            with FileLock(folder / "lock", blocking=False):
                _drain(database, run, folder)
                shutil.rmtree(folder)
        except Timeout:
            continue  # its sweep is still at work


class Spool:
    """Stores one run's deliveries in the background, so that a slow database never holds up the sweep."""

    def __init__(self, database: Database, run: int, say: Callable[[str], None]) -> None:
        self.database, self.run, self.say = database, run, say
        self.folder = _spool_folder() / ".".join([runs.run_column(database, run, "uuid"), *_marks(database)])
        self._numbers = itertools.count(time.time_ns())
        self._wake, self._closing = threading.Event(), threading.Event()
        self._ended = False
        self._database_error: Exception | None = None  # cleared by the next successful write
        self._storing = threading.Lock()
        self._thread = threading.Thread(target=self._store_in_background, name="spool", daemon=True)
        self._lock = FileLock(self.folder / "lock", blocking=False)

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"run {self.run} is being swept by another process") from None
        except OSError as error:
            raise Unavailable(
                f"cannot keep results in {self.folder} ({error.strerror}); set OPSWEEP_STATE"
            ) from None
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(5)
        if not self._waiting():
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def send(self, delivery: Delivery) -> None:
        self._ended |= delivery.ending is not None
        draft = self.folder / f"{next(self._numbers)}.draft"
        try:
            with draft.open("w") as file:
                file.write(json.dumps(_DELIVERY.dump_python(delivery)))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(draft.with_suffix(".json"))
        except OSError as error:
            draft.unlink(missing_ok=True)
            self._store_at_once(delivery, f"cannot keep results in {self.folder}: {error.strerror}")
        self._wake.set()

    def _store_at_once(self, delivery: Delivery, why: str) -> None:
        """Bypass the spool when it cannot be written. The sweep stops only if the database fails too."""
        try:
            with self._storing:
                _drain(self.database, self.run, self.folder)
                _store(self.database, self.run, delivery)
        except Unavailable as error:
            raise Unavailable(
                f"{why}\n{error}\nMake room, and do what is left with: opsweep run --resume {self.run}"
            ) from None

    def _waiting(self) -> bool:
        return any(self.folder.glob("*.json"))

    def flush(self, seconds: float, should_stop: Callable[[], bool]) -> bool:
        """Whether all is stored. While the database is down, but not full, wait up to `seconds` for it."""
        deadline = time.monotonic() + seconds
        while self._waiting() and self._thread.is_alive():
            is_full = isinstance(self._database_error, DatabaseFull)
            if self._database_error and (is_full or time.monotonic() > deadline or should_stop()):
                break
            time.sleep(0.02)
        return not self._waiting()

    def _store_in_background(self) -> None:
        last_heartbeat = time.monotonic()
        while not self._closing.is_set():
            self._wake.clear()
            try:
                if time.monotonic() - last_heartbeat > runs.HEARTBEAT_SECONDS and not self._ended:
                    with self.database.write() as connection:
                        runs.beat(connection, self.run)
                    last_heartbeat = time.monotonic()
                had_work = self._waiting()
                with self._storing:
                    _drain(self.database, self.run, self.folder)
                if self._database_error and had_work:
                    self._database_error = None
                    self.say("The database answers again.")
            except (Unavailable, InputError, sa.exc.SQLAlchemyError) as error:
                if not self._database_error:
                    cause = str(getattr(error, "orig", None) or error).splitlines()[0]
                    self.say(f"Results wait in {self.folder}: {cause}")
                self._database_error = error
                self._closing.wait(RETRY_SECONDS)
                continue
            self._wake.wait(RETRY_SECONDS)
