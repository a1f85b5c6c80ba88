"""What a stage can do to a block: multiply, pack, or apply a formula. NumPy views say where the data lies.

An array has the dims `[block,] step, row, [gate,] column`. A dim of 1 is shared. Fewer steps than the sweep
has must be a power of two, and are used in a ring. Without a dim of their own, blocks lie side by side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import gemm
from ..dtypes import Array, type_name
from ..gemm import WORD
from ..gemm.blocking import STREAMS
from ..simd import (
    LANES,
    Ptr,
    Routine,
    Vec,
    call,
    compiled,
    fma,
    inline,
    load,
    pointer,
    repeat,
    splat,
    store,
    view,
)
from .sweeps import Action, action

MAX_DEPTH = 512  # steps of a tile in one go, so that this part of a panel and the next stay in L2


class _Place(NamedTuple):
    """An array's strides, in bytes."""

    data: Ptr
    block: int
    step: int
    ring: int  # a mask for the step
    row: int
    gate: int


def _with_gates(array: Array) -> Array:
    return array[:, :, np.newaxis] if array.ndim == 3 else array


def _place(array: Array, width: int) -> _Place:
    array = _with_gates(array)
    *blocks, step, row, gate, column = (
        stride * (size > 1) for stride, size in zip(array.strides, array.shape, strict=True)
    )
    ring = (1 << (array.shape[-4] - 1).bit_length()) - 1
    return _Place(pointer(array, "u8"), blocks[0] if blocks else width * column, step, ring, row, gate)


@inline
def _corner(place: _Place, step: int, block: int) -> Ptr:
    return place.data + (block * place.block + (step & place.ring) * place.step)


class _Product(NamedTuple):
    tiles: gemm.Tiles
    a: _Place
    row_offsets: Ptr
    b: _Place
    depth: int
    gates: int
    prefetches: bool
    c: _Place
    start: _Place
    rows: int
    at_once: int
    steps: int


def product(tiles: gemm.Tiles, a: Array, panels: Array, c: Array, start: Array, at_once: int = 1) -> Action:
    """c = start + a @ panels, for each of the panels' gates.

    It may do several steps `at_once`, a power of two, if c's rows are evenly spaced from step to step.
    """
    rows, (depth, gates) = a.shape[1], panels.shape[-3:-1]
    offsets = np.add.outer(np.arange(at_once) * a.strides[0], np.arange(rows) * a.strides[1])
    b, sums, first = (_place(array, tiles.width) for array in (panels, c, start))
    if rows == 1:
        sums, first = sums._replace(row=sums.step), first._replace(row=first.step)
    record = _Product(
        tiles=tiles,
        a=_place(a, 0),
        row_offsets=pointer(offsets),
        b=b,
        depth=depth,
        gates=gates,
        prefetches=b.block != 0 and rows * min(at_once, len(a)) > tiles.height,
        c=sums,
        start=first,
        rows=rows,
        at_once=at_once,
        steps=len(a),
    )
    return action(_multiply, record)


@compiled
def _multiply(plan: _Product, step: int, block: int, columns: int) -> None:
    if step & (plan.at_once - 1):
        return
    rows = plan.rows * max(min(plan.at_once, plan.steps - step), 1)
    a, b = _corner(plan.a, step, 0), _corner(plan.b, 0, block)
    for gate in range(plan.gates):
        c = _corner(plan.c, step, block) + gate * plan.c.gate, plan.c.row
        start = _corner(plan.start, step, block) + gate * plan.start.gate, plan.start.row
        for done in range(0, plan.depth, MAX_DEPTH):
            here = gate * plan.b.gate + done * plan.b.row
            if done + MAX_DEPTH < plan.depth:
                following = here + MAX_DEPTH * plan.b.row
            elif gate + 1 < plan.gates:
                following = (gate + 1) * plan.b.gate
            else:
                following = -plan.b.block if step & 1 else plan.b.block
            left = a + done * WORD, plan.row_offsets, WORD
            right = b + here, plan.b.row, following - here if plan.prefetches else 0
            depth = plan.tiles.one_tap, 1, min(MAX_DEPTH, plan.depth - done)
            gemm.multiply(plan.tiles, rows, columns, left, right, depth, c, start)
            start = c


class _Packing(NamedTuple):
    packer: Routine
    source: _Place
    pitch: int
    depth: int
    band: int  # of the depth, which is packed across all panels before the next is
    group: int
    gates: int
    width: int
    panels: _Place
    per_block: int
    ring: int


