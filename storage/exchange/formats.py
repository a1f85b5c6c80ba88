"""Write rows as CSV, JSON or Parquet, a chunk at a time."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import IO, Any

from ...errors import InputError
from ..database import Row, chunks

# A spreadsheet takes a cell that begins with one of these for a formula. Every problem begins with a dash.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
PARQUET_ROWS = 20_000


def plain(value: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return float(value) if isinstance(value, Decimal) else str(value)


def write_json(rows: Iterable[Row], file: IO[str]) -> int:
    """One array of objects, one to a line."""
    encoder, count = json.JSONEncoder(default=plain, allow_nan=False), 0
    for count, row in enumerate(rows, 1):
        try:
            line = encoder.encode(row)
        except ValueError:  # JSON has no NaN or infinity
            nulls = {
                key: None for key, value in row.items() if isinstance(value, float) and not isfinite(value)
            }
            line = encoder.encode(row | nulls)
        file.write(f"{'[' if count == 1 else ','}\n{line}")
    file.write("\n]\n" if count else "[]\n")
    return count


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) else value
    return value if value is None or isinstance(value, int | float) else plain(value)


@dataclass(frozen=True)
class _UnixLines:
    """Before Python 3.13, `csv` quotes a carriage return only if its own lines end in one. So they do, and
    this takes it off. Unquoted, it would start a row whose first cell could be a formula.
    """

    file: IO[str]

    def write(self, line: str) -> None:
        self.file.write(line[:-2] + "\n")


def write_csv(rows: Iterable[Row], file: IO[str], columns: Sequence[str] = ()) -> int:
    """Text that a spreadsheet would run gets an apostrophe in front, which `opsweep import` takes off."""
    writer, count = csv.writer(_UnixLines(file), lineterminator="\r\n"), 0
    for count, row in enumerate(rows, 1):
        if count == 1:
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
    if columns and not count:
        writer.writerow(columns)
    return count


def write_parquet(rows: Iterable[Row], file: IO[bytes], types: Mapping[str, type]) -> int:
    """`types` gives the columns' Python types, where they are known. Others are taken from the first rows."""
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    arrow = {
        int: pa.int64(),
        float: pa.float64(),
        bool: pa.bool_(),
        str: pa.string(),
        bytes: pa.binary(),
        datetime: pa.timestamp("us", "UTC"),
    }
    known = pa.schema({name: arrow[kind] for name, kind in types.items()})
    writer, count = None, 0
    try:
        for chunk in chunks(rows, PARQUET_ROWS):
            table = pa.Table.from_pylist(chunk, known if types else None)
            if writer is None:  # a column with no value yet can take any later one as text
                fields = [
                    field.with_type(pa.string()) if field.type == pa.null() else field
                    for field in table.schema
                ]
                writer = pq.ParquetWriter(
                    file, pa.schema(fields), compression="zstd", write_page_checksum=True
                )
            writer.write_table(table.cast(writer.schema))
            count += len(chunk)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"a column changes its type, which Parquet cannot hold; CAST it in the query ({error})"
        ) from None
    finally:
        (writer or pq.ParquetWriter(file, known)).close()
    return count


def column_types(columns: Iterable[Any]) -> dict[str, type]:
    """For `write_parquet`, from a query's or a table's columns."""
    kinds = {column.name: getattr(column.type, "impl", column.type).python_type for column in columns}
    return {
        str(name): kind if kind in (int, float, bool, bytes, datetime) else str
        for name, kind in kinds.items()
    }
