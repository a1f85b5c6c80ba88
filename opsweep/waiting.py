"""Waiting for another process, which may be suspended or frozen: say so, and know when to give up."""

import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from .errors import Unavailable

NOTICE_SECONDS = 3
MAX_PAUSE_SECONDS = 0.05
MAX_TICK_SECONDS = 1


class GaveUp(Unavailable):
    """A wait has outlasted the patience that applies."""


class Stopwatch:
    """Read it at least once a second. A longer gap means that this process was itself suspended, and counts
    as one second, so that nobody else is blamed for it.
    """

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._read_at, MAX_TICK_SECONDS)
        self._read_at = now
        return self._seconds


@dataclass(frozen=True)
class Patience:
    """Whom to tell of a wait, and whether to give it up after so many seconds."""

    say: Callable[[str], None] = logging.getLogger(__name__).warning
    has_run_out: Callable[[float], bool] = lambda _: False

    @contextmanager
    def applied(self) -> Iterator[None]:
        """To every `Wait` of this thread."""
        token = _patience.set(self)
        try:
            yield
        finally:
            _patience.reset(token)


_patience = ContextVar("patience", default=Patience())  # noqa: B039 - it is frozen


class Wait:
    def __init__(self, what: str, details: Callable[[], str] = str) -> None:
        self._what, self._details = what, details
        self._stopwatch, self._is_told = Stopwatch(), False

    def check(self) -> float:
        """The seconds so far. Raises GaveUp if they are too many."""
        seconds, patience = self._stopwatch.read(), _patience.get()
        if patience.has_run_out(seconds):
            raise GaveUp(f"gave up waiting for {self._what}{self._details()}")
        if seconds > NOTICE_SECONDS and not self._is_told:
            self._is_told = True
            patience.say(f"Waiting for {self._what}{self._details()}.")
        return seconds

    def until(self, is_over: Callable[[], object]) -> None:
        while not is_over():
            time.sleep(min(self.check() / 4 + 0.001, MAX_PAUSE_SECONDS))


def lock(descriptor: int, kind: int, what: str) -> None:
    """`flock`, which names the holders if it takes long."""

    def is_taken() -> bool:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    Wait(what, lambda: _holders(os.fstat(descriptor).st_ino)).until(is_taken)


@contextmanager
def file_lock(path: Path, what: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        lock(descriptor, fcntl.LOCK_EX, what)
        yield
    finally:
        os.close(descriptor)


def _holders(inode: int) -> str:
    names = {}
    with suppress(OSError):  # a holder has just ended, or /proc hides other users
        for line in Path("/proc/locks").read_text().splitlines():
            _, kind, *_, pid, file, _, _ = line.split()
            if kind == "FLOCK" and file.endswith(f":{inode}"):
                state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
                names[pid] = f"process {pid}" + " (which is suspended)" * (state == "T")
    return f", held by {', '.join(names.values())}" if names else ""
