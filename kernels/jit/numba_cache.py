"""Checksums for the files in which numba keeps a plugin's `cache=True` functions.

numba has none, so one damaged file would crash every later run, or give its kernel a wrong answer.
"""

import hashlib
from contextlib import suppress
from pathlib import Path


class NumbaCache:
    """Runners share a folder without a lock. Where they race, it costs a compilation."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._inodes = self._files()

    def _files(self) -> dict[Path, int]:
        """Each cache file's inode. numba writes by renaming, so a write changes it and damage does not."""
        inodes = {}
        for file in self._folder.rglob("*.nb[ic]"):
            with suppress(FileNotFoundError):
                inodes[file] = file.stat().st_ino
        return inodes

    def empty_if_damaged(self) -> None:
        """Delete every file if any is damaged, as a rebuilt index would reuse the others' file names."""
        with suppress(OSError):
            if all(_checksum_file(file).read_bytes() == _checksum(file) for file in self._inodes):
                return
        while self._inodes:
            self._inodes.popitem()[0].unlink(missing_ok=True)

    def checksum_new_files(self) -> None:
        earlier, self._inodes = self._inodes, self._files()
        for file, _ in self._inodes.items() - earlier.items():
            with suppress(OSError):  # on a full disk, the next runner compiles again
                _checksum_file(file).write_bytes(_checksum(file))


def _checksum_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()
