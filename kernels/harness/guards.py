"""Memory for a tensor, in which reads and writes out of bounds are noticed.

Guard pages lie on both sides. They are left unpopulated, so the first access to one faults it in, and
`mincore` then reports it. That tells which tensor was overrun, from any thread, and the process survives.
A tensor starts on a cache line, so some bytes lie between it and a guard page. Those hold poison.
"""

import ctypes
import mmap
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, StrEnum, auto

import numpy as np

from ..spec.dtypes import Array

CACHE_LINE = 64
GUARD_BYTES = 64 * mmap.PAGESIZE  # on each side; enough for a kernel that reads one row too many
HUGE_PAGES_FROM = 4 << 20  # as in NumPy
HUGE_PAGE = 2 << 20
# Guarded memory is kept for the next tensor of its size, since fresh pages cost more than a small check does.
MOST_IDLE_BYTES, MOST_IDLE_MAPPINGS = 64 << 20, 64
TIMED_MARGIN = 1024
# Timed tensors start this far apart within a page: in the same place in every process, and not all in one
# cache set.
STAGGER = 9 * CACHE_LINE
# They also follow each other from this address on, far from all else, so that both sides of a pair meet the
# same conflicts in the TLB and in whatever else goes by virtual address.
TIMED_ADDRESS = 1 << 44
NAN_BYTE = 0xFF  # NaN in every float type, which spreads to any result that it enters, even times 0
FINITE_BYTE = 0xC3

libc = ctypes.CDLL(None, use_errno=True)
libc.mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
libc.mmap.restype = ctypes.c_ssize_t
libc.memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
libc.madvise.argtypes = libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Placement(Enum):
    END = auto()  # the tensor's last cache line borders on a guard page
    START = auto()  # its first one does
    # Ordinary memory with poison around it. Masked loads and prefetches are slow next to a guard page.
    TIMED = auto()


class Side(StrEnum):
    AFTER = "past the end"
    BEFORE = "before the start"


