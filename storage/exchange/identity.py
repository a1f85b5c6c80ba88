"""Which stored run is the same as one that comes from elsewhere.

A sweep's exported rows lack its random uuid. So an imported run is known by its start and revision.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy import Connection

from .. import schema
from ..catalogue import digest
from ..database import Row, rows_of


def import_uuid(started: datetime, revision: str | None) -> str:
    return digest("import", started.astimezone(UTC).isoformat(), revision or "")


def import_uuids(run: Row) -> Iterable[str]:
    """Those that a sweep's rows get. A spreadsheet or pandas may have cut their times to seconds or ms."""
    started, exact = run["started"], run["started"].microsecond
    fractions = () if run["origin"] == "import" else (exact, exact // 1000 * 1000, 0)
    return (import_uuid(started.replace(microsecond=one), run["revision"]) for one in fractions)


def stored_runs(connection: Connection) -> dict[str, Row]:
    """By their own uuids, and by those that their exported rows get."""
    rows = rows_of(connection, sa.select(*schema.run.c["id", "uuid", "origin", "started", "revision"]))
    return {uuid: row for row in rows for uuid in import_uuids(row)} | {row["uuid"]: row for row in rows}
