"""The shape that ends a problem's line: `2x16x7x7`, `8x4:4x2` or `mb2ic16ih7`."""

import re
from collections.abc import Collection

from ...errors import InputError, quoted, unknown

MAX_RANK = 12


class Dims(tuple[int, ...]):
    """Sizes, written `2x16x7x7`."""

    def __str__(self) -> str:
        return "x".join(map(str, self))


class DimsList(tuple[Dims, ...]):
    """One `Dims` for each of several tensors, written `8x4:4x2`."""

    def __str__(self) -> str:
        return ":".join(map(str, self))


def dims(text: str) -> Dims:
    sizes = text.lower().split("x")
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        raise InputError(f"{quoted(text)} is not a shape such as 2x16x7x7")
    if len(sizes) > MAX_RANK:
        raise InputError(f"{quoted(text)} has {len(sizes)} dims; the limit is {MAX_RANK}")
    return Dims(map(int, sizes))


def dims_list(text: str) -> DimsList:
    """Later shapes are padded on the right with 1s to the first one's rank."""
    shapes = [dims(part) for part in text.split(":")]
    rank = len(shapes[0])
    if any(len(shape) > rank for shape in shapes):
        raise InputError(f"in {quoted(text)} a later shape has more dims than the first")
    return DimsList(Dims(shape + (1,) * (rank - len(shape))) for shape in shapes)


def strides(text: str) -> DimsList:
    """The `--strides` option: element strides for each tensor, where an empty field leaves it to the tag."""
    if not text.strip(":"):
        return DimsList()
    return DimsList(dims(part) if part else Dims() for part in text.split(":"))


def keyed(text: str, keys: Collection[str]) -> dict[str, str]:
    """Split `mb2_ic16ih7` into keys and the text of their numbers. The last of a repeated key wins."""
    pair = re.compile(r"([a-z]+)(-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)_?")
    values, position, text = {}, 0, text.lower()
    while position < len(text):
        if not (match := pair.match(text, position)):
            raise InputError(f"in {quoted(text)}, {quoted(text[position:])} is not a key with a number")
        if match[1] not in keys:
            raise InputError(f"in {quoted(text)}, {unknown('key', match[1], keys)}")
        values[match[1]], position = match[2], match.end()
    return values


def split_label(descriptor: str) -> tuple[str, str]:
    """Split `2x16_n"res2a*3"` into the shape and its label, which keeps its quotes."""
    match = re.match(r"(.*?[0-9])_?n(?![0-9])(.*)", descriptor, re.DOTALL)
    return (match[1], match[2]) if match else (descriptor, "")
