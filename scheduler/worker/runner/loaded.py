"""Which code a runner has loaded. The runner lists the files, and its parent reads each of them once."""

import hashlib
import os
import re
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import opsweep
from opsweep.paths import cache_folder

from .messages import LoadedFiles

DIGEST_CHARACTERS = 12
# A line of /proc/self/maps. The name leaves out the version, which an upgrade may change.
_SHARED_OBJECT = re.compile(r" r.x. .*? (/.*/([^/\n]+?\.so)(?:\.[\d.]+)?(?: \(deleted\))?)$", re.MULTILINE)
_NOT_UNDER_TEST = sys.stdlib_module_names | {"opsweep", "__main__", "__mp_main__"}

_opened: set[Path] = set()
_executed: set[Path] = set()


def record_opened_files() -> None:
    """From now on, note the files that Python code runs, or reads, such as a plugin's tuning table."""
    libraries = Path(opsweep.__file__).parent, sysconfig.get_path("stdlib"), *site.getsitepackages()
    skipped = tuple(f"{folder}/" for folder in ("/proc", "/sys", "/dev", *libraries))
    # All of our cache but the code that is unpacked there, as a control must show that it found its files.
    cached = re.compile(rf"{re.escape(str(cache_folder()))}/(?!code/\w+/tree/(?!opsweep/))")

    def note(files: set[Path], name: str | Path) -> None:
        file = str(Path(name).absolute())
        if not (file.startswith(skipped) or cached.match(file)) and os.path.isfile(file):  # noqa: PTH113
            files.add(Path(file))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            note(_executed, getattr(arguments[0], "co_filename", ""))
        elif event == "open" and isinstance(arguments[0], str | Path):
            is_import = "importlib" in sys._getframe(1).f_code.co_filename
            if not (is_import or arguments[2] & os.O_ACCMODE):
                note(_opened, arguments[0])

    sys.addaudithook(hook)


def loaded_files() -> LoadedFiles:
    """This process's shared objects, its packages and modules outside the standard library, and its data."""
    paths: dict[str, set[str]] = defaultdict(set)
    for file in list(_opened):
        paths[file.name].add(str(file))
    for path, name in _SHARED_OBJECT.findall(os.fsdecode(Path("/proc/self/maps").read_bytes())):
        if "/lib-dynload/" not in path:
            paths[name].add(path)
    for name, module in list(sys.modules.items()):
        if name == "opsweep.kernels" or not ("." in name or name in _NOT_UNDER_TEST):
            members = getattr(module, "__dict__", {})  # a lazy module would answer any other attribute
            if "__path__" in members:
                paths[name].update(members["__path__"])
            elif (source := str(members.get("__file__"))).endswith(".py"):
                paths[Path(source).name].add(source)
    # A module that is loaded by its path need not be in `sys.modules`.
    known = {Path(path) for own in paths.values() for path in own}
    for file in list(_executed):
        if known.isdisjoint((file, *file.parents)):
            paths[file.name].add(str(file))
    return tuple(sorted((name, tuple(sorted(own))) for name, own in paths.items()))


def digest_of_files(paths: tuple[str, ...]) -> str:
    """Of their contents alone, since a control may lie in another folder than on its own night."""
    parts = sorted({_file_digest(file) for path in paths for file in _files_in(Path(path))})
    return hashlib.sha256(b"".join(parts)).hexdigest()[:DIGEST_CHARACTERS]


def digest_of_value(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:DIGEST_CHARACTERS]


def _files_in(path: Path) -> Iterator[Path]:
    """A package counts with all its modules, as those that are imported depend on the cases that have run."""
    return path.rglob("*.py") if os.path.isdir(path) else iter([path])  # noqa: PTH112 - it never raises


def _file_digest(file: Path) -> bytes:
    try:
        status = file.stat()
        return _read_digest(file, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:  # deleted or replaced since it was loaded
        return b"gone"


@lru_cache(maxsize=2**16)
def _read_digest(file: Path, *_version: int) -> bytes:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").digest()
