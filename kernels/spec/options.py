"""How a driver declares an option, and the parsers of plain values."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import InputError, quoted, unknown

T = TypeVar("T")
F32_LEAST, F32_MOST = 1.4e-45, 3.4028235e38  # in magnitude


@dataclass(frozen=True)
class Option:
    name: str  # benchdnn's spelling, without the dashes in front
    field: str
    parse: Callable[[str], Any]
    default: Any
    always: bool  # benchdnn's reproducers print it even at its default
    whole: bool  # commas belong to the value, and do not list alternatives
    aliases: tuple[str, ...]


def option(
    parse: Callable[[str], T],
    default: str,
    *,
    name: str = "",
    always: bool = False,
    whole: bool = False,
    aliases: tuple[str, ...] = (),
) -> T:
    """Declare a field of a problem as an option.

    `parse` raises ValueError for bad text, and returns a bool, a number, or something hashable whose
    `str` it can parse again. `name` defaults to the field's, with dashes for underscores.
    """
    value = parse(default)
    declared = Option(name, "", parse, value, always, whole, aliases)
    return dataclasses.field(default=value, metadata={"option": declared})


def show(value: object) -> str:
    """The canonical text of an option's value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")  # the sum turns -0 into 0
    return str(value)


class Choice:
    """A parser of one word out of several, in any letter case."""

    def __init__(self, kind: str, *words: str, aliases: Mapping[str, str] | None = None) -> None:
        self.kind, self.words, self.aliases = kind, words, dict(aliases or {})
        spellings = {word: word for word in words} | self.aliases
        self._by_lower = {spelling.lower(): word for spelling, word in spellings.items()}

    def __call__(self, text: str) -> str:
        if text.lower() not in self._by_lower:
            raise InputError(unknown(self.kind, text, filter(None, self.words)))
        return self._by_lower[text.lower()]


_truth = Choice(
    "truth value",
    "true",
    "false",
    aliases={"1": "true", "yes": "true", "on": "true", "0": "false", "no": "false", "off": "false"},
)
direction = Choice("direction", "FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")


def boolean(text: str) -> bool:
    return _truth(text) == "true"


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise InputError(f"{quoted(text)} is not a whole number of at most 18 digits")
    return int(text)


def natural(text: str) -> int:
    if (value := integer(text)) < 0:
        raise InputError(f"{quoted(text)} is negative")
    return value


def number(text: str) -> float:
    """A decimal number, or a fraction such as 1/8, that an f32 can hold. C's `f` suffix is allowed."""
    top, slash, bottom = re.sub(r"(?<=[0-9.])f$", "", text).partition("/")
    try:
        value = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{quoted(text)} is not a finite number")
    if value and not F32_LEAST <= abs(value) <= F32_MOST:
        raise InputError(f"{quoted(text)} is beyond the range of f32")
    return value


def word(text: str) -> str:
    """Free text that can stand in a problem's line."""
    if " " in text or not text.isprintable():
        raise InputError(f"{quoted(text)} holds a space, or a character that cannot be printed")
    return text
