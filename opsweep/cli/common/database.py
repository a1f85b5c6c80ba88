"""Open a command's database. SQLAlchemy is imported only then, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .options import Filters

if TYPE_CHECKING:
    from ...storage.database import Database
    from ...storage.filters import Filter


def open_database(address: str | None, *, create: bool = False) -> "Database":
    from ...storage import database

    return database.open_database(address, create=create)


@contextmanager
def selection(address: str | None, filters: Filters) -> Iterator[tuple["Database", "Filter"]]:
    """The database, and the command's filter options as a filter on it."""
    from ...analysis.selection import select

    with open_database(address) as database:
        yield database, select(database, **filters)
