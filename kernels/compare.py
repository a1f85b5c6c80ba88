"""Judge one output against its reference."""

from dataclasses import dataclass

import numpy as np

from .dtypes import Array, convert, is_integer

F32_BELOW_S32_MAX = 2_147_483_520  # where a conversion that clamps in f32 tops out
F32_TINY = 2.0**-126  # results below this may be flushed to zero
MIN_SIZE_TO_MISTRUST = 10


@dataclass(frozen=True)
class Expected:
    """A reference output in wide precision and logical order, before conversion, with its tolerance.

    An element passes if some value within `absolute + relative * abs(value)` of the reference converts
    to it. So rounding to the output type needs no tolerance, and only a near tie admits both neighbours.
    """

    values: Array
    relative: float = 0.0
    absolute: float | Array = 0.0  # an array bounds each element's error, and broadcasts
    norm: float = 0.0  # where elements fail, a relative L2 error up to this still passes
    max_zeros: float = 0.9  # with a larger share of zeros, passing proves too little
    rounding: str = "nearest"


def wrong_elements(got: Array, expected: Expected, dtype: str) -> tuple[Array, ...]:
    """The indices of the elements of `got` that are out of tolerance, as `np.nonzero` gives them."""
    values = np.broadcast_to(expected.values, got.shape)
    differs = got != convert(values, dtype, expected.rounding)
    if not differs.any():
        return (np.empty(0, np.intp),) * got.ndim
    wide, found = values[differs].astype(np.float64), got[differs].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        slack = np.broadcast_to(expected.absolute, got.shape)[differs] + expected.relative * np.abs(wide)
        slack = np.where(np.isfinite(wide), slack + (0 if is_integer(dtype) else F32_TINY), 0)
        low = convert(wide - slack, dtype, expected.rounding).astype(np.float64)
        high = convert(wide + slack, dtype, expected.rounding).astype(np.float64)
    if dtype == "s32":
        low = np.minimum(low, F32_BELOW_S32_MAX)
    passes = (low <= found) & (found <= high)
    passes |= np.isnan(wide) & (is_integer(dtype) | np.isnan(found))  # NaN has no integer
    passes |= np.isinf(np.broadcast_to(expected.absolute, got.shape)[differs])  # nothing can be said here
    if expected.norm and not passes.all():
        passes |= _norm_error(got, convert(values, dtype, expected.rounding)) <= expected.norm
    differs[differs] = ~passes
    return np.nonzero(differs)


def _norm_error(got: Array, wanted: Array) -> float:
    wide = wanted.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return float(np.linalg.norm(got.astype(np.float64) - wide) / np.linalg.norm(wide))


def share_of_zeros(got: Array) -> float:
    return float(np.count_nonzero(got == 0) / got.size) if got.size >= MIN_SIZE_TO_MISTRUST else 0.0
