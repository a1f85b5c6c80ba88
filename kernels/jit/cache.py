"""Machine code on disk: one file for each variant, named by all that went into it.

Loading a variant needs LLVM's linker but not numba, which is imported only to compile.
"""

import hashlib
import os
import threading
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
from .sources import stamp

_DIGEST_BYTES = hashlib.sha256().digest_size
_loading = threading.Lock()


def _toolchain() -> str:
    numba = find_spec("numba")
    assert numba and numba.origin
    version = Path(numba.origin).with_name("_version.py").read_text(encoding="utf-8")
    return repr(
        (version, llvmlite.__version__, target.TRIPLE, target.CPU, target.FEATURES, stamp(Path(__file__)))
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
            _write(file, code)
        _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
        _linker().finalize_object()
        return int(_linker().get_function_address(symbol))


def _checksum(file: Path, code: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + code).digest()


def _read(file: Path) -> bytes:
    """Nothing, if the file is missing or damaged."""
    try:
        stored = file.read_bytes()
    except OSError:
        return b""
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _checksum(file, code) else b""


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