def packing(arithmetic: gemm.Arithmetic, source: Array, panels: Array, per_block: int) -> Action:
    """Lay a matrix out for products, so many panels to a block. With no more than that, blocks reuse them.

    Its rows are the products' depth, and either they or its columns are contiguous.
    """
    source, width = _with_gates(source), panels.shape[-1]
    _, depth, gates, columns = source.shape
    by_columns = columns > 1 and source.strides[3] != source.itemsize
    record = _Packing(
        packer=gemm.packer(arithmetic.b, type_name(source.dtype), by_columns),
        source=_place(source, width),
        pitch=source.strides[3 if by_columns else 1],
        depth=depth,
        band=depth if by_columns else STREAMS,
        group=arithmetic.group,
        gates=gates,
        width=width,
        panels=_place(panels, width),
        per_block=per_block,
        ring=len(panels),
    )
    return action(_pack, record)


@compiled
def _pack(plan: _Packing, step: int, block: int, columns: int) -> None:
    first = block * plan.per_block
    for top in range(0, plan.depth, plan.band):
        depth = min(plan.band, plan.depth - top)
        for gate in range(plan.gates):
            source = _corner(plan.source, step, first) + (gate * plan.source.gate + top * plan.source.row)
            panel = _corner(plan.panels, 0, first % plan.ring)
            panel += gate * plan.panels.gate + top // plan.group * plan.panels.row
            for left in range(columns, 0, -plan.width):
                call(plan.packer, source, plan.pitch, depth, min(left, plan.width), panel, plan.panels.row)
                source, panel = source + plan.source.block, panel + plan.panels.block


@dataclass(frozen=True)
class Operand:
    """For a formula: a vector's worth of each gate of an array. Bytes are quantised numbers."""

    at: Ptr
    gates: int
    pitch: int
    count: int
    quantisation: tuple[float, float]

    def _gate(self, gate: int) -> Ptr:
        return view(view(self.at, "u8") + gate * self.pitch, self.at.dtype)

    def __getitem__(self, gate: int) -> Vec:
        value, (scale, shift) = load(self._gate(gate), self.count), self.quantisation
        return (value - shift) * (1 / scale) if self.at.itemsize == 1 else value

    def __setitem__(self, gate: int, value: Vec) -> None:
        store(
            self._gate(gate), fma(value, *self.quantisation) if self.at.itemsize == 1 else value, self.count
        )


@dataclass(frozen=True)
class _Form:
    dtype: str
    gates: int
    is_scalar: bool


@dataclass(frozen=True)
class _Recipe:
    """All that a formula is compiled for."""

    formula: Callable[..., None]
    settings: tuple[object, ...]
    forms: tuple[_Form | None, ...]
    quantisation: tuple[float, float]


class _Pointwise(NamedTuple):
    places: list[_Place]
    rows: int


def pointwise(
    formula: Callable[..., None],
    width: int,
    *arrays: Array | None,
    settings: tuple[object, ...] = (),
    quantisation: tuple[float, float] = (1.0, 0.0),
    scalar: int = -1,
) -> Action:
    """Call an inline `formula(*settings, *operands)` for each vector of a block.

    Its operand is None for an array that is, and a vector for the one at position `scalar`.
    """
    present = [_with_gates(array) for array in arrays if array is not None]
    forms = tuple(
        None
        if array is None
        else _Form(type_name(array.dtype), _with_gates(array).shape[-2], position == scalar)
        for position, array in enumerate(arrays)
    )
    record = _Pointwise(
        [_place(array, width) for array in present], max(array.shape[-3] for array in present)
    )
    return action(_apply, record, recipe=_Recipe(formula, settings, forms, quantisation))


@compiled
def _apply(plan: _Pointwise, step: int, block: int, columns: int, *, recipe: _Recipe) -> None:
    _each_vector(recipe, plan, step, block, columns)


@inline
def _each_vector(recipe: _Recipe, plan: _Pointwise, step: int, block: int, columns: int) -> None:
    present = [position for position, form in enumerate(recipe.forms) if form]
    places = {position: plan.places[number] for number, position in enumerate(present)}
    strides = {
        position: (_corner(place, step, block), place.row, place.gate) for position, place in places.items()
    }

    def operand(position: int, form: _Form, row: int, column: int) -> Operand | Vec:
        corner, row_pitch, gate_pitch = strides[position]
        start = view(corner + row * row_pitch, form.dtype)
        if form.is_scalar:
            return splat(start[0])
        return Operand(start + column, form.gates, gate_pitch, columns - column, recipe.quantisation)

    def one_vector(row: int, vector: int, _: None) -> None:
        operands = (form and operand(at, form, row, vector * LANES) for at, form in enumerate(recipe.forms))
        recipe.formula(*recipe.settings, *operands)

    repeat(
        plan.rows, None, lambda row, _: repeat((columns + LANES - 1) // LANES, None, partial(one_vector, row))
    )
