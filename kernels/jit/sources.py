"""Which source files a function's machine code can depend on."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PACKAGE_ROOT = Path(__file__).parents[3]
# A regular expression, since parsing every module would take longer than loading every kernel.
_IMPORT = re.compile(r"\n *(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)")


@cache
def source_digest(file: Path) -> str:
    """A digest of a module and of all that it imports, transitively, from opsweep or from beside itself."""
    found, waiting = {file}, [file]
    while waiting:
        waiting += (new := _read(waiting.pop())[1] - found)
        found |= new
    return hashlib.sha256(b"".join(sorted(_read(path)[0] for path in found))).hexdigest()[:24]


@cache
def _read(file: Path) -> tuple[bytes, frozenset[Path]]:
    source = file.read_text(encoding="utf-8")
    candidates = (
        path for module in _imported(file, source) for path in (Path(f"{module}.py"), module / "__init__.py")
    )
    digest = hashlib.sha256(f"{file.name}\n{source}".encode()).digest()
    return digest, frozenset(filter(Path.is_file, candidates))


def _imported(file: Path, source: str) -> Iterator[Path]:
    """Where each imported module would be, less its suffix."""
    for dots, package, names in _IMPORT.findall("\n" + source):
        members = re.findall(r"[\w.]+", re.sub(r"#.*", "", names))
        for module in [package] if dots or package else members:
            if dots:
                root = file.parents[len(dots) - 1]
            else:
                root = _PACKAGE_ROOT if module.partition(".")[0] == "opsweep" else file.parent
            yield (place := root.joinpath(*module.split(".")))
            if place.is_dir():
                yield from (place / member for member in members)
