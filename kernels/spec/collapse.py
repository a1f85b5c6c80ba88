"""Collapse adjacent dimensions that can be traversed as one."""

from collections.abc import Iterable

Dimension = tuple[int, tuple[int, ...]]  # a size, and its stride in each of some tensors


def collapse(dimensions: Iterable[Dimension]) -> list[Dimension]:
    """Merge each dimension into the one inside it, wherever it continues that one in every tensor.

    Both the argument and the result are innermost first. Dimensions of size 1 are dropped.
    """
    merged: list[Dimension] = []
    for size, strides in dimensions:
        if merged and strides == tuple(stride * merged[-1][0] for stride in merged[-1][1]):
            merged[-1] = merged[-1][0] * size, merged[-1][1]
        elif size != 1:
            merged.append((size, strides))
    return merged
