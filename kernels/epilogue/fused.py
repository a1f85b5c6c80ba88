"""A whole chain as one loop, for large outputs. It is quicker than the steps, but serves no other chain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import simd
from ..simd import CACHE_LINE, LANES, Ptr, Vec, compiled, inline, load, repeat, view
from ..simd.links import linked
from .actions import Access, Action, applied
from .group import Step

UNROLL = 4
AHEAD = 4096  # bytes that a streamed operand is fetched ahead

Places = Sequence[tuple[Any, Any]]  # the row and the column of each of some vectors, within the tile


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

    def pointers(self, places: Places) -> list[Ptr]:
        return [self.origin + row * self.pitch + column * self.stride for row, column in places]

    def operands(self, places: Places, lanes: Any) -> list[list[Vec]]:
        if self.access.mode == "none":
            return []
        pointers = self.pointers(places)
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

    def finish(places: Places, lanes: Any = None) -> None:
        values = [simd.zeros()] * len(places)
        if chain.source != "none":
            values = [load(view(tile, chain.source) + row * stride + column, lanes) for row, column in places]
        kept: list[list[Vec]] = []
        for link in links:
            results = applied(link.action, *link.parameters, values, *link.operands(places, lanes), *kept)
            values, kept = (values, [results]) if link.action.name == "keep" else (results, [])
        for pointer, value in zip(output.pointers(places), values, strict=True):
            output.access.write(pointer, value, lanes)

    # Rows of one vector go several at a time. All others go one by one: in chunks, in vectors, and the rest.
    stacks: Any = simd.select(columns == LANES, rows // UNROLL, 0)
    repeat(stacks, None, lambda i, _: finish([(i * UNROLL + j, 0) for j in range(UNROLL)]))
    chunks, vectors, rest = columns // (UNROLL * LANES), columns // LANES % UNROLL, columns % LANES

    def one_row(number: Any, _: None) -> None:
        row = stacks * UNROLL + number
        repeat(chunks, None, lambda i, _: finish([(row, (i * UNROLL + j) * LANES) for j in range(UNROLL)]))
        repeat(vectors, None, lambda i, _: finish([(row, (chunks * UNROLL + i) * LANES)]))
        with simd.when(rest):
            finish([(row, columns - rest)], rest)

    repeat(rows - stacks * UNROLL, None, one_row)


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
