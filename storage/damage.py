"""Find a stored value that its column cannot hold. SQLite has no checksums, so a bad disk can leave one."""

import json
import struct
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ..records import Basis, Evidence, Kind, RetestVerdict, RunState, Status, Triage
from . import schema
from .schema import unpack_ids, unpack_rounds

_READERS: dict[object, Callable[[Any], object]] = {
    sa.JSON: json.loads,
    schema.Moment: datetime.fromisoformat,
    "result.rounds": unpack_rounds,
    "plan.series": unpack_ids,
    "result.status": Status,
    "result.evidence": Evidence,
    "finding.evidence": Evidence,
    "run.state": RunState,
    "retest.verdict": RetestVerdict,
    "finding.kind": Kind,
    "finding.basis": Basis,
    "finding.state": Triage,
    "triage.state": Triage,
}
_STORED_AS: dict[object, str] = {
    sa.Integer: "integer",
    sa.BigInteger: "integer",
    sa.Boolean: "integer",
    sa.Double: "real",
    sa.LargeBinary: "blob",
}


def damaged_columns(connection: sa.Connection) -> Iterator[str]:
    """As `table.column`. This reads all of an SQLite database."""
    for table in schema.metadata.sorted_tables:
        yield from (str(column) for column in table.c if _is_damaged(connection, column))


def _is_damaged(connection: sa.Connection, column: sa.Column[Any]) -> bool:
    raw = sa.type_coerce(column, sa.types.NullType())
    kinds = [_STORED_AS.get(type(column.type), "text"), *["null"] * bool(column.nullable)]
    if connection.scalar(sa.select(sa.exists().where(sa.func.typeof(raw).not_in(kinds)))):
        return True
    if read := _READERS.get(str(column), _READERS.get(type(column.type))):
        try:
            for value in connection.scalars(sa.select(raw).where(raw.is_not(None))):
                read(value)
        except (ValueError, struct.error, zlib.error):
            return True
    return False
