"""Get a tensor into a form that a kernel reads: in place where that can be, and else by a reorder."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..dtypes import NUMPY, Array
from ..epilogue import Operand
from ..layouts import from_tag
from ..reorder import transfer
from ..simd import buffer
from ..tags import LETTERS
from ..workspace import GUARD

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
    """Zeros. As after any tensor, there is room after them for the last vectors to be read whole."""
    layout = from_tag(dims, tag)
    return Operand(buffer(layout.span + GUARD, dtype)[: layout.span].reshape(layout.shape), layout, dtype)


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


def staged(steps: Steps, operand: Operand, dtype: str, *, channels: int = 0, woven: int = 1) -> Images:
    """A channels-last copy, perhaps with zeros up to `channels`.

    Runs of `woven` images are interleaved element by element, and count as one.
    """
    dims = operand.layout.dims
    between = LETTERS[2 : len(dims)]
    tag = f"aB{between}{channels}b" if channels else f"A{between}b{woven}a" if woven > 1 else "axb"
    copy = scratch(dims, dtype, tag)
    steps.copy(operand, copy)
    image, *others = (axis.stride * copy.array.itemsize for axis in copy.layout.axes if axis.dim != 1)
    return Images(copy.array, image, woven * copy.array.itemsize, (0, 0, *others[: len(between)])[-3:])
