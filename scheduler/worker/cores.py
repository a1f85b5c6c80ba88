"""Share a host's cores between sweeps: checks run side by side, and timing has its cores to itself."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...errors import InputError, quoted
from ...waiting import lock
from .topology import choose_cores, siblings

# Not the temporary folder, which differs between users and between services.
LOCK_FOLDER = "/dev/shm/opsweep-cores"


def usable_cores() -> tuple[int, ...]:
    return choose_cores(os.sched_getaffinity(0))


def parse_cores(text: str) -> tuple[int, ...]:
    """A core set such as `0-3,8`."""
    usable = sorted(os.sched_getaffinity(0))
    cores: set[int] = set()
    for part in text.split(","):
        first, _, last = part.strip().partition("-")
        if not re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})?", part.strip()) or int(first) > int(last or first):
            raise InputError(f"{quoted(text)} is not a core set such as 0-3,8")
        cores.update(range(int(first), min(int(last or first), max(usable[-1] + 1, int(first))) + 1))
    if beyond := cores.difference(usable):
        raise InputError(f"core {min(beyond)} is not among the usable ones: {', '.join(map(str, usable))}")
    return tuple(sorted(cores))


def pinned(cores: tuple[int, ...], threads: int, timed: bool) -> tuple[int, ...]:
    """The cores to pin a runner to. Timing takes the last cores, as core 0 serves most interrupts."""
    return cores[-threads:] if timed else cores


@contextmanager
def hold(cores: Iterable[int], *, exclusive: bool) -> Iterator[None]:
    """Wait for the cores, and keep them. The system frees them if this process dies."""
    with ExitStack() as held:
        for core in sorted({siblings(cpu)[0] for cpu in cores}):  # SMT siblings share a lock
            with _locked(f"{core}.next", fcntl.LOCK_EX):  # a turnstile, so that checks cannot starve timing
                held.enter_context(_locked(str(core), fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH))
        yield


@contextmanager
def _locked(name: str, kind: int) -> Iterator[None]:
    # Each lock is a folder: any user can open one, and nobody can plant a link that we would write through.
    folder = Path(os.environ.get("OPSWEEP_LOCKS", LOCK_FOLDER))
    for path in (folder, folder / name):
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            path.chmod(0o1777)
    descriptor = os.open(folder / name, os.O_RDONLY)
    try:
        lock(descriptor, kind, f"core {name.removesuffix('.next')}")
        yield
    finally:
        os.close(descriptor)
