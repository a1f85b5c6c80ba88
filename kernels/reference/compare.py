"""Judge one output against its reference."""

from dataclasses import replace

import numpy as np

from ..spec.dtypes import Array, convert, is_integer
from ..spec.expected import Expected

F32_BELOW_S32_MAX = 2_147_483_520  # where a conversion that clamps in f32 tops out
F32_TINY = 2.0**-126  # results below this may be flushed to zero
MIN_SIZE_TO_MISTRUST = 10
BLOCK = 8192  # elements judged at a time, so that the wide copies of them stay in cache


def wrong_elements(got: Array, expected: Expected, dtype: str) -> tuple[Array, ...]:
    """The indices of the elements of `got` that are out of tolerance, as `np.nonzero` gives them."""
    wrong = np.empty_like(got, bool)
    blocks = np.nditer(
        [got, np.broadcast_to(expected.values, got.shape), np.asarray(expected.absolute), wrong],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"], ["readonly"], ["readonly"], ["writeonly"]],
        buffersize=BLOCK,
    )
    with blocks, np.errstate(invalid="ignore", over="ignore"):
        for found, values, absolute, outside in blocks:
            outside[...] = found != convert(values, dtype, expected.rounding)
            if outside.any():
                outside &= ~_tolerated(found, replace(expected, values=values, absolute=absolute), dtype)
    if not wrong.any() or (expected.norm and _norm_error(got, expected, dtype) <= expected.norm):
        return (np.empty(0, np.intp),) * got.ndim
    return np.nonzero(wrong)


def _tolerated(got: Array, expected: Expected, dtype: str) -> Array:
    wide, found = expected.values.astype(np.float64, copy=False), got.astype(np.float64)
    slack = expected.absolute + expected.relative * np.abs(wide) + (0 if is_integer(dtype) else F32_TINY)
    slack[~np.isfinite(wide)] = 0
    low = convert(wide - slack, dtype, expected.rounding).astype(np.float64)
    high = convert(wide + slack, dtype, expected.rounding).astype(np.float64)
    if dtype == "s32":
        low = np.minimum(low, F32_BELOW_S32_MAX)
    passes: Array = (low <= found) & (found <= high)
    passes |= np.isnan(wide) & (is_integer(dtype) | np.isnan(found))  # NaN has no integer
    passes |= np.isinf(expected.absolute)  # nothing can be said here
    return passes


def _norm_error(got: Array, expected: Expected, dtype: str) -> float:
    wide = convert(np.broadcast_to(expected.values, got.shape), dtype, expected.rounding).astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return float(np.linalg.norm(got.astype(np.float64) - wide) / np.linalg.norm(wide))


def share_of_zeros(got: Array) -> float:
    return float(np.count_nonzero(got == 0) / got.size) if got.size >= MIN_SIZE_TO_MISTRUST else 0.0
