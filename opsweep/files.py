"""Read the files that users hand to opsweep, and write those that they ask for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

MEGABYTE = 1_000_000
SQLITE_HEADER = b"SQLite format 3\0"
ZIP_HEADER = b"PK\3\4"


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


def check_output(path: Path, *inputs: Path, is_archive: bool = False) -> None:
    """Refuse an output that would replace a database, a file that SQLite keeps beside one, or an input.

    An archive may be a database's only copy, so only another archive replaces it.
    """
    if not is_archive and starts_with(path, ZIP_HEADER):
        raise InputError(f"{path} is an archive; give the output another name")
    if starts_with(path, SQLITE_HEADER):
        raise InputError(f"{path} is a database; give the output another name")
    refuse_part_of_database(path)
    for one in inputs:
        with suppress(OSError):
            if path.samefile(one):
                raise InputError(f"{path} is the input itself; give the output another name")


def refuse_part_of_database(path: Path) -> None:
    """SQLite would take such a file for its own, and delete it."""
    database, is_part = re.subn("-(wal|shm|journal|analysis)$", "", os.path.realpath(path))
    if is_part and starts_with(Path(database), SQLITE_HEADER):
        raise InputError(f"{path} is part of the database {Path(database).name}; choose another name")


def starts_with(path: Path, header: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header)) == header


@contextmanager
def replacing(path: Path, *, is_archive: bool = False) -> Iterator[Path]:
    """Write atomically: yields a temporary path that then replaces `path`, or the target of a symlink."""
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    check_output(path, is_archive=is_archive)
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"there is no folder {target.parent if path.is_symlink() else path.parent}")
    draft = target.with_name(f".{target.name[:50]}.{os.getpid()}")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:  # it names the draft, or no file at all
        raise OSError(f"{path} was not written: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
