"""Hand machine code to Python as a built-in function. A call through ctypes takes several times as long."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

from ..jit.functions import compiled, inline
from ..jit.values import I64, INDEX, Vec, call_named, index, ir
from .links import follow, link, linked
from .plans import Word, routine, word

METH_NOARGS = 4

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Call(NamedTuple):
    function: int
    first: int
    second: int
    result: int  # the address of the Python object to return: None


class _Handle(int):
    """A built-in function's `self`: the address of a call, whose memory it keeps alive."""

    call: Word


@inline
def _call_without_the_gil(handle: int, like: _Call) -> Any:
    call = linked(Vec(INDEX, call_named("PyLong_AsVoidPtr", I64, index(handle))), like)
    state = call_named("PyEval_SaveThread", I64)
    follow(call.function, call.first, call.second)
    call_named("PyEval_RestoreThread", ir.VoidType(), state)
    call_named("Py_IncRef", ir.VoidType(), index(call.result))
    return call.result


@compiled
def _enter(handle: int, null: _Call) -> Any:
    """The C entry point. Python passes NULL as its second argument, which only carries `_Call`'s type."""
    return _call_without_the_gil(handle, null)


@cache
def _method() -> _MethodDef:
    code = word(routine(_enter, 0, _Call(0, 0, 0, 0), returns=0))
    return _MethodDef(b"run", code.bits, METH_NOARGS, None)


def bound(function: Callable[..., None], first: Any, second: Any, /, **constants: Any) -> Callable[[], None]:
    """A Python callable that runs `function(first, second)`. Both are records or pointers, laid out now."""
    first, second = word(first), word(second)
    call = word(
        _Call(link(routine(function, first, second, **constants)), link(first), link(second), id(None))
    )
    handle = _Handle(call.bits)
    handle.call = call
    return cast(Callable[[], None], _new_function(ctypes.byref(_method()), handle, None))


def in_turn(runs: Sequence[Callable[[], None]]) -> Callable[[], None]:
    """One function to time that makes several launches, each after the last has ended."""

    def run_all() -> None:
        for run in runs:
            run()

    return runs[0] if len(runs) == 1 else run_all
