"""Put two runners' tensors on the same physical pages, so that both meet the same cache conflicts.

Each prepares in memory of its own. The first then moves its tensors into a memory file, and its control maps
that file over its own. Addresses do not change, so an implementation notices nothing.

The control must not be able to spoil the other's check unseen. So it maps inputs read-only, and shares an
output only if the margins around it, which are checked after each turn, are all that it could damage.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator, Sequence

import numpy as np

from opsweep.kernels.harness.guards import HUGE_PAGE, HUGE_PAGES_FROM, libc
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.spec.dtypes import Array
from opsweep.kernels.spec.tensors import Role

from .messages import SharedBlock

MAP_FIXED, MADV_COLLAPSE = 0x10, 25


def move_to_file(tensors: Tensors, file: int) -> tuple[SharedBlock, ...]:
    shared, offset = [], 0
    for contents, pages, _ in _shareable(tensors):
        os.ftruncate(file, offset + len(pages))
        if len(pages) >= HUGE_PAGES_FROM:
            _allocate_huge_pages(file, offset, len(pages))
        _view(file, offset, len(pages))[:] = pages
        _map_over(pages, file, offset, writable=True)
        shared.append(SharedBlock(contents, offset))
        offset += len(pages) + -len(pages) % HUGE_PAGE
    return tuple(shared)


def map_from_file(tensors: Tensors, file: int, shared: Sequence[SharedBlock]) -> None:
    """A tensor stays private if the other runner has it in another layout, or with other data."""
    offsets = {block.contents: block.offset for block in shared}
    for contents, pages, is_output in _shareable(tensors):
        if (offset := offsets.get(contents)) is None:
            continue
        if is_output or np.array_equal(_view(file, offset, len(pages)).view("u8"), pages.view("u8")):
            _map_over(pages, file, offset, writable=is_output)


def _shareable(tensors: Tensors) -> Iterator[tuple[str, Array, bool]]:
    """For each block: a description of what lies where in it, its pages, and whether a call writes it."""
    specs = tensors.specs
    outputs = {spec.over or name for name, spec in specs.items() if spec.role in (Role.OUTPUT, Role.UPDATED)}
    for owner, block in tensors.blocks.items():
        layouts = {name: tensors.layout(name) for name in specs if owner in (name, specs[name].after)}
        is_output = not outputs.isdisjoint(layouts)
        if is_output and any(name not in outputs or one.has_gaps for name, one in layouts.items()):
            continue
        places = [(one.ctypes.data - block.pages.ctypes.data, len(one)) for one in block.margins.values()]
        yield repr((layouts, places, block.poison, is_output)), block.pages, is_output


def _view(file: int, offset: int, nbytes: int) -> Array:
    return np.frombuffer(mmap.mmap(file, nbytes, offset=offset), np.uint8)


def _allocate_huge_pages(file: int, offset: int, nbytes: int) -> None:
    """Collapsing a nearly empty file is much quicker than filling it with small pages first."""
    spare = np.frombuffer(mmap.mmap(-1, nbytes + HUGE_PAGE, mmap.MAP_PRIVATE), np.uint8)
    for start in range(0, nbytes, HUGE_PAGE):
        os.pwrite(file, b"\0", offset + start)  # an empty range would not be collapsed
    _map_over(spare[-spare.ctypes.data % HUGE_PAGE :][:nbytes], file, offset, writable=True)


def _map_over(pages: Array, file: int, offset: int, *, writable: bool) -> None:
    address, protection = pages.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE * writable
    if libc.mmap(address, len(pages), protection, mmap.MAP_SHARED | MAP_FIXED, file, offset) != address:
        raise OSError(ctypes.get_errno(), "a tensor cannot be mapped from shared memory")
    if len(pages) >= HUGE_PAGES_FROM:
        libc.madvise(address, len(pages), MADV_COLLAPSE)  # before Linux 6.1 this fails, and pages stay small
