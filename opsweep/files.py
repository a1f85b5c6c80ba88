"""Read the files that users hand to opsweep, and write those that they ask for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

MEGABYTE = 1_000_000


def read_text(path: Path, limit: int) -> str:
    """The text of a UTF-8 file of at most `limit` bytes."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if len(text) > limit:
        raise InputError(f"{path}: the file is larger than the limit of {limit // MEGABYTE} MB")
    return text


def unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, UnicodeDecodeError):
        return InputError(f"{path}: this is not UTF-8 text; save it as UTF-8")
    return InputError(f"{path}: {getattr(error, 'strerror', None) or error}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path`, which takes its place only once it is whole."""
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # a pipe or a device
        return
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"there is no folder {path.parent}")
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
