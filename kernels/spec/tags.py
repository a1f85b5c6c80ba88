"""The spellings of a layout: letter tags (`aBcd16b`), meta-tags (`aBx16b`) and aliases (`nChw16c`)."""

import re
from functools import lru_cache

from ...errors import Invalid, UnknownWord, quoted, unknown

LETTERS = "abcdefghijkl"
# An alias names the logical dims by these letters, in this order.
ALIAS_ORDERS = (
    *("x", "nc", "ncw", "nchw", "ncdhw"),
    *("oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"),
    *("tn", "tnc", "ldnc", "ldigo", "ldio", "ldgo"),
)
COMMON = (
    *("any", "abx", "axb", "xba", "aBx8b", "aBx16b", "nchw", "nhwc", "nChw8c", "nChw16c", "ncdhw", "ndhwc"),
    *("oihw", "hwio", "goihw", "hwigo", "OIhw16i16o", "OIhw4i16o4i"),
)
OPEN = ("any", "undef")  # the implementation chooses

_TAG = re.compile(r"([a-zA-Z]{1,13})((?:[1-9][0-9]{0,5}[a-z]){0,12})")
_BLOCK = re.compile(r"([0-9]+)([a-z])")


def split(text: str) -> tuple[str, list[tuple[int, str]]]:
    """The outer letters of a tag, and its blocks as (size, letter)."""
    match = _TAG.fullmatch(text)
    if not match:
        raise UnknownWord(unknown("layout tag", text, COMMON))
    return match[1], [(int(size), letter) for size, letter in _BLOCK.findall(match[2])]


def alias_order(text: str) -> str:
    """The logical order that an alias refers to, or "" for any other tag."""
    names = sorted(split(text)[0].lower())
    return next((order for order in ALIAS_ORDERS if sorted(order) == names), "")


def _without_alias(text: str) -> str:
    order = alias_order(text)
    letters = LETTERS[: len(order)]
    return text.translate(str.maketrans(order + order.upper(), letters + letters.upper()))


@lru_cache(maxsize=4096)
def tag(text: str) -> str:
    """Parse an option's tag. Its spelling is kept, as its meaning may depend on the rank."""
    if text.lower() in OPEN:
        return text.lower()
    if text.isalpha() and text.isupper():  # NCHW: without blocks, capitals can mean nothing else
        text = text.lower()
    outer, blocks = split(_without_alias(text))
    named = "".join(sorted(outer.lower().replace("x", "", 1)))
    if not named or not LETTERS.startswith(named):
        raise UnknownWord(unknown("layout tag", text, COMMON))
    if {letter.lower() for letter in outer if letter.isupper()} != {letter for _, letter in blocks}:
        hint = unknown("layout tag", text, COMMON)
        raise UnknownWord(f"the capitals and the blocks of {quoted(text)} name different dims: {hint}")
    return text


def tags(text: str) -> str:
    """Parse one tag for each of several tensors, joined by colons."""
    return ":".join(map(tag, text.split(":")))


@lru_cache(maxsize=4096)
def letter_tag(text: str, rank: int) -> str:
    """Spell a tag with one letter for each of `rank` dims."""
    outer, blocks = split(_without_alias(text))
    present = LETTERS[:rank]
    if "x" in outer:
        rest = LETTERS[max(len(outer) - 1, 2) : rank]
        outer = "".join(letter for letter in outer.replace("x", rest) if letter.lower() in present)
        blocks = [block for block in blocks if block[1] in present]
    if "".join(sorted(outer.lower())) != present:
        raise Invalid(f"tag {text} does not describe {rank} dims")
    return outer + "".join(f"{size}{letter}" for size, letter in blocks)


@lru_cache(maxsize=4096)
def canonical_tag(text: str, rank: int) -> str:
    """The one spelling that series keys use: `abx`, `axb`, or else letters."""
    if text in OPEN:
        return text
    try:
        letters = letter_tag(text, rank)
    except Invalid:
        return text  # the problem is listed as written, and ends as invalid
    return next((meta for meta in ("abx", "axb") if letter_tag(meta, rank) == letters), letters)
