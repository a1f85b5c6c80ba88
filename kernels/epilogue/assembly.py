"""Turn operations into linked steps, each with the quickest way to its operand that the grid allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import NUMPY
from ..simd import LANES, pointer, routine, vector_like
from ..simd.links import link
from . import steps
from .chain import Operation
from .grid import Grid, Operand, packed, runs
from .group import SIZE, WIDEST, Step
from .steps import Access
from .tiles import Padding, Program

_NO_TABLE = pointer(np.zeros(0, np.int64))
BLANK = Step(
    *(0, 0, 0.0, 0.0, pointer(np.zeros(0, np.uint8)), _NO_TABLE, 0, 0, _NO_TABLE, 0),
    *(1, _NO_TABLE, _NO_TABLE, pointer(np.zeros(0, np.int8))),
)
NO_TILE = pointer(np.zeros(0, np.float32))
_SAMPLES = BLANK, (NO_TILE, 0, 0, 0, 0), (vector_like(),) * SIZE

Link = tuple[Step, Callable[..., None], dict[str, Any]]  # a step, its function, and that one's constants


@dataclass(frozen=True)
class Assembler:
    output: Operand
    grid: Grid

    @property
    def dims(self) -> tuple[int, ...]:
        return self.output.layout.dims

    def locate(self, operand: Operand, *, irregular: bool = False) -> tuple[Step, str]:
        """A step that finds an operand, and its mode of access."""
        grid, dims = self.grid, self.dims
        outer = pointer(operand.offsets(grid.outer, dims))
        step = BLANK._replace(base=pointer(operand.array, "u8"), outer=outer, row_step=grid.row_step)
        down, across = operand.stride(grid.rows, dims), operand.column_stride(grid, dims)
        if irregular or down is None or across is None:
            rows, columns = operand.offsets(grid.rows, dims), operand.offsets(grid.columns, dims)
            tables = step._replace(rows=pointer(rows), columns=pointer(columns), runs=pointer(runs(columns)))
            return tables, "staged"
        moves = [
            across * LANES << bit if bit < shape else down * grid.row_step << bit - shape
            for shape in range(WIDEST + 1)
            for bit in range(WIDEST)
        ]
        step = step._replace(row_stride=down, column_stride=across, moves=pointer(np.array(moves, np.int64)))
        return step, "vectors" if across else "broadcast" if down else "uniform"

    def _links(self, operation: Operation) -> list[Link]:
        action, operand, twin = operation.action, operation.tensor, 0
        if operation.constants:
            operand = packed(operation.constants, self.grid, self.dims)
            twin = operand.array.size
        step, mode = self.locate(operand) if operand else (BLANK, "none" if action.algorithm else "kept")
        step = step._replace(alpha=float(operation.alpha), beta=float(operation.beta), twin=twin)
        dtype = operand.dtype if operand else "f32"
        if mode != "staged":
            return [(step, steps.apply, {"action": action, "access": Access(mode, dtype)})]
        fetch: Link = step, steps.stage, {"dtype": dtype}
        return [fetch, (step, steps.apply, {"action": action, "access": Access(mode)})]

    def _store(self, down: bool, streams: bool) -> Link:
        dtype = self.output.dtype
        step, mode = self.locate(self.output, irregular=dtype == "bit")
        if mode == "staged":
            return step, steps.store_pieces, {"dtype": dtype, "down": down}
        access = Access("stream" if streams and not down and self._is_aligned(step) else "vectors", dtype)
        return step, steps.store_vectors, {"access": access, "down": down}

    def _is_aligned(self, step: Step) -> bool:
        output = self.output
        start, bytes_past = divmod(output.array.ctypes.data, output.array.itemsize)
        offsets = np.append(output.offsets(self.grid.outer, self.dims), [start, step.row_stride])
        return self.grid.aligned and not bytes_past and not np.any(offsets % LANES)

    def _padding(self) -> Padding:
        layout, columns = self.output.layout, self.grid.extents(self.dims)[2]
        bits = 1 if self.output.dtype == "bit" else 8 * NUMPY[self.output.dtype].itemsize
        padded = [dim for dim, size in enumerate(self.dims) if layout.padded[dim] != size]
        if not padded or 0 in self.dims:
            return Padding(bits, 0, 0, 0, _NO_TABLE, 0)
        block = layout.axes[-1]
        tail = layout.padded[block.dim] - columns
        if padded == [block.dim] == list(self.grid.columns) and 0 < tail < block.size:
            after_row = int(self.output.offsets(self.grid.columns, self.dims)[-1]) + 1
            return Padding(bits, columns, after_row * bits, tail * bits, _NO_TABLE, 0)
        live = np.empty(layout.shape, np.bool_)
        layout.write(live, np.ones(self.dims, np.bool_))
        edges = np.flatnonzero(np.diff(live.ravel(), prepend=True, append=True)) * bits
        edges[1::2] -= edges[::2]
        return Padding(bits, 0, 0, 0, pointer(edges), len(edges) // 2)

    def program(self, operations: Sequence[Operation], *, down: bool, streams: bool = False) -> Program:
        """`down` rounds down. `streams` stores past the caches where it can, and then needs a `fence`."""
        links = [part for operation in operations for part in self._links(operation)]
        successor: dict[str, Any] = {}
        for step, function, constants in reversed([*links, self._store(down, streams)]):
            code = routine(function, *_SAMPLES, **constants)
            successor = {"next_step": link(step._replace(**successor)), "next_function": link(code)}
        padding = self._padding()
        head = self.locate(self.output, irregular=padding.row_tail > 0)[0]._replace(**successor)
        return Program(head, padding.row_tail + padding.run_count > 0, padding)
