"""Read the text files that users hand to opsweep."""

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
