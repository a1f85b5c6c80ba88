"""Get a tensor into a form that a kernel reads: in place where that can be, and else by a reorder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from opsweep.kernels.copy import transfer
from opsweep.kernels.copy.operands import SRC_ZERO_POINT
from opsweep.kernels.epilogue import Operand
from opsweep.kernels.harness.workspace import GUARD
from opsweep.kernels.simd import buffer
from opsweep.kernels.spec.dtypes import Array
from opsweep.kernels.spec.layouts import from_tag, same_places
from opsweep.kernels.spec.spatial import Spatial

CYCLES_FOR_A_TEAM = 6000  # less work than this is done before other threads would have it


@dataclass
class Steps:
    """What one call does, in order."""

    threads: int
    calls: list[Callable[[], None]] = field(default_factory=list)

    def team(self, cycles: float) -> int:
        return self.threads if cycles > CYCLES_FOR_A_TEAM else 1

    def copy(self, source: Operand, target: Operand, zero_points: Operand | None = None) -> None:
        arithmetic = transfer.Arithmetic([(SRC_ZERO_POINT, zero_points)] if zero_points else [])
        self.calls.append(transfer.copy(source, target, self.threads, arithmetic))

    def alternate(self, count: int) -> None:
        """Let the last two runs of so many calls take turns."""
        first, second = self.calls[-2 * count : -count], self.calls[-count:]
        self.calls[-2 * count :] = [call for pair in zip(first, second, strict=True) for call in pair]

    @contextmanager
    def writing(self, output: Operand, tag: str, *, is_read: bool = False) -> Iterator[Operand]:
        """The output if it has this layout, and else a stand-in that has."""
        if same_places(output.layout, from_tag(output.layout.dims, tag)):
            yield output
            return
        stand_in = scratch(output.layout.dims, output.dtype, tag)
        if is_read:
            self.copy(output, stand_in)
        yield stand_in
        self.copy(stand_in, output)


@dataclass(frozen=True)
class Images:
    """Activations, whose channels come in blocks of adjacent ones. Distances are in bytes."""

    array: Array
    dtype: str
    image: int
    dhw: tuple[int, ...]
    pixel: int | None  # from each of an image to the next, if they are evenly spaced
    block: int  # 1 if channels come first, and all of them if they come last
    block_pitch: int  # 0 if there is only one

    def at_channels(self, channels: Any) -> Any:
        return channels // self.block * self.block_pitch + channels % self.block * self.array.itemsize

    def has_runs_of(self, channels: int) -> bool:
        """Whether so many channels are adjacent, from any multiple of that number on."""
        return not self.block_pitch or self.block % channels == 0

    def repeats(self, channels: int, groups: int) -> bool:
        """Whether groups of so many channels all lie as the first does."""
        return groups == 1 or self.has_runs_of(channels) or channels % self.block == 0


def scratch(dims: tuple[int, ...], dtype: str, tag: str) -> Operand:
    """Zeros. As around any tensor, there is room for the first and last vectors to be read whole."""
    layout = from_tag(dims, tag)
    array = buffer(GUARD + layout.span + GUARD, dtype)[GUARD:-GUARD]
    return Operand(array.reshape(layout.shape), layout, dtype)


def for_one_image(operand: Operand) -> Operand:
    """With every image in the place of the first."""
    images, *others = operand.layout.axes
    return replace(operand, layout=replace(operand.layout, axes=(replace(images, stride=0), *others)))


def in_place(operand: Operand) -> Images | None:
    """None if the layout has other blocks than one of channels."""
    layout, itemsize = operand.layout, operand.array.itemsize
    axes, blocks = layout.axes[: len(layout.dims)], layout.axes[len(layout.dims) :]
    if [axis.dim for axis in blocks] not in ([], [1]):
        return None
    image, pitch, *others = (axis.stride * itemsize for axis in sorted(axes, key=lambda axis: axis.dim))
    block = blocks[0].size if blocks else 1
    if block == layout.padded[1] or pitch == block * itemsize:
        block, pitch = layout.padded[1], 0
    pixel = operand.stride(tuple(range(2, len(axes))), layout.dims)
    return Images(
        operand.array, operand.dtype, image, (0, 0, *others)[-3:], pixel and pixel * itemsize, block, pitch
    )


def staged(steps: Steps, operand: Operand, dtype: str, tag: str = "axb") -> Images:
    copy = scratch(operand.layout.dims, dtype, tag)
    steps.copy(operand, copy)
    images = in_place(copy)
    assert images
    return images


def with_padding(steps: Steps, operand: Operand, shape: Spatial) -> tuple[Operand, Spatial]:
    """A source that holds its own padding, with the shape that it then has."""
    pads = [(max(axis.pad, 0), max(axis.trailing_pad, 0)) for axis in shape.axes]
    if not any(map(any, pads)):
        return operand, shape
    axes = tuple(
        replace(axis, input=before + axis.input + after, pad=axis.pad - before)
        for axis, (before, after) in zip(shape.axes, pads, strict=True)
    )
    padded = scratch(replace(shape, axes=axes).src_dims, operand.dtype, "axb")
    inside = (slice(before, before + axis.input) for axis, (before, _) in zip(shape.axes, pads, strict=True))
    steps.copy(operand, Operand.plain(padded.array[:, *inside], (0, *range(2, shape.rank), 1), operand.dtype))
    return padded, replace(shape, axes=axes)


def in_runs(steps: Steps, operand: Operand, channels: int, groups: int = 1) -> Images:
    """In its own type, with runs of so many channels, which lie alike in each of the groups."""
    images = in_place(operand)
    if images and images.has_runs_of(channels) and images.repeats(operand.layout.dims[1] // groups, groups):
        return images
    return staged(steps, operand, operand.dtype)
