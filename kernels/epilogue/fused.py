"""A whole chain as one loop, for large outputs. It is quicker than the steps, but serves no other chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import simd
from ..simd import CACHE_LINE, LANES, Ptr, Vec, compiled, inline, load, repeat, view
from ..simd.links import linked
from .actions import Access, Action, applied
from .group import Step

UNROLL = 4
AHEAD = 4096  # bytes that a streamed operand is fetched ahead


@dataclass(frozen=True)
class Chain:
    source: str  # the type of the tile, or `none`
    links: tuple[tuple[Action, Access], ...]


class _Link:
    """A step's fields, read before the loops so that they stay in registers."""

    def __init__(self, step: Any, action: Action, access: Access, outer: Any, row: Any, column: Any) -> None:
        self.action, self.access, self.parameters = action, access, action.parameters(step)
        if access.mode != "none":
            self.stride, self.pitch = access.column_stride(step), step.pitch
            origin = step.outer[outer] + row * step.row_stride + column * self.stride
            self.origin = view(step.base, access.dtype) + origin
            self.shifts = [0, step.twin] if action.name == "affine" else [0]

    def pointers(self, row: Any, column: Any, count: int) -> list[Ptr]:
        start = self.origin + row * self.pitch + column * self.stride
        return [start + number * LANES * self.stride for number in range(count)]

    def operands(self, row: Any, column: Any, count: int, lanes: Any) -> list[list[Vec]]:
        if self.access.mode == "none":
            return []
        pointers = self.pointers(row, column, count)
        if self.access.streams and lanes is None:
            for pointer in pointers[:: max(CACHE_LINE // (LANES * self.origin.itemsize), 1)]:
                simd.prefetch(pointer + AHEAD // pointer.itemsize)
        return [[self.access.read(pointer + shift, lanes) for pointer in pointers] for shift in self.shifts]


@inline
def _loops(
    head: Any, tile: Ptr, stride: Any, place: Sequence[Any], rows: Any, columns: Any, chain: Chain
) -> None:
    links, step = [], head
    for action, access in chain.links:
        step = linked(step.next_step, head)
        links.append(_Link(step, action, access, *place))
    *links, output = links

    def vectors(row: Any, column: Any, count: int, lanes: Any = None) -> None:
        values = [simd.zeros()] * count
        kept: list[list[Vec]] = []
        if chain.source != "none":
            start = view(tile, chain.source) + row * stride + column
            values = [load(start + number * LANES, lanes) for number in range(count)]
        for link in links:
            operands = link.operands(row, column, count, lanes)
            results = applied(link.action, *link.parameters, values, *operands, *kept)
            values, kept = (values, [results]) if link.action.name == "keep" else (results, [])
        for pointer, value in zip(output.pointers(row, column, count), values, strict=True):
            output.access.write(pointer, value, lanes)

    chunk = UNROLL * LANES
    chunks, done, rest = columns // chunk, columns // chunk * chunk, columns % chunk

    def wide_row(row: Any, _: None) -> None:
        repeat(chunks, None, lambda i, _: vectors(row, i * chunk, UNROLL))
        repeat(rest // LANES, None, lambda i, _: vectors(row, done + i * LANES, 1))
        with simd.when(rest % LANES):
            vectors(row, columns - rest % LANES, 1, rest % LANES)

    def narrow_row(row: Any, _: None) -> None:
        vectors(row, 0, 1, columns)

    simd.switch(columns > LANES, [partial(repeat, rows, None, each) for each in (narrow_row, wide_row)])


@compiled
def write_fused(
    head: Step,
    tile: Ptr,
    stride: int,
    outer: int,
    row: int,
    column: int,
    rows: int,
    columns: int,
    *,
    chain: Chain,
) -> None:
    _loops(head, tile, stride, (outer, row, column), rows, columns, chain)
