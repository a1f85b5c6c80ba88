"""The actions that multiply a block, and that pack the weights for it."""

from typing import NamedTuple

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.epilogue import Grid, Operand
from opsweep.kernels.gemm import WORD
from opsweep.kernels.gemm.blocking import SHORT_KC, Access, row_wise_blocks
from opsweep.kernels.gemm.matrices import Matrices
from opsweep.kernels.gemm.microkernels.outer_product import PanelB, gemv_microkernels
from opsweep.kernels.gemm.operands import OperandB, access_to, next_of_b, operand_b, panel_of_b, with_prefetch
from opsweep.kernels.simd import Ptr, Routine, buffer, call, compiled, length, pointer
from opsweep.kernels.spec.dtypes import Array, type_name

from .places import Place, corner_of, place_of, with_gates
from .sweeps import Action, action

MAX_DEPTH = 512  # steps of a tile in one go, so that this part of a panel and the next stay in L2


class _Sides(NamedTuple):
    """All of a product but its weights."""

    tiles: gemm.Microkernels
    a: Place
    row_offsets: Ptr
    c: Place
    start: Place
    rows: int
    at_once: int
    steps: int


def _sides(tiles: gemm.Microkernels, a: Array, c: Array, start: Array, at_once: int) -> _Sides:
    rows, sums, first = a.shape[1], place_of(c, tiles.width), place_of(start, tiles.width)
    offsets = np.add.outer(np.arange(at_once) * a.strides[0], np.arange(rows) * a.strides[1])
    if rows == 1:
        sums, first = sums._replace(row=sums.step), first._replace(row=first.step)
    return _Sides(tiles, place_of(a, 0), pointer(offsets), sums, first, rows, at_once, len(a))


@compiled
def _add_part(
    sides: _Sides, place: tuple[int, int, int], columns: int, b: PanelB, done: int, depth: int
) -> None:
    """At a step, a block and a gate: the next `depth` words of the sums, after those that are `done`."""
    (step, block, gate), tiles = place, sides.tiles
    rows = sides.rows * max(min(sides.at_once, sides.steps - step), 1)
    a = corner_of(sides.a, step, 0) + done * WORD, sides.row_offsets, WORD
    c = corner_of(sides.c, step, block) + gate * sides.c.gate, sides.c.row
    start = c if done else (corner_of(sides.start, step, block) + gate * sides.start.gate, sides.start.row)
    gemm.multiply(tiles, rows, columns, a, b, (tiles.one_tap, 1, depth), c, start)


class _Product(NamedTuple):
    sides: _Sides
    b: Place
    depth: int
    gates: int
    prefetches: bool


def product(
    tiles: gemm.Microkernels, a: Array, panels: Array, c: Array, start: Array, at_once: int = 1
) -> Action:
    """c = start + a @ panels, for each of the panels' gates.

    It may do several steps `at_once`, a power of two, if c's rows are evenly spaced from step to step.
    """
    b, (depth, gates) = place_of(panels, tiles.width), panels.shape[-3:-1]
    prefetches = b.block != 0 and a.shape[1] * min(at_once, len(a)) > tiles.mr
    return action(_multiply, _Product(_sides(tiles, a, c, start, at_once), b, depth, gates, prefetches))


@compiled
def _multiply(plan: _Product, step: int, block: int, columns: int) -> None:
    if step & (plan.sides.at_once - 1):
        return
    b = corner_of(plan.b, 0, block)
    for gate in range(plan.gates):
        for done in range(0, plan.depth, MAX_DEPTH):
            here = gate * plan.b.gate + done * plan.b.row
            if done + MAX_DEPTH < plan.depth:
                following = here + MAX_DEPTH * plan.b.row
            elif gate + 1 < plan.gates:
                following = (gate + 1) * plan.b.gate
            else:
                following = -plan.b.block if step & 1 else plan.b.block
            right = b + here, plan.b.row, following - here if plan.prefetches else 0, plan.b.row
            _add_part(
                plan.sides, (step, block, gate), columns, right, done, min(MAX_DEPTH, plan.depth - done)
            )


