"""Element types, and the reference conversion to each."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import Unsupported
from .options import Choice

Array = NDArray[Any]


class _NumpyTypes(dict[str, np.dtype[Any]]):
    """Filled as it is used: ml_dtypes takes longer to import than all the rest of a runner."""

    def __missing__(self, name: str) -> np.dtype[Any]:
        if name == "bf16":
            return self.setdefault(name, np.dtype(import_module("ml_dtypes").bfloat16))
        return self.setdefault(name, np.dtype(f"{name[0].replace('s', 'i')}{int(name[1:]) // 8}"))


def type_name(element: np.dtype[Any]) -> str:
    return "bf16" if element.kind == "V" else f"{element.kind.replace('i', 's')}{8 * element.itemsize}"


NUMPY = _NumpyTypes()
TYPES = ("f32", "bf16", "f16", "s32", "s16", "s8", "u8")
# benchdnn's other types: a problem may name them, and then ends as unsupported.
LACKING = ("f64", "f8_e4m3", "f8_e5m2", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4", "s64")
FLOAT_DIGITS = {"f32": 24, "f16": 11, "bf16": 8}
F32_EPS = 2.0**-23

dtype = Choice("data type", *TYPES, *LACKING)
dtype_or_undef = Choice("data type", *dtype.words, "undef")


def require(*names: str) -> None:
    for name in names:
        if name in LACKING:
            raise Unsupported(f"data type {name}")


def is_integer(name: str) -> bool:
    return name[0] in "su"


def eps(name: str) -> float:
    """The gap between 1 and the next value; 0 for integers."""
    return 0.0 if is_integer(name) else 2.0 ** (1 - FLOAT_DIGITS[name])


def limits(name: str) -> tuple[float, float]:
    """The lowest and highest finite value."""
    if is_integer(name):
        return float(np.iinfo(NUMPY[name]).min), float(np.iinfo(NUMPY[name]).max)
    highest = (2 - eps(name)) * 2.0 ** (15 if name == "f16" else 127)
    return -highest, highest


def convert(values: ArrayLike, name: str, rounding: str = "nearest") -> Array:
    """Integers saturate and round (ties to even, or down); floats round and overflow to infinity."""
    wide = np.asarray(values)
    if wide.dtype == NUMPY[name]:
        return wide
    with np.errstate(over="ignore", invalid="ignore"):
        if not is_integer(name):
            return wide.astype(np.float32, copy=False).astype(NUMPY[name], copy=False)
        clamped = np.asarray(np.clip(wide.astype(np.float64, copy=False), *limits(name)))
        (np.floor if rounding == "down" else np.rint)(clamped, out=clamped)
        return clamped.astype(NUMPY[name])
