"""Read benchdnn's command line and batch files: words that set options, and descriptors that use them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from opsweep.errors import InputError, at, quoted
from opsweep.files import read_text
from opsweep.kernels.harness.registry import OTHER_BENCHDNN_DRIVERS, Registry
from opsweep.kernels.spec.problem import Problem, parse_descriptor
from opsweep.patterns import regular_expression

from .grid import Axis, ProblemGrid, axes_of, field_values, split_list
from .yaml_tree import MAX_FILE_BYTES

MAX_DEPTH = 50
MAX_INCLUDES = 10_000
MAX_WORDS = 5_000_000  # with includes expanded
# Options of the program, not of a driver. They are legal anywhere, and `--reset` keeps them.
GLOBALS = {
    *("mode", "max-ms-per-prb", "fix-times-per-prb", "cold-cache", "perf-template", "repeats-per-prb"),
    *("start", "canonical", "check-ref-impl", "engine", "summary", "global-impl", "global-skip-impl"),
    *("allow-enum-tags-only", "allow-unimpl", "verbose", "mem-check", "fast-ref", "fast-ref-gpu"),
    *("cpu-isa-hints", "mode-modifier", "ctx-init", "ctx-exe", "memory-kind", "stream-kind", "num-streams"),
    *("attr-same-pd-check", "execution-mode", "buffer-prefix"),
}
# Each of these pairs is one filter, so the later option wins.
_OPPOSITE_FILTERS = {"skip_impl": "only_impl", "only_impl": "skip_impl"}
_POSIX_CLASSES = {
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "A-Za-z",
    "alnum": "A-Za-z0-9",
    "space": " ",
}


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    place: str


@dataclass(frozen=True, slots=True)
class Line:
    """A descriptor, with the options in force where it appeared."""

    grid: ProblemGrid
    globals: Mapping[str, Word]


def is_batch_file(path: str | Path) -> bool:
    """A pipe counts as a file. `Path.exists` would raise for a name that is too long."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def _is_include(word: Word) -> bool:
    return word.text.startswith("--batch=")


def split_words(text: str, path: Path) -> list[Word]:
    return [Word(sys.intern("".join(pieces)), place) for pieces, place in _pieces(text, path)]


def _pieces(text: str, path: Path) -> Iterator[tuple[list[str], str]]:
    """Each word in the pieces that backslashes join, with its place."""
    pieces: list[str] = []
    began, is_continued = "", False
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}:{number}"
        for token in line.split():
            if token.startswith("#"):
                break
            piece = token.removesuffix("\\")
            if pieces and (is_continued or token == "\\"):
                pieces.append(piece)
            elif piece:
                if pieces:
                    yield pieces, began
                pieces, began = [piece], place
            is_continued = token.endswith("\\")
    if pieces:
        yield pieces, began


