"""The records that the parts of opsweep pass to each other."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    MISTRUSTED = "mistrusted"  # right, but with too many zeros to prove anything
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"
    UNCHECKED = "unchecked"  # timed only


@dataclass(frozen=True)
class Launch:
    """How to start the process of one implementation."""

    name: str
    base: str  # the implementation that it runs: itself, unless this is a second build under another name
    python: str = ""
    env: tuple[tuple[str, str], ...] = ()
    library_path: str = ""
