"""Turn operations into linked steps, each with the quickest way to its operand that the grid allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..simd import LANES, pointer, routine, vector_like
from ..simd.links import link
from .chain import Operation
from .codegen import ops
from .codegen.actions import Access, Action
from .codegen.fused import Chain
from .codegen.subtile import SIZE, OpNode
from .grid import Grid, Operand, packed, runs

NO_TILE = pointer(np.zeros(0, np.float32))
_NO_TABLE = pointer(np.zeros(0, np.int64))
_BLANK = OpNode(
    *(0, 0, 0.0, 0.0, pointer(np.zeros(0, np.uint8)), _NO_TABLE, 0, 0, 0, 0),
    *(1, _NO_TABLE, _NO_TABLE, pointer(np.zeros(0, np.int8))),
)

Link = tuple[OpNode, Action, Access]


def _step_code(action: Action, access: Access) -> int:
    samples = _BLANK, (NO_TILE, 0, 0), (vector_like(),) * SIZE
    return link(routine(ops.FUNCTIONS.get(action.name, ops.combine), *samples, action=action, access=access))


@dataclass(frozen=True)
class Assembler:
    output: Operand
    grid: Grid

    @property
    def dims(self) -> tuple[int, ...]:
        return self.output.layout.dims

    def _locate(self, operand: Operand, *, tables: bool = False) -> tuple[OpNode, str]:
        """A step that finds an operand, and its mode of access."""
        grid, dims = self.grid, self.dims
        outer = pointer(operand.offsets(grid.outer, dims))
        step = _BLANK._replace(base=pointer(operand.array, "u8"), outer=outer, row_step=grid.row_step)
        down, across = operand.stride(grid.rows, dims), operand.column_stride(grid, dims)
        if tables or down is None or across is None:
            rows, columns = operand.offsets(grid.rows, dims), operand.offsets(grid.columns, dims)
            step = step._replace(rows=pointer(rows), columns=pointer(columns), runs=pointer(runs(columns)))
            return step, "staged"
        step = step._replace(row_stride=down, column_stride=across, pitch=down * grid.row_step)
        return step, {0: "broadcast", 1: "vectors"}.get(across, "blocks")

    def _links(self, operation: Operation, streams: bool) -> list[Link]:
        action, operand, twin = operation.action, operation.tensor, 0
        if operation.constants:
            operand, twin = packed(operation.constants, self.grid, self.dims)
        step, mode = self._locate(operand) if operand else (_BLANK, "none")
        step = step._replace(alpha=float(operation.alpha), beta=float(operation.beta), twin=twin)
        access = Access(mode, operand.dtype if operand else "f32")
        if mode == "staged":
            return [(step, Action("stage"), access), (step, action, Access(mode))]
        whole = operand is not None and operand.layout.dims == self.dims
        return [(step, action, replace(access, streams=streams and whole))]

    def _store(self, down: bool, streams: bool) -> Link:
        output = self.output
        step, mode = self._locate(output, tables=output.dtype == "bit")
        if mode == "staged":
            return step, Action("scatter"), Access(mode, output.dtype, down=down)
        start = output.array.ctypes.data // output.array.itemsize
        offsets = np.append(
            output.offsets(self.grid.outer, self.dims), [start, step.row_stride * self.grid.fold]
        )
        streams = streams and not down and self.grid.aligned and not np.any(offsets % LANES)
        access = Access("blocks" if mode == "blocks" else "vectors", output.dtype, streams, down)
        return step, Action("store"), access

    def links(self, operations: Sequence[Operation], *, down: bool, streams: bool) -> list[Link]:
        """`down` rounds down. `streams` is for tensors that outgrow the caches, and needs a last `fence`."""
        return [
            *(part for operation in operations for part in self._links(operation, streams)),
            self._store(down, streams),
        ]

    def chain(self, links: Sequence[Link], source: str) -> Chain | None:
        """For a fused loop, if all tensors are regular."""
        if any(access.mode == "staged" for _, _, access in links):
            return None
        *others, (action, access) = (each[1:] for each in links)
        return Chain(source, (*others, (action, replace(access, pads=self._pads_last_vector))))

    @property
    def _pads_last_vector(self) -> bool:
        """Whether there is padding, and all of it lies in the dead lanes of each row's last vector."""
        layout, block = self.output.layout, self.output.layout.axes[-1]
        whole = tuple(size + -size % LANES * (dim == block.dim) for dim, size in enumerate(self.dims))
        in_vectors = self.grid.aligned and self.grid.columns == (block.dim,) and block.size == LANES
        return in_vectors and layout.padded == whole != self.dims

    def head(self, links: Sequence[Link], *, interpreted: bool) -> OpNode:
        """Links to the first step, and says where the output lies."""
        successor: dict[str, Any] = {}
        for step, action, access in reversed(links):
            code = _step_code(action, access) if interpreted else 0
            successor = {"next_step": link(step._replace(**successor)), "next_function": code}
        return self._locate(self.output, tables=self.output.layout.padded != self.dims)[0]._replace(
            **successor
        )
