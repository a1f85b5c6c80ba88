"""Read YAML into text, lists and mappings that remember their file and line.

Every scalar stays text: YAML's own typing would read `2:3` as 123, `0x16` as 22 and `no` as false.
"""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from opsweep.errors import InputError, quoted
from opsweep.files import MEGABYTE, read_text

MAX_FILE_BYTES = 50 * MEGABYTE
MAX_DEPTH = 30
MAX_REPEATED = 5_000_000  # characters that aliases add, counting one more for each value
# Text that is pasted from a web page or a chat brings these. YAML takes them for letters.
ODD_SPACE = re.compile(r"(?m)^[ -]*(?:[\w-]+: *)?([\u00a0\u2000-\u200b\u202f\u2060\u3000])")


class Text(str):
    place: str


class Items(list["Node"]):
    place: str


class Table(dict[str, "Node"]):
    """Its keys are `Text`."""

    place: str


Node = Text | Items | Table


def text_at(value: str, place: str) -> Text:
    text = Text(value)
    text.place = place
    return text


def place_of(node: object) -> str:
    return str(getattr(node, "place", ""))


def as_list(node: Node) -> list[Node]:
    return node if isinstance(node, Items) else [node]


def as_text(node: Node, what: str) -> Text:
    if not isinstance(node, Text):
        hint = "; a colon with a space after it starts a mapping" * isinstance(node, Table)
        raise InputError(f"{node.place}: {what} must be a plain value{hint}")
    return node


def as_table(node: Node, what: str) -> Table:
    """The mapping, with its keys in lower case and with dashes for underscores."""
    if not isinstance(node, Table):
        found = f", not {quoted(node)}" if isinstance(node, Text) else ""
        raise InputError(f"{node.place}: {what} must be a mapping of `key: value` lines{found}")
    table = Table()
    table.place = node.place
    for key, value in node.items():
        _put(table, text_at(key.lower().replace("_", "-").removeprefix("--"), place_of(key)), value)
    return table


def _put(table: Table, key: Text, value: Node) -> None:
    if key in table:
        first = next(place_of(other) for other in table if other == key).rpartition(":")[2]
        raise InputError(f"{key.place}: duplicate key {quoted(key)}; the first is on line {first}")
    table[key] = value


def read_yaml(path: Path, text: str | None = None) -> Node:
    """A given `text` stands for the file's."""
    text = read_text(path, MAX_FILE_BYTES) if text is None else text
    if not text.isascii() and (odd := ODD_SPACE.search(text)):
        line, name = text.count("\n", 0, odd.end()) + 1, unicodedata.name(odd[1]).lower()
        raise InputError(f"{path}:{line}: U+{ord(odd[1]):04X}, {name}, is no space to YAML; type a plain one")
    try:
        events = yaml.parse(text, Loader=yaml.CSafeLoader)
        builder = _Builder(path, events)
        documents = [
            builder.build(next(events), 0).node
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        begun = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        hint = _hint("".join(text.split("\n")[mark.line :][:1])) if mark else ""
        raise InputError(f"{path}:{mark.line + 1 if mark else 1}: {error.problem}{begun}{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    documents = [document for document in documents if document != ""]
    if not documents:
        raise InputError(f"{path}: the file is empty")
    if len(documents) > 1:
        raise InputError(f"{documents[1].place}: a second document begins here; a batch is one")
    return documents[0]


def _hint(line: str) -> str:
    if line.lstrip().startswith("```"):
        return "; remove the backticks, which are Markdown's and no part of the batch"
    return "; YAML is indented with spaces, never tabs" * bool(re.match(r"[ -]*\t", line))


class _Built(NamedTuple):
    """A node, with the characters and the levels of nesting that it has once its aliases are expanded."""

    node: Node
    size: int
    height: int


class _Builder:
    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self.path, self.events = path, events
        self.anchors: dict[str, _Built] = {}
        self.repeated = 0

    def build(self, event: yaml.Event, depth: int) -> _Built:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark
        place = f"{self.path}:{event.start_mark.line + 1}"
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        if isinstance(event, yaml.ScalarEvent):
            built = _Built(_scalar(event, place), 1 + len(event.value), 0)
        else:
            built = self._collection(event, place, depth)
        if event.anchor:
            self.anchors[event.anchor] = built
        return built

    def _alias(self, anchor: str, place: str, depth: int) -> _Built:
        if not (built := self.anchors.get(anchor)):
            raise InputError(f"{place}: no finished anchor &{anchor} comes before this alias")
        self.repeated += built.size
        if self.repeated > MAX_REPEATED:
            raise InputError(f"{place}: its aliases add over {MAX_REPEATED:,} characters to the file")
        _refuse_too_deep(depth + built.height, place)
        return built

    def _collection(self, event: yaml.NodeEvent, place: str, depth: int) -> _Built:
        _refuse_too_deep(depth + 1, place)
        items, size, height = Items(), 1, 1
        items.place = place
        while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
            built = self.build(inner, depth + 1)
            items.append(built.node)
            size, height = size + built.size, max(height, 1 + built.height)
        return _Built(items if isinstance(event, yaml.SequenceStartEvent) else _table(items), size, height)


def _refuse_too_deep(depth: int, place: str) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{place}: nested more than {MAX_DEPTH} deep")


def _scalar(event: yaml.ScalarEvent, place: str) -> Text:
    if "\0" in event.value:  # no file name, command or database can hold one
        raise InputError(f"{place}: {quoted(event.value)} holds a NUL")
    return text_at("" if event.value in ("~", "null") and not event.style else event.value.strip(), place)


def _table(keys_and_values: Items) -> Table:
    table = Table()
    table.place = keys_and_values.place
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        _put(table, as_text(key, "a key"), value)
    for merged in as_list(table.pop("<<")) if "<<" in table else []:
        if not isinstance(merged, Table):
            raise InputError(f"{merged.place}: `<<` takes a mapping")
        table.update({key: value for key, value in merged.items() if key not in table})
    return table