class _Mapping:
    """A body of whole pages between two guards."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.pages = nbytes, mmap.mmap(-1, nbytes + 2 * GUARD_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):  # Linux may be built without huge pages
            self.pages.madvise(mmap.MADV_NOHUGEPAGE)  # or one could cover a guard page, and populate it
            if nbytes >= HUGE_PAGES_FROM:
                self.pages.madvise(mmap.MADV_HUGEPAGE, GUARD_BYTES, nbytes)
        memory = np.frombuffer(self.pages, np.uint8)
        self.guards = {Side.AFTER: memory[-GUARD_BYTES:], Side.BEFORE: memory[:GUARD_BYTES]}
        self._residency = ctypes.create_string_buffer(len(memory) // mmap.PAGESIZE)
        self._extent = memory.ctypes.data, len(memory)
        if self.touched():  # locked memory and some sandboxes hide accesses, so make them crash
            for guard in self.guards.values():
                libc.mprotect(guard.ctypes.data, GUARD_BYTES, 0)
            self.guards = {}

    def touched(self) -> Side | None:
        if not self.guards:
            return None
        if libc.mincore(*self._extent, self._residency):
            raise OSError(ctypes.get_errno(), "mincore failed on a guard page")
        pages, count = self._residency.raw, GUARD_BYTES // mmap.PAGESIZE
        return Side.AFTER if 1 in pages[-count:] else Side.BEFORE if 1 in pages[:count] else None

    def body(self) -> Array:
        """The mapping is idle again once no view of this array is left."""
        body = np.frombuffer(self.pages, np.uint8, self.nbytes, GUARD_BYTES)
        weakref.finalize(body, _keep_idle, self).atexit = False
        return body


_idle: list[_Mapping] = []  # the oldest first


def _keep_idle(mapping: _Mapping) -> None:
    if mapping.nbytes <= MOST_IDLE_BYTES and not mapping.touched():
        _idle.append(mapping)
    while len(_idle) > MOST_IDLE_MAPPINGS or sum(one.nbytes for one in _idle) > MOST_IDLE_BYTES:
        del _idle[0]


def _mapping_of(nbytes: int) -> _Mapping:
    for mapping in reversed(_idle):
        if mapping.nbytes == nbytes:
            with suppress(ValueError):  # a finaliser may have dropped it this moment
                _idle.remove(mapping)
            return mapping
    return _Mapping(nbytes)


class GuardedBlock:
    """`data`, with the `margins` of poison and the guard pages around it. It lies within `pages`.

    `slack` bytes after the data may be read, and hold finite numbers. `position` sets the stagger, and
    `earlier` are the case's blocks so far.
    """

    def __init__(
        self,
        nbytes: int,
        placement: Placement,
        position: int,
        poison: int,
        slack: int = 0,
        earlier: "Iterable[GuardedBlock]" = (),
    ) -> None:
        self.poison, readable = poison, nbytes + slack
        self._mapping: _Mapping | None = None
        if placement is Placement.TIMED:
            skipped, length = (position * STAGGER - TIMED_MARGIN) % 4096, readable + 2 * TIMED_MARGIN
            self.pages = _timed_pages(
                skipped + length, max((one._end for one in earlier), default=TIMED_ADDRESS)
            )
            body, start = self.pages[skipped : skipped + length], TIMED_MARGIN
        else:
            self._mapping = _mapping_of(readable + -readable % mmap.PAGESIZE)
            self.pages = body = self._mapping.body()
            start = (len(body) - readable) // CACHE_LINE * CACHE_LINE if placement is Placement.END else 0
        self.data, self._slack = body[start : start + nbytes], body[start + nbytes : start + readable]
        self.margins = {Side.AFTER: body[start + readable :], Side.BEFORE: body[:start]}
        self.poison_margins()

    @property
    def _end(self) -> int:
        """Past its pages, and the spare one that aligned them."""
        spare = HUGE_PAGE if len(self.pages) >= HUGE_PAGES_FROM else mmap.PAGESIZE
        return int(self.pages.ctypes.data) + len(self.pages) + spare

    def poison_margins(self) -> None:
        self._slack[:] = FINITE_BYTE
        for margin in self.margins.values():
            margin[:] = self.poison

    def touched(self) -> Side | None:
        """A side on which a guard page has been read or written."""
        return self._mapping.touched() if self._mapping else None

    def writes_guard(self, side: Side, call: Callable[[], object]) -> bool:
        """Whether a guard that was touched was written. A write of zeros shows only if `call` repeats it."""
        assert self._mapping
        guard = self._mapping.guards[side]
        if guard.any():
            return True
        guard[:] = self.poison
        call()
        return not _holds_only(guard, self.poison)

    def written(self) -> Side | None:
        """A side on which the poison has been changed."""
        if not _holds_only(self._slack, FINITE_BYTE):
            return Side.AFTER
        for side, margin in self.margins.items():
            if not _holds_only(margin, self.poison):
                return side
        return None


def _timed_pages(nbytes: int, address: int) -> Array:
    """Whole pages that hold nothing else, so that another process's can be mapped in their place.

    They begin near `address`, unless that is in use.
    """
    page = HUGE_PAGE if nbytes >= HUGE_PAGES_FROM else mmap.PAGESIZE
    nbytes += -nbytes % page
    length, flags = nbytes + page, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = libc.mmap(address, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if start == -1:
        raise MemoryError(f"no room for a tensor of {nbytes:,} bytes")
    pages = (ctypes.c_uint8 * length).from_address(start)
    weakref.finalize(pages, libc.munmap, start, length).atexit = False
    if page == HUGE_PAGE:
        libc.madvise(start, length, mmap.MADV_HUGEPAGE)  # which fails where Linux has none
    return np.frombuffer(memoryview(pages), np.uint8)[-start % page :][:nbytes]


def same_bytes(first: Array, second: Array) -> bool:
    """Whether two contiguous arrays of one size hold the same."""
    return not libc.memcmp(first.ctypes.data, second.ctypes.data, first.nbytes)


def _holds_only(memory: Array, byte: int) -> bool:
    return memory.tobytes() == bytes([byte]) * len(memory)
