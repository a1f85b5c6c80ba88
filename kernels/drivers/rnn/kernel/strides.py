"""NumPy views as actions see them: a pointer and strides.

An array has the dims `[block,] t, row, [gate,] column`, and a dim of 1 is broadcast. An array with fewer
timesteps than its loop is a ring buffer, whose length must be a power of two. Without a block dim, blocks
are consecutive ranges of columns.
"""

from typing import NamedTuple

import numpy as np

from opsweep.kernels.simd import Ptr, inline, pointer
from opsweep.kernels.spec.dtypes import Array


class Strided(NamedTuple):
    """An array's first element, and its strides in bytes."""

    data: Ptr
    block: int
    time: int
    ring: int  # a mask for t, which wraps it around a ring buffer
    row: int
    gate: int


def with_gates(array: Array) -> Array:
    return array[:, :, np.newaxis] if array.ndim == 3 else array


def strided(array: Array, width: int) -> Strided:
    array = with_gates(array)
    *blocks, time, row, gate, column = (
        stride * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)
    )
    ring = (1 << (array.shape[-4] - 1).bit_length()) - 1
    return Strided(pointer(array, "u8"), blocks[0] if blocks else width * column, time, ring, row, gate)


@inline
def block_start(array: Strided, t: int, block: int) -> Ptr:
    return array.data + (block * array.block + (t & array.ring) * array.time)
