"""Get a tensor into a form that a kernel reads: in place where that can be, and else by a reorder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..dtypes import NUMPY, Array
from ..epilogue import Operand
from ..layouts import Axis, Layout, from_tag
from ..reorder import transfer
from ..simd import CACHE_LINE, buffer

CYCLES_FOR_A_TEAM = 6000  # less work than this is done before other threads would have it


@dataclass
class Steps:
    """What one call does, in order."""

    threads: int
    calls: list[Callable[[], None]] = field(default_factory=list)

    def team(self, cycles: float) -> int:
        return self.threads if cycles > CYCLES_FOR_A_TEAM else 1

    def copy(self, source: Operand, target: Operand) -> None:
        ends = (transfer.Operand(end.array, end.layout, end.dtype) for end in (source, target))
        self.calls.append(transfer.copy(next(ends), next(ends), self.threads))


@dataclass(frozen=True)
class Images:
    """Activations. Distances are in bytes."""

    array: Array
    image: int
    channel: int
    dhw: tuple[int, ...]
    block: int = 0  # channels, if they come in blocks; `channel` is then the distance within one
    block_pitch: int = 0

    def at_channels(self, channels: Array) -> Array:
        """The offsets of channels that start a block."""
        return channels // self.block * self.block_pitch if self.block else channels * self.channel


def scratch(dims: tuple[int, ...], dtype: str, tag: str) -> Operand:
    """Zeros, with room after them for a vector that is read whole."""
    layout = from_tag(dims, tag)
    return Operand(
        buffer(layout.span + CACHE_LINE, dtype)[: layout.span].reshape(layout.shape), layout, dtype
    )


def in_place(operand: Operand, dtype: str, channels_last: bool) -> Images | None:
    layout, itemsize = operand.layout, NUMPY[dtype].itemsize
    if operand.dtype != dtype or len(layout.axes) > len(layout.dims):
        return None
    image, channel, *others = (
        axis.stride * itemsize for axis in sorted(layout.axes, key=lambda axis: axis.dim)
    )
    channel = channel if layout.dims[1] > 1 else itemsize
    if channels_last and channel != itemsize:
        return None
    return Images(operand.array, image, channel, (0, 0, *others)[-3:])


def in_blocks(operand: Operand, dtype: str, channels: int, group: int) -> Images | None:
    """In place, if `channels` fill whole blocks of the layout, and blocks hold whole words of `group`."""
    *outer, inner = operand.layout.axes
    if (
        len(outer) != len(operand.layout.dims)
        or inner.dim != 1
        or channels % inner.size
        or inner.size % group
    ):
        return None
    blocks = in_place(replace(operand, layout=replace(operand.layout, axes=tuple(outer))), dtype, False)
    return blocks and replace(
        blocks, channel=NUMPY[dtype].itemsize, block=inner.size, block_pitch=blocks.channel
    )


def staged(
    steps: Steps,
    operand: Operand,
    dtype: str,
    *,
    channels: int = 0,
    padding: Sequence[tuple[int, int]] = (),
    woven: int = 1,
) -> Images:
    """A channels-last copy, perhaps with zeros up to `channels` and on both sides of each axis.

    Runs of `woven` images are interleaved element by element, and count as one.
    """
    count, used, *sizes = dims = operand.layout.dims
    padding = padding or [(0, 0)] * len(sizes)
    whole = (-(-count // woven), *(size + sum(pads) for size, pads in zip(sizes, padding, strict=True)))
    shape = (*whole, channels or used, woven)
    memory = buffer(math.prod(shape) + CACHE_LINE, dtype)[: math.prod(shape)].reshape(shape)
    inner = (slice(before, before + size) for size, (before, _) in zip(sizes, padding, strict=True))
    array = memory[:, *inner, :used]
    pitches = [math.prod(shape[place + 1 :]) for place in range(len(shape))]
    order = (0, *range(2, len(dims)), 1, 0)
    axes = [
        Axis(dim, size, woven if place == 0 else 1, pitch)
        for place, (dim, size, pitch) in enumerate(zip(order, array.shape, pitches, strict=True))
    ]
    layout = Layout(dims, (whole[0] * woven, *dims[1:]), tuple(axes[: None if woven > 1 else -1]), "")
    steps.copy(operand, Operand(array if woven > 1 else array[..., 0], layout, dtype))
    image, *others, channel, _ = np.multiply(pitches, array.itemsize).tolist()
    return Images(array, image, channel, (0, 0, *others)[-3:])
