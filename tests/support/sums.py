"""Right and wrong arithmetic in NumPy, from which the tests of the group drivers build their kernels."""

import numpy as np

from opsweep.records import Status

from .judging import status_of

F = np.float32


def sequential(x):
    return np.cumsum(x, -1, F)[..., -1:]


def pairwise(x):
    return np.ascontiguousarray(x).sum(-1, F, keepdims=True)


def in_lanes(x):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 8)])
    return sequential(np.cumsum(padded.reshape(*x.shape[:-1], -1, 8), -2, F)[..., -1, :])


def ascending(x):
    return sequential(np.sort(x))


def descending(x):
    return sequential(np.sort(x)[..., ::-1])


ORDERS = (sequential, pairwise, in_lanes, ascending, descending)  # each sums the last axis in f32


def in_f16(x):
    return np.cumsum(x, -1, np.float16)[..., -1:].astype(F)


def without_last(x):
    return pairwise(x[..., :-1])


def tf32(x):
    """Round to 10 bits of mantissa, which is the widest of the narrow types."""
    rounded = ((np.array(x, F).view(np.uint32) + 0x1000) & 0xFFFFE000).view(F)
    return np.where(np.isfinite(rounded) & np.isfinite(x), rounded, x)


def unnoticed(line, kernel, faults):
    """The faults that the check misses. `kernel(fault)` is for `status_of`, and `kernel("")` must pass."""
    assert status_of(line, kernel("")) is Status.PASSED
    return [fault for fault in faults if status_of(line, kernel(fault)) is not Status.FAILED]
