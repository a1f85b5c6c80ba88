"""Where an action's data lies, as NumPy views say it.

An array has the dims `[block,] step, row, [gate,] column`. A dim of 1 is shared. Fewer steps than the sweep
has must be a power of two, and are used in a ring. Without a dim of their own, blocks lie side by side.
"""

from typing import NamedTuple

import numpy as np

from opsweep.kernels.simd import Ptr, inline, pointer
from opsweep.kernels.spec.dtypes import Array


class Place(NamedTuple):
    """An array's strides, in bytes."""

    data: Ptr
    block: int
    step: int
    ring: int  # a mask for the step
    row: int
    gate: int


def with_gates(array: Array) -> Array:
    return array[:, :, np.newaxis] if array.ndim == 3 else array


def place_of(array: Array, width: int) -> Place:
    array = with_gates(array)
    *blocks, step, row, gate, column = (
        stride * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)
    )
    ring = (1 << (array.shape[-4] - 1).bit_length()) - 1
    return Place(pointer(array, "u8"), blocks[0] if blocks else width * column, step, ring, row, gate)


@inline
def corner_of(place: Place, step: int, block: int) -> Ptr:
    return place.data + (block * place.block + (step & place.ring) * place.step)
