"""Element types, and the reference conversion to each."""

import re
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import UnsupportedType
from .options import Choice

Array = NDArray[Any]


class DataType(NamedTuple):
    bits: int
    numpy: str  # its name in NumPy, or else in ml_dtypes
    supported: bool = True  # a problem with any other type is listed, and ends as unsupported


DATA_TYPES = {
    "f32": DataType(32, "float32"),
    "bf16": DataType(16, "bfloat16"),
    "f16": DataType(16, "float16"),
    "s32": DataType(32, "int32"),
    "s16": DataType(16, "int16"),
    "s8": DataType(8, "int8"),
    "u8": DataType(8, "uint8"),
    "f64": DataType(64, "float64", False),
    "f8_e4m3": DataType(8, "float8_e4m3fn", False),
    "f8_e5m2": DataType(8, "float8_e5m2", False),
    "f4_e2m1": DataType(4, "float4_e2m1fn", False),
    "f4_e3m0": DataType(4, "", False),
    "e8m0": DataType(8, "float8_e8m0fnu", False),
    "s4": DataType(4, "int4", False),
    "u4": DataType(4, "uint4", False),
    "u3": DataType(3, "", False),
    "u2": DataType(2, "uint2", False),
    "s64": DataType(64, "int64", False),
}
TYPES = tuple(name for name, known in DATA_TYPES.items() if known.supported)
LACKING = tuple(name for name in DATA_TYPES if name not in TYPES)
# Kernels also point to tables of unsigned words, which no tensor has.
_NUMPY_NAMES = {name: known.numpy for name, known in DATA_TYPES.items()} | {
    f"u{bits}": f"uint{bits}" for bits in (16, 32, 64)
}
F32_EPS = 2.0**-23
EXACT_IN_F32 = 2**24  # f32 holds every whole number up to this

dtype = Choice("data type", *DATA_TYPES)
dtype_or_undef = Choice("data type", *dtype.words, "undef")


def run_together(text: str) -> list[str]:
    """The types in an older `cfg`, such as `u8s8f32`. Some versions put colons between them."""
    return re.split(r":|(?<=[0-9])(?=[bfsu])", text) if text else []


def _library(name: str) -> Any:
    """NumPy if it has the type. ml_dtypes takes longer to import than all the rest of a runner."""
    return np if hasattr(np, _NUMPY_NAMES[name]) else import_module("ml_dtypes")


class _NumpyTypes(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        return self.setdefault(name, np.dtype(getattr(_library(name), _NUMPY_NAMES[name])))


NUMPY = _NumpyTypes()


@cache
def type_name(element: np.dtype[Any]) -> str:
    return {numpy: name for name, numpy in _NUMPY_NAMES.items()}[element.name]


def require(*names: str) -> None:
    for name in names:
        if name in LACKING:
            raise UnsupportedType(f"data type {name}")


def is_integer(name: str) -> bool:
    return name[0] in "su"


@cache
def eps(name: str) -> float:
    """The gap between 1 and the next value; 0 for integers."""
    return 0.0 if is_integer(name) else float(_library(name).finfo(NUMPY[name]).eps)


@cache
def limits(name: str) -> tuple[float, float]:
    """The lowest and highest finite value."""
    info = (_library(name).iinfo if is_integer(name) else _library(name).finfo)(NUMPY[name])
    return float(info.min), float(info.max)


def convert(values: ArrayLike, name: str, rounding: str = "nearest") -> Array:
    """Integers saturate and round (ties to even, or down); floats round and overflow to infinity."""
    wide = np.asarray(values)
    if wide.dtype == NUMPY[name]:
        return wide
    with np.errstate(over="ignore", invalid="ignore"):
        if not is_integer(name):
            return wide.astype(np.float32, copy=False).astype(NUMPY[name], copy=False)
        clamped = np.asarray(wide.astype(np.float64, copy=False).clip(*limits(name)))
        (np.floor if rounding == "down" else np.rint)(clamped, out=clamped)
        return clamped.astype(NUMPY[name])
