"""The epilogue as a kernel sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..attributes import Attributed
from ..dtypes import Array, is_integer
from ..layouts import from_tag
from ..problem import Problem
from ..simd import Ptr, Routine, call, inline, routine, view, when
from ..tags import LETTERS
from ..workspace import Tensors
from . import chain
from .actions import Action
from .assembly import Assembler
from .chain import Operation
from .grid import Grid, Operand
from .group import Step
from .padding import Padding, pad, padding_of


class Epilogue(NamedTuple):
    """For a plan. Its type is the same whatever it does, so it makes no variant of a kernel."""

    run: Routine
    head: Step  # links to the first step, and says where the output lies
    pads: bool
    pad: Routine
    padding: Padding
    direct: bool  # it would only store f32 to adjacent columns, which a kernel may then do itself
    row_stride: int  # of the output, between the rows of a tile, if `direct`


@inline
def write(
    epilogue: Epilogue, tile: Ptr, stride: int, outer: int, row: int, column: int, rows: int, columns: int
) -> None:
    """Finish and store a tile of accumulators, whose rows are `stride` elements apart."""
    with when((rows > 0) & (columns > 0)):
        call(epilogue.run, epilogue.head, view(tile, "f32"), stride, outer, row, column, rows, columns)
        with when(epilogue.pads):
            call(epilogue.pad, epilogue.head, epilogue.padding, outer, row, column, rows, columns)


@inline
def destination(epilogue: Epilogue, outer: int, row: int, column: int) -> Ptr:
    """Where an element of the output lies, if the epilogue is `direct`."""
    output = epilogue.head
    offset: int = output.outer[outer] + row * output.row_stride + column
    return view(output.base, "f32") + offset


def output_of(problem: Problem, tensors: Tensors, name: str) -> Operand:
    """An output tensor. Under binarization its elements are bits, in blocks of a byte."""
    spec = tensors.specs[name]
    if spec.bits_along is None:
        return Operand.of(tensors, name)
    assert isinstance(problem, Attributed)
    letter = LETTERS[spec.bits_along]
    dims = problem.post_op_dims(len(problem.post_ops) - 1)
    return Operand(tensors[name], from_tag(dims, f"{spec.tag[:-1]}{letter.upper()}8{letter}"), "bit")


def rounds_down(problem: Problem, output: Operand) -> bool:
    return isinstance(problem, Attributed) and problem.rounding == "down" and is_integer(output.dtype)


def assemble(
    operations: Sequence[Operation],
    output: Operand,
    grid: Grid,
    source: str,
    *,
    down: bool = False,
    streams: bool = False,
) -> Epilogue:
    run, head = Assembler(output, grid).program(operations, source, down=down, streams=streams)
    dims = output.layout.dims
    stride, plain = output.stride(grid.rows, dims), output.stride(grid.columns, dims) in (0, 1)
    padding, pads = padding_of(output, grid), output.layout.padded != dims
    direct = not operations and not pads and source == output.dtype == "f32" and plain and stride is not None
    padder = routine(pad, head, padding, *[0] * 5)
    return Epilogue(run, head, pads, padder, padding, direct, (stride or 0) * grid.row_step)


def epilogue(
    problem: Problem,
    tensors: Tensors,
    grid: Grid,
    *,
    accumulator: str = "f32",
    compensation: Array | None = None,
    factors: Sequence[Array | None] = (),
    bias: Array | None = None,
    then: Sequence[Operation] = (),
    output: str = "dst",
    stage: int = 0,
    into: Operand | None = None,
) -> Epilogue:
    """output = attributes(then((accumulators + compensation) * factors + bias))

    The arrays are constants that broadcast to the output. Only `dst` takes the problem's attributes. With
    a `dw` post-op, stage 0 goes `into` the kernel's own memory, and stage 1 is what follows it.
    """
    target = into or output_of(problem, tensors, output)
    operations = [*chain.affine(factors, bias), *then]
    if compensation is not None:
        assert accumulator == "s32"
        # Both pass through the registers as the bits of an f32.
        bits = np.asarray(compensation, np.int32).view(np.float32)
        operations, accumulator = [Operation(Action("compensate"), constants=(bits,)), *operations], "f32"
    if output == "dst" and isinstance(problem, Attributed):
        operations += chain.attributes(problem, tensors, target, stage)
    return assemble(operations, target, grid, accumulator, down=rounds_down(problem, target))
