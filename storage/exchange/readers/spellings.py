"""Dates and numbers as people and spreadsheets write them.

A column is read one way throughout, or refused.
"""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import parser

from opsweep.errors import InputError, quoted

# A weekday or the time may come first.
_DAY_AND_MONTH = re.compile(
    r"(?<![0-9:./+-])([0-9]{1,2})([./-]|\.? )([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9:])"
)
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
YEARS = range(1971, 2200)


def read_dates(
    lines: Mapping[str, int], order: str | None, zone: tzinfo, place: Callable[[int], str]
) -> dict[str, datetime]:
    """The moment that each text means. `lines` gives the line on which each first stands."""
    numeric = {text: found for text in lines if (found := _DAY_AND_MONTH.search(text))}
    if order is None:
        # A 13 or more can only be a day, and a date with dots has its day first everywhere.
        day_first = any(
            int(found[1]) > 12 or (found[2][0] == "." and len(found[4]) == 4) for found in numeric.values()
        )
        month_first = any(int(found[3]) > 12 for found in numeric.values())
        order = "dmy" if day_first else "mdy" if month_first else None
    moments = {}
    for text, line in lines.items():
        found = numeric.get(text)
        if found and order is None and int(found[1]) != int(found[3]):
            raise InputError(
                f"{place(line)}: {quoted(text)} may have its day "
                "or its month first; pass --date-order dmy or mdy"
            )
        try:
            moment = _date(text, found, order == "dmy")
            if moment.year not in YEARS:
                raise ValueError
            moments[text] = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
        except (ValueError, ArithmeticError, OSError, parser.UnknownTimezoneWarning):
            as_read = f", read as {order}" * bool(found and order)
            raise InputError(
                f"{place(line)}: {quoted(text)} is not a date{as_read}; 2027-01-31T02:00+01:00 is one"
            ) from None
    return moments


def _date(text: str, numeric: re.Match[str] | None, day_first: bool) -> datetime:
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?|[0-9]{13}", text):  # Unix time, in seconds or milliseconds
        return datetime.fromtimestamp(float(text) / (1000 if text.isdigit() and len(text) == 13 else 1), UTC)
    if re.fullmatch(r"[3-7][0-9]{4}([.,][0-9]+)?", text):  # a spreadsheet's count of days
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if numeric:  # rewritten, as dateutil would quietly swap a day and a month that do not fit
        day, month = (numeric[1], numeric[3]) if day_first else (numeric[3], numeric[1])
        year = numeric[4] if len(numeric[4]) == 4 else f"20{numeric[4]}"
        date = datetime(int(year), int(month), int(day)).date()
        text = f"{text[: numeric.start()]}{date}{text[numeric.end() :]}"
    # People and JavaScript mean east by GMT+1, and dateutil reads west.
    text = re.sub(r"(?:GMT|UTC) ?(?=[-+][0-9])", "", text)
    with warnings.catch_warnings(action="error"):
        # With two defaults, a missing year, month or day shows as a difference.
        first, second = (
            parser.parse(text, default=datetime(2000 + 4 * n, 1 + 2 * n, 1 + n)) for n in range(2)
        )
    if first != second:
        raise ValueError
    return first


_BETWEEN_DIGITS = re.compile("(?<=[0-9])[ \u00a0\u202f'\u2019](?=[0-9]{3}(?![0-9]))")  # of thousands


def decimal_evidence(text: str) -> str | None:
    """The decimal mark that a number proves, if it proves one: 1,234 and 1.234 do not."""
    if ("," not in text and "." not in text) or re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", text):
        return None
    last = max(",.", key=text.rfind)
    return last if text.count(last) == 1 else ",."[last == ","]


def ambiguous(text: str, mark: str) -> str:
    return f"in {quoted(text)} the {mark} may mark decimals or thousands; pass --decimal comma or point"


def read_number(text: str, mark: str | None) -> float:
    """`mark` is the column's decimal mark, or None if nothing has shown which it is."""
    if mark is None and "," in text:
        raise InputError(ambiguous(text, "comma"))
    plain, grouping = _BETWEEN_DIGITS.sub("", text), "." if mark == "," else ","
    if grouping in plain and not re.fullmatch(
        rf"[1-9][0-9]{{0,2}}(\{grouping}[0-9]{{3}})+(\{mark}[0-9]*)?", plain
    ):
        raise InputError(f"{quoted(text)} has another decimal mark than the rest of its column")
    try:
        if "_" in plain:  # `float` would pass over it
            raise ValueError
        return float(plain.replace(grouping, "").replace(",", "."))
    except ValueError:
        raise InputError(f"{quoted(text)} is not a number") from None
