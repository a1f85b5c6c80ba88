"""Which code a runner has loaded. The runner lists the files, and its parent, which lives longer, reads them."""

import hashlib
import os
import re
import site
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import opsweep
from opsweep.paths import cache_folder

from .messages import LoadedFiles

_SHARED_OBJECT = re.compile(r" r.x. .*? (/.*/([^/\n]+?\.so)(?:\.[\d.]+)?(?: \(deleted\))?)$", re.MULTILINE)
DIGEST_CHARACTERS = 12

_opened: set[str] = set()


def record_opened_files() -> None:
    """From now on, note the files that Python code opens for reading, such as a plugin's tuning table."""
    ours = Path(opsweep.__file__).parent, cache_folder()
    skipped = tuple(f"{folder}/" for folder in ("/proc", "/sys", "/dev", *ours, *site.getsitepackages()))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str) and not arguments[2] & os.O_ACCMODE:
            path, is_import = os.path.abspath(arguments[0]), "importlib" in sys._getframe(1).f_code.co_filename
            if not (is_import or path.startswith(skipped)) and os.path.isfile(path):
                _opened.add(path)

    sys.addaudithook(hook)


def loaded_files() -> LoadedFiles:
    """This process's shared objects, its packages and modules outside the standard library, and its data."""
    paths: dict[str, set[str]] = defaultdict(set)
    for path in list(_opened):
        paths[os.path.basename(path)].add(path)
    for path, name in _SHARED_OBJECT.findall(os.fsdecode(Path("/proc/self/maps").read_bytes())):
        if "/lib-dynload/" not in path:
            paths[name].add(path)
    for name, module in list(sys.modules.items()):
        if name == "opsweep.kernels" or not (
            "." in name or name in sys.stdlib_module_names or name in ("opsweep", "__main__", "__mp_main__")
        ):
            members = getattr(module, "__dict__", {})  # not getattr, which a lazy module would answer
            if "__path__" in members:
                paths[name].update(members["__path__"])
            elif str(file := members.get("__file__")).endswith(".py"):
                paths[os.path.basename(str(file))].add(str(file))
    return tuple(sorted((name, tuple(sorted(own))) for name, own in paths.items()))


def digest_of_files(paths: tuple[str, ...]) -> str:
    """A package counts with all its modules, as those that are imported depend on the cases that have run."""
    parts = sorted({_file_digest(file) for path in paths for file in _files_in(path)})
    return hashlib.sha256(b"".join(parts)).hexdigest()[:DIGEST_CHARACTERS]


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))


def _file_digest(path: str) -> bytes:
    try:
        status = os.stat(path)
        return _read_digest(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:  # deleted or replaced since it was loaded
        return b"gone"


@lru_cache(maxsize=2**16)
def _read_digest(path: str, *_version: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
