"""Memory for a tensor, in which reads and writes out of bounds are noticed.

Guard pages lie on both sides. They are left unpopulated, so the first access to one faults it in, and
`mincore` then reports it. That tells which tensor was overrun, from any thread, and the process survives.
A tensor starts on a cache line, so some bytes lie between it and a guard page. Those hold poison.
"""

import ctypes
import mmap
from contextlib import suppress
from enum import Enum, StrEnum, auto

import numpy as np

from ..spec.dtypes import Array

CACHE_LINE = 64
GUARD_BYTES = 64 * mmap.PAGESIZE  # on each side; enough for a kernel that reads one row too many
HUGE_PAGES_FROM = 4 << 20  # as in NumPy
TIMED_MARGIN = 1024
# Timed tensors start this far apart within a page: in the same place in every process, and not all in one
# cache set.
STAGGER = 9 * CACHE_LINE
NAN_BYTE = 0xFF  # NaN in every float type, which spreads to any result that it enters, even times 0
FINITE_BYTE = 0xC3

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Placement(Enum):
    END = auto()  # the tensor's last cache line borders on a guard page
    START = auto()  # its first one does
    # Ordinary memory with poison around it. Masked loads and prefetches are slow next to a guard page.
    TIMED = auto()


class Side(StrEnum):
    AFTER = "past the end"
    BEFORE = "before the start"


class GuardedBlock:
    """`data`, with the `margins` of poison and the guard pages around it.

    `slack` bytes after the data may be read, and hold finite numbers. `position` sets the stagger.
    """

    def __init__(self, nbytes: int, placement: Placement, position: int, poison: int, slack: int = 0) -> None:
        self.poison, self._guards, readable = poison, dict[Side, Array](), nbytes + slack
        if placement is Placement.TIMED:
            raw = np.empty(readable + 2 * TIMED_MARGIN + 4096, np.uint8)
            skipped = (position * STAGGER - TIMED_MARGIN - raw.ctypes.data) % 4096
            body, start = raw[skipped : skipped + readable + 2 * TIMED_MARGIN], TIMED_MARGIN
        else:
            body = self._map(readable + -readable % mmap.PAGESIZE)
            start = (len(body) - readable) // CACHE_LINE * CACHE_LINE if placement is Placement.END else 0
        self.data, self._slack = body[start : start + nbytes], body[start + nbytes : start + readable]
        self.margins = {Side.AFTER: body[start + readable :], Side.BEFORE: body[:start]}
        self._slack[:] = FINITE_BYTE
        for margin in self.margins.values():
            margin[:] = poison

    def _map(self, nbytes: int) -> Array:
        pages = mmap.mmap(-1, nbytes + 2 * GUARD_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):  # Linux may be built without huge pages
            pages.madvise(mmap.MADV_NOHUGEPAGE)  # or one could cover a guard page, and populate it
            if nbytes >= HUGE_PAGES_FROM:
                pages.madvise(mmap.MADV_HUGEPAGE, GUARD_BYTES, nbytes)
        memory = np.frombuffer(pages, np.uint8)
        for side, guard in ((Side.AFTER, memory[-GUARD_BYTES:]), (Side.BEFORE, memory[:GUARD_BYTES])):
            if _is_populated(guard):  # locked memory and some sandboxes hide accesses, so make them crash
                _libc.mprotect(guard.ctypes.data, GUARD_BYTES, 0)
            else:
                self._guards[side] = guard
        return memory[GUARD_BYTES:-GUARD_BYTES]

    def touched(self) -> Side | None:
        """The side on which a guard page has been read or written."""
        return next((side for side, guard in self._guards.items() if _is_populated(guard)), None)

    def written(self) -> Side | None:
        """The side on which memory has been changed."""
        if (self._slack != FINITE_BYTE).any():
            return Side.AFTER
        for side, margin in self.margins.items():
            if (margin != self.poison).any():
                return side
        touched = self.touched()
        return touched if touched and self._guards[touched].any() else None


def _is_populated(guard: Array) -> bool:
    pages = ctypes.create_string_buffer(GUARD_BYTES // mmap.PAGESIZE)
    if _libc.mincore(guard.ctypes.data, GUARD_BYTES, pages):
        raise OSError(ctypes.get_errno(), "mincore failed on a guard page")
    return 1 in pages.raw
