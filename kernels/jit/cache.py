"""Machine code on disk: one file for each variant, named by a hash of all that its code depends on.

Loading a variant needs LLVM's linker but not numba, which is imported only to compile.
"""

import hashlib
import os
import re
import threading
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ...paths import cache_folder
from . import target
from .functions import Compiled
from .sources import source_digest

DAY = 24 * 3600
MAX_IDLE_DAYS = 30  # an entry that nobody has loaded for this long is evicted
_ENTRY_NAME = re.compile(r"\w+_[0-9a-f]{32}(\.\d+)?")  # with the suffix of a write that was interrupted
_DIGEST_BYTES = hashlib.sha256().digest_size
_loading = threading.Lock()


def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba and numba.origin
    version = Path(numba.origin).with_name("_version.py").read_text(encoding="utf-8")
    return repr(
        (
            version,
            llvmlite.__version__,
            target.TRIPLE,
            target.CPU,
            target.FEATURES,
            source_digest(Path(__file__)),
        )
    )


_TOOLCHAIN = _toolchain()


@cache
def _linker() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())


@cache
def address_of(function: Compiled, kinds: tuple[Any, ...], result: Any, constants: tuple[Any, ...]) -> int:
    """Where one variant of a function starts, with C's calling convention. Compiles it if need be."""
    key = repr((function, kinds, result, constants))
    if " at 0x" in key:
        raise TypeError(f"a constant needs a repr that says what it holds: {constants}")
    symbol = f"{function.python.__name__}_{hashlib.sha256((key + _TOOLCHAIN).encode()).hexdigest()[:32]}"
    file = cache_folder() / "kernels" / symbol
    with _loading:
        if not (code := _read(file)):
            from .compiler import machine_code

            code = machine_code(symbol, function, kinds, result, constants)
            _evict_idle_entries(file.parent)
            _write(file, code)
        _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
        _linker().finalize_object()
        return int(_linker().get_function_address(symbol))


def _checksum(file: Path, code: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + code).digest()


def _read(file: Path) -> bytes:
    """The entry's code, or no bytes if it is missing or damaged. Its modification time records the use."""
    try:
        stored = file.read_bytes()
    except OSError:
        return b""
    with suppress(OSError):  # the folder may be read-only
        if _idle_days(file) > 1:
            os.utime(file)
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _checksum(file, code) else b""


def _idle_days(file: Path) -> float:
    return (time.time() - file.stat().st_mtime) / DAY


@cache
def _evict_idle_entries(folder: Path) -> None:
    """Runs once in a process, and only if it compiles. A racing reader at worst compiles its entry again."""
    for file in folder.glob("*"):
        with suppress(OSError):
            if _ENTRY_NAME.fullmatch(file.name) and _idle_days(file) > MAX_IDLE_DAYS:
                file.unlink()


def _write(file: Path, code: bytes) -> None:
    """Racing writers need no lock: a rename is atomic, and the checksum catches all else."""
    draft = file.with_suffix(f".{os.getpid()}")
    with suppress(OSError):  # a full or read-only disk only costs the next process a compilation
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(file, code) + code)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
