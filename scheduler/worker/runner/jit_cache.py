"""Checksums for the files in which numba keeps a plugin's `cache=True` functions.

numba has none, so one damaged file would crash every later run, or give its kernel a wrong answer.
"""

import hashlib
from contextlib import suppress
from pathlib import Path


class JitCache:
    """Runners share a folder without a lock. Where they race, it costs a compilation."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._inodes = self._files()

    def _files(self) -> dict[Path, int]:
        """Each with its inode. numba writes by renaming, so that changes with every write and no damage."""
        inodes = {}
        for file in self._folder.rglob("*.nb[ic]"):
            with suppress(FileNotFoundError):
                inodes[file] = file.stat().st_ino
        return inodes

    def empty_if_damaged(self) -> None:
        """All files go, as a new index would give their numbers to other variants."""
        with suppress(OSError):
            if all(_seal_of(file).read_bytes() == _checksum(file) for file in self._inodes):
                return
        while self._inodes:
            self._inodes.popitem()[0].unlink(missing_ok=True)

    def seal_new_files(self) -> None:
        earlier, self._inodes = self._inodes, self._files()
        for file, _ in self._inodes.items() - earlier.items():
            with suppress(OSError):  # on a full disk, the next runner compiles again
                _seal_of(file).write_bytes(_checksum(file))


def _seal_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