def posix_basic(pattern: str) -> re.Pattern[str]:
    """In a basic regular expression, `(){}+?|` are special only after a backslash."""

    def swap(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "[":
            for name, members in _POSIX_CLASSES.items():
                token = token.replace(f"[:{name}:]", members)
            return token
        return token if token[-1] not in "(){}+?|" else token[1:] or f"\\{token}"

    translated = re.sub(r"\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|[(){}+?|]", swap, pattern)
    return regular_expression(re.sub(r"^\*", r"\\*", translated))


@dataclass
class Reader:
    """The options in force, which words set from left to right. Included files share and change them."""

    registry: Registry
    driver: type[Problem] | None = None
    folders: list[Path] = field(default_factory=list)  # where batch files have been found, oldest first
    globals: Mapping[str, Word] = field(default_factory=dict)
    unused: Word | None = None  # the first option since the last descriptor
    _values: dict[str, list[Any]] = field(default_factory=dict)
    _set_by: dict[str, str] = field(default_factory=dict)  # the option that last set each field
    _axes: tuple[Axis, ...] | None = None  # made from `_values`, and shared until they change
    _settings: dict[tuple[str, str], dict[str, list[Any]]] = field(default_factory=dict)  # by name and text
    _known_axes: dict[tuple[int, ...], tuple[Axis, ...]] = field(default_factory=dict)
    _match: re.Pattern[str] | None = None
    _files: dict[Path, list[list[Word]]] = field(default_factory=dict)  # split at each `--batch`
    _includes: int = 0
    _words: int = 0

    def read(self, words: Iterable[Word]) -> Iterator[Line]:
        for word in words:
            if _is_include(word):
                yield from self.read_file(self._find(word, ()))
                continue
            with at(word.place):
                line = self._take(word)
            if line:
                yield line

    def read_file(self, path: Path) -> Iterator[Line]:
        """Find all includes before parsing, so that a cycle or an oversized batch is refused at once."""
        return self.read(chain.from_iterable(list(self._segments(path, ()))))

    def _segments(self, path: Path, including: tuple[Path, ...]) -> Iterator[list[Word]]:
        if path.parent not in self.folders:
            self.folders.append(path.parent)
        if path not in self._files:
            words = split_words(read_text(path, MAX_FILE_BYTES), path)
            self._files[path] = [list(segment) for _, segment in groupby(words, _is_include)]
        opened = (*including, path.resolve())
        for segment in self._files[path]:
            self._words += len(segment)
            if self._words > MAX_WORDS:
                raise InputError(f"{opened[0]}: with its includes spelt out, it has over {MAX_WORDS:,} words")
            if _is_include(segment[0]):
                yield from (
                    inner for word in segment for inner in self._segments(self._find(word, opened), opened)
                )
            else:
                yield segment

    def _find(self, word: Word, opened: tuple[Path, ...]) -> Path:
        name = word.text.removeprefix("--batch=")
        tried = [Path(name), *(folder / name for folder in self.folders)]
        if self.driver:
            tried.append(Path("inputs", self.driver.driver, name))
        self._includes += 1
        with at(word.place):
            if not (path := next(filter(is_batch_file, tried), None)):
                places = ", ".join(dict.fromkeys(str(path.parent) for path in tried))
                raise InputError(f"no batch file {quoted(name)} in {places}")
            if path.resolve() in opened:
                raise InputError(f"include cycle: {' > '.join(file.name for file in [*opened, path])}")
            if len(opened) >= MAX_DEPTH or self._includes > MAX_INCLUDES:
                raise InputError(f"the limit is {MAX_INCLUDES:,} includes, {MAX_DEPTH} deep")
        return path

    def _take(self, word: Word) -> Line | None:
        name, equals, text = word.text.removeprefix("--").partition("=")
        if re.fullmatch(r"-v[0-9]+", word.text):
            return None
        if word.text.startswith("--") and name in GLOBALS:
            if not equals:  # the value that follows might be read as a shape
                raise InputError(f"--{name} needs a value, as in --{name}=VALUE")
            self.globals = {**self.globals, name: Word(text, word.place)}
        elif word.text.startswith("--") and not equals and name != "reset":
            self._choose_driver(name)
        elif self.driver is None:
            raise InputError(
                f"name a driver, such as --{self.registry.driver_names[0]}, before {quoted(word.text)}"
            )
        elif word.text.startswith("--"):
            self._set(self.driver, name, text)
            self.unused = self.unused or word
        else:
            shape, label = parse_descriptor(self.driver, word.text)
            self._axes, self.unused = self._axes or self._shared_axes(self.driver), None
            return Line(ProblemGrid(self.driver, shape, label, self._axes, match=self._match), self.globals)
        return None

    def _shared_axes(self, driver: type[Problem]) -> tuple[Axis, ...]:
        """A long file repeats its options on every line. The lists of values all live in `_settings`."""
        if (key := tuple(map(id, self._values.values()))) not in self._known_axes:
            self._known_axes[key] = axes_of(driver, self._values)
        return self._known_axes[key]

    def _choose_driver(self, name: str) -> None:
        if self.driver and name not in (*self.registry.driver_names, *OTHER_BENCHDNN_DRIVERS):
            field_values(self.driver, name, [""])  # raises for an unknown option
            raise InputError(f"--{name} needs a value, as in --{name}=VALUE")
        chosen = self.registry.driver(name)
        if self.driver and chosen is not self.driver:
            raise InputError(f"the driver is {self.driver.driver} already, and cannot change to {name}")
        self.driver = chosen

    def _set(self, driver: type[Problem], name: str, text: str) -> None:
        self._axes = None
        if name == "reset":
            self._values, self._match = {}, None
        elif name == "match":
            self._match = posix_basic(text) if text else None
        else:
            if (name, text) not in self._settings:
                self._settings[name, text] = field_values(driver, name, split_list(driver, name, text))
            values = self._settings[name, text]
            for rival in values.keys() & _OPPOSITE_FILTERS.keys():
                self._values.pop(_OPPOSITE_FILTERS[rival], None)
            # A new `--attr` replaces all of the one before, even the parts that it does not name.
            kept = {field: old for field, old in self._values.items() if self._set_by[field] != name}
            self._values = kept | values
            self._set_by |= dict.fromkeys(values, name)