class _Streaming(NamedTuple):
    sides: _Sides
    b: OperandB  # with a batch for each gate
    copies: list[Ptr]  # one for each thread
    depth: int
    band: int  # of the depth, which goes across all columns before the next does
    gates: int
    columns: int


def streamed_product(
    arithmetic: gemm.Arithmetic,
    width: int,
    sides: tuple[Array, Array, Array, int],
    matrix: Array,
    threads: int,
) -> Action:
    """As `product` with these a, c, start and at_once, but by a `matrix[depth, gate, column]` as it lies.

    Its stage has a block for each thread, which stands for that thread's share of the panels.
    """
    (a, _, _, at_once), (depth, gates, columns) = sides, matrix.shape
    b = Matrices(Operand.plain(matrix, (0, 1, 2), type_name(matrix.dtype)), Grid((1,), (0,), (2,)))
    rows = a.shape[1] * min(at_once, len(a))
    access, blocks = access_to(arithmetic, b, rows), row_wise_blocks(rows, columns)
    if access is Access.GEMV:
        tiles = gemv_microkernels(arithmetic, columns, width, b.dtype)
    else:
        tiles = gemm.tiles(arithmetic, columns, width)
    if access is Access.COLUMNS:
        blocks = blocks._replace(kc=MAX_DEPTH)
    operand = operand_b(arithmetic, b, tiles, access, blocks, rows)
    copies = [pointer(buffer(operand.copy_bytes, "u8")) for _ in range(threads)]
    sizes = arithmetic.words(depth), blocks.kc, gates, columns
    return action(_stream, _Streaming(_sides(tiles, *sides), operand, copies, *sizes))


@compiled
def _stream(plan: _Streaming, step: int, member: int, _: int) -> None:
    if step & (plan.sides.at_once - 1):
        return
    width, threads = plan.sides.tiles.width, length(plan.copies)
    panels = -(-plan.columns // width)
    first, last = member * panels // threads, (member + 1) * panels // threads
    for done in range(0, plan.depth, plan.band):
        part = done, min(plan.band, plan.depth - done)
        for gate in range(plan.gates):
            for block in range(first, last):
                span = first * width, block * width, min(last * width, plan.columns)
                panel = panel_of_b(plan.b, plan.copies[member], width, gate, part, span, True)
                if plan.b.prefetches:
                    panel = with_prefetch(panel, next_of_b(plan.b, width, gate, part, span))
                _add_part(
                    plan.sides, (step, block, gate), min(width, span[2] - span[1]), panel, done, part[1]
                )


class _Packing(NamedTuple):
    packer: Routine
    source: Place
    pitch: int
    depth: int
    band: int  # of the depth, which is packed across all panels before the next is
    group: int
    gates: int
    width: int
    panels: Place
    per_block: int
    ring: int


def packing(arithmetic: gemm.Arithmetic, source: Array, panels: Array, per_block: int) -> Action:
    """Lay a matrix out for products, so many panels to a block. With no more than that, blocks reuse them.

    Its rows are the products' depth, and either they or its columns are contiguous.
    """
    source, width = with_gates(source), panels.shape[-1]
    _, depth, gates, columns = source.shape
    by_columns = columns > 1 and source.strides[3] != source.itemsize
    record = _Packing(
        packer=gemm.packer(arithmetic.b, type_name(source.dtype), by_columns),
        source=place_of(source, width),
        pitch=source.strides[3 if by_columns else 1],
        depth=depth,
        band=depth if by_columns else SHORT_KC,
        group=arithmetic.per_word,
        gates=gates,
        width=width,
        panels=place_of(panels, width),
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
            source = corner_of(plan.source, step, first) + (gate * plan.source.gate + top * plan.source.row)
            panel = corner_of(plan.panels, 0, first % plan.ring)
            panel += gate * plan.panels.gate + top // plan.group * plan.panels.row
            for left in range(columns, 0, -plan.width):
                call(plan.packer, source, plan.pitch, depth, min(left, plan.width), panel, plan.panels.row)
                source, panel = source + plan.source.block, panel + plan.panels.block
