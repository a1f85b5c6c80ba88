"""A whole chain as one loop, for large outputs. It is quicker than the steps, but serves no other chain."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from ... import simd
from ...simd import CACHE_LINE, LANES, Ptr, Vec, compiled, inline, load, loop, view
from ...simd.links import linked
from .actions import Access, Action, applied, in_integers
from .subtile import OpNode

UNROLL = 4
AHEAD = 4096  # bytes that a streamed operand is fetched ahead

Places = Sequence[tuple[Any, Any]]  # the row and the column of each of some vectors, within the tile


@dataclass(frozen=True)
class Chain:
    source: str  # the type of the tile, or `none`
    links: tuple[tuple[Action, Access], ...]

    @property
    def pads(self) -> bool:
        return self.links[-1][1].pads


class _Link:
    """A step's fields, read before the loops so that they stay in registers."""

    def __init__(self, step: Any, action: Action, access: Access, dtype: str, place: Sequence[Any]) -> None:
        self.dtype, (outer, row, column) = dtype, place  # the type that it computes in
        self.action, self.access, self.parameters = action, access, action.parameters(step)
        self.held: list[Vec] = []
        if access.mode != "none":
            self.stride, self.pitch = access.column_stride(step), step.pitch
            origin = step.outer[outer] + row * step.row_stride + column * self.stride
            self.origin = view(step.base, access.dtype) + origin
            self.shifts = [0, step.twin] if action.name == "affine" else [0]

    def pointers(self, places: Places) -> list[Ptr]:
        return [self.origin + row * self.pitch + column * self.stride for row, column in places]

    def moved(self, row: Any, column: Any, *, holds: bool) -> Self:
        moved = copy(self)
        if self.access.mode != "none":
            (moved.origin,) = self.pointers([(row, column)])
        if holds and self.access.mode == "broadcast":
            moved.held = [self.access.read(moved.origin + shift, None, self.dtype) for shift in self.shifts]
        return moved

    def operands(self, places: Places, lanes: Any) -> list[list[Vec]]:
        if self.access.mode == "none" or self.held:
            return [[value] * len(places) for value in self.held]
        pointers = self.pointers(places)
        if self.access.streams and lanes is None:
            for pointer in pointers[:: max(CACHE_LINE // (LANES * self.origin.itemsize), 1)]:
                simd.prefetch(pointer + AHEAD // pointer.itemsize)
        return [
            [self.access.read(pointer + shift, lanes, self.dtype) for pointer in pointers]
            for shift in self.shifts
        ]


class Finisher:
    """In an inline function: takes f32 vectors through a chain, and stores them.

    `place` is the outer index, row and column that other places count from. A step's fields are read here.
    """

    def __init__(self, head: Any, chain: Chain, place: Sequence[Any]) -> None:
        links, step, whole = [], head, in_integers(chain.links)
        for number, (action, access) in enumerate(chain.links):
            step = linked(step.next_step, head)
            links.append(_Link(step, action, access, "s32" if number < whole else "f32", place))
        *self._links, self.output = links

    def moved(self, row: Any, column: Any, *, one_row: bool = False) -> Self:
        """Counts from another place. If it is for `one_row`, what is the same all along that is read now."""
        moved = copy(self)
        *moved._links, moved.output = (
            link.moved(row, column, holds=one_row) for link in (*self._links, self.output)
        )
        return moved

    def __call__(self, values: Sequence[Vec], places: Places, lanes: Any = None) -> None:
        """`lanes` counts or masks the live lanes of every vector, and there must be some."""
        kept: list[list[Vec]] = []
        for link in self._links:
            values = [simd.widen(value, link.dtype) for value in values]
            results = applied(link.action, *link.parameters, values, *link.operands(places, lanes), *kept)
            values, kept = (values, [results]) if link.action.name == "keep" else (results, [])
        access, pointers, done = self.output.access, self.output.pointers(places), 0
        most = 4 // self.output.origin.itemsize if lanes is None and access.mode == "vectors" else 1
        while done < len(values):  # narrow types convert fastest by the register
            count = most if not access.streams and _adjacent(places[done : done + most]) == most else 1
            access.write(pointers[done], simd.join(values[done : done + count]), lanes)
            done += count


def _adjacent(places: Places) -> int:
    """How many are known, while compiling, to follow the first without a gap."""
    row, column = places[0]

    def equal(a: Any, b: Any) -> bool:
        return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)

    if not isinstance(column, int):
        return 1
    return sum(equal(row, r) and equal(column + i * LANES, c) for i, (r, c) in enumerate(places))


@inline
def _loops(
    head: Any, tile: Ptr, stride: Any, place: Sequence[Any], rows: Any, columns: Any, chain: Chain
) -> None:
    def write(finish: Finisher, offset: Any, places: Places, lanes: Any = None) -> None:
        values = [simd.zeros()] * len(places)
        if chain.source != "none":
            source = view(tile, chain.source) + offset
            values = [load(source + row * stride + column, lanes) for row, column in places]
        finish(values, places, lanes)

    finish = Finisher(head, chain, place)
    chunks, vectors, rest = columns // (UNROLL * LANES), columns // LANES % UNROLL, columns % LANES

    def write_from(along: Finisher, row: Any, column: Any, count: int, lanes: Any = None) -> None:
        write(along.moved(0, column), row * stride + column, [(0, j * LANES) for j in range(count)], lanes)

    def whole_vectors(row: Any) -> None:
        along = finish.moved(row, 0, one_row=True)
        loop(chunks, lambda i: write_from(along, row, i * (UNROLL * LANES), UNROLL))
        loop(vectors, lambda i: write_from(along, row, (chunks * UNROLL + i) * LANES, 1))

    loop(simd.select(columns >= 2 * LANES, rows, 0), whole_vectors)
    loop(simd.select(columns // LANES == 1, rows, 0), lambda row: write(finish, 0, [(row, 0)]))
    # The ends come last: a load from the next row would wait for the masked store that it overlaps.
    loop(simd.select(rest, rows, 0), lambda row: write(finish, 0, [(row, columns - rest)], rest))


@compiled
def write_fused(
    head: OpNode,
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
