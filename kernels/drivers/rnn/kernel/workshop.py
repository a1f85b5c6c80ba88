"""What both passes' schedules are built with: tensors, scratch, tiles and packed weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsweep.errors import Unsupported
from opsweep.kernels import gemm
from opsweep.kernels.gemm.microkernels.outer_product import GEMV_ROWS, gemv_width
from opsweep.kernels.harness.workspace import Tensors
from opsweep.kernels.simd import CACHE_LINE, LANES, buffer
from opsweep.kernels.spec.dtypes import NUMPY, Array

from ..problem import Rnn
from . import cells
from .formulas import Quantisation, pointwise
from .products import packing, product, streamed_product
from .sharing import MAX_ROWS, Job, jobs, team_size
from .sweeps import Action, Stage, Sweep, runner, sweep

ROWS_AT_ONCE = 64  # of the products that do not wait for the step before, and so can take several steps
STREAMED_USES = 3  # weights that are read no more often are not worth packing in each call
ZEROS = np.zeros((1, 1, 1, 1, gemm.MAX_WIDTH), np.float32)


def rows_of(*dims: int, dtype: str = "f32") -> Array:
    """Scratch whose rows are an odd number of cache lines apart, so that they fall in different sets."""
    *outer, columns = dims
    itemsize = NUMPY[dtype].itemsize
    lines = -(-columns * itemsize // CACHE_LINE) | 1
    return buffer((*outer, lines * CACHE_LINE // itemsize), dtype)[..., :columns]


def viewed_as(array: Array, *dims: int) -> Array:
    reshaped = array.reshape(dims)
    if not np.may_share_memory(reshaped, array):
        raise Unsupported("gradients of weights whose gates lie apart from their channels")
    return reshaped


def before_and_after(states: Array) -> tuple[Array, Array]:
    """Each step's old and new state, among one slot more than there are steps, or in a ring of one or two."""
    return (states, states[::-1]) if len(states) <= 2 else (states[:-1], states[1:])


class Workshop:
    def __init__(self, problem: Rnn, tensors: Tensors) -> None:
        self.problem, self.tensors = problem, tensors
        self.arithmetic = gemm.arithmetic(problem.types.layer, problem.types.weights).widened(
            problem.shape.mb
        )
        self.everyone = range(team_size(problem, self.arithmetic, tensors.threads))
        self.functions = _functions(problem)
        self._panels: dict[object, Array] = {}
        self._packing: dict[bool, list[Stage]] = {False: [], True: []}

    def jobs(self, stacks: int) -> list[Job]:
        return jobs(self.problem, self.arithmetic, len(self.everyone), stacks)

    def tensor(self, name: str) -> Array:
        """In logical order. Its last dim is contiguous; of weights, that or the third."""
        layout, array = self.tensors.layout(name), self.tensors.logical(name)
        dims = (2, -1) if array.ndim == 5 else (-1,)
        contiguous = any(array.shape[dim] == 1 or array.strides[dim] == array.itemsize for dim in dims)
        if len(layout.axes) != array.ndim or not contiguous:
            raise Unsupported(f"{name} in a layout whose channels are not contiguous")
        return array

    def steps_at_once(self, rows: int) -> int:
        return 1 << math.ceil(math.log2(min(-(-ROWS_AT_ONCE // rows), self.problem.shape.t)))

    def streams(self, name: str, at_once: int) -> bool:
        """Whether products that do so many steps at once read these weights as they lie."""
        sizes = self.problem.shape
        uses = -(-sizes.t // at_once) * -(-sizes.mb // MAX_ROWS)
        return not self.tensors.specs[name].is_open and uses <= STREAMED_USES

    def panels(self, name: str, matrix: Array, width: int) -> Array:
        """`matrix[depth, gate, column]`, which is a view of the tensor `name`, as products read it."""
        key = matrix.ctypes.data, matrix.shape, matrix.strides, width
        if key not in self._panels:
            self._panels[key] = self._packed(not self.tensors.specs[name].is_open, matrix[np.newaxis], width)
        return self._panels[key]

    def _packed(self, in_each_call: bool, matrix: Array, width: int) -> Array:
        _, depth, gates, columns = matrix.shape
        memory = buffer((-(-columns // width), 1, gates, self.arithmetic.words(depth), width), "s32")
        panels = memory.swapaxes(2, 3)
        each = -(-len(panels) // len(self.everyone))
        stage = Stage(columns, each * width, [packing(self.arithmetic, matrix, panels, each)], waits=False)
        self._packing[in_each_call].append(stage)
        return panels

    def runner(self, *phases: list[Sweep]) -> Callable[[], None]:
        """Weights whose layout is ours to choose are packed now, and others in every call."""
        now, later = (
            [sweep(self.everyone, 1, stages)] if stages else [] for stages in self._packing.values()
        )
        if now:
            runner([now])()
        return runner([later, *phases])


class Bench:
    """For building one stage: so many columns, which a crew shares."""

    def __init__(self, workshop: Workshop, threads: range, columns: int, streams: bool = False) -> None:
        """Only one that `streams` may multiply by weights that the workshop streams."""
        self.workshop, self.threads, self.columns = workshop, threads, columns
        each = -(-columns // (LANES * len(threads)))
        rows = workshop.problem.shape.t * workshop.problem.shape.mb
        widest = gemv_width(rows) if streams and rows <= GEMV_ROWS else gemm.MAX_WIDTH
        self.width = LANES * -(-each // -(-each * LANES // widest))
        self.streams = streams
        self.streamed: list[Action] = []
        self.actions: list[Action] = []

    @property
    def tiles(self) -> gemm.Microkernels:
        return gemm.tiles(self.workshop.arithmetic, self.columns, self.width)

    def sums(self, rows: int, gates: int = 1, at_once: int = 1) -> Array:
        """Scratch for products. If nothing outlasts the block, a lone thread uses the same for all blocks."""
        blocks = (
            1
            if at_once == 1 and len(self.threads) == 1 and not self.streams
            else -(-self.columns // self.width)
        )
        memory = buffer((blocks, gates, at_once, rows, self.width), self.workshop.arithmetic.accumulator)
        return memory.transpose(0, 2, 3, 1, 4)

    def multiply(self, a: Array, name: str, matrix: Array, c: Array, start: Array, at_once: int = 1) -> None:
        workshop, sides = self.workshop, (a, c, start, at_once)
        if workshop.streams(name, at_once):
            self.streamed.append(
                streamed_product(workshop.arithmetic, self.width, sides, matrix, len(self.threads))
            )
        else:
            self.actions.append(
                product(self.tiles, a, workshop.panels(name, matrix, self.width), c, start, at_once)
            )

    def apply(self, formula: Callable[..., None], *arrays: Array | None, **keywords: Any) -> None:
        quantisation = Quantisation(*self.workshop.problem.quantisation, self.workshop.problem.types.layer)
        self.actions.append(pointwise(formula, self.width, *arrays, quantisation=quantisation, **keywords))

    def cell(self, formula: Callable[..., None], *arrays: Array | None, attended: bool = False) -> None:
        """If it is `attended`, its last operand is the attention."""
        scalar = len(arrays) - 1 if attended else -1
        self.apply(formula, *arrays, settings=(self.workshop.functions,), scalar=scalar)

    def stage(self, waits: bool = True) -> Stage:
        return Stage(self.columns, self.width, self.actions, waits)

    def stages(self) -> list[Stage]:
        """Streamed products come first. Each thread has the same columns in both, so none need wait."""
        return [Stage(len(self.threads), 1, self.streamed, waits=False)] * bool(self.streamed) + [
            self.stage()
        ]


def moves(workshop: Workshop, threads: range, *pairs: tuple[Array, Array]) -> Sweep:
    """Convert each second array into the first, as far as both have columns. All have as many steps."""
    stages = []
    for target, source in pairs:
        columns = min(target.shape[-1], source.shape[-1])
        bench = Bench(workshop, threads, columns)
        bench.apply(cells.move, target, source)
        stages.append(bench.stage(waits=False))
    return sweep(threads, len(pairs[0][0]), stages)


def _functions(problem: Rnn) -> cells.Functions:
    if factors := problem.linear_factors:
        return cells.Functions(("linear",) * len(factors), factors)
    if problem.gates == 1:
        return cells.Functions((problem.activation.lower(),), (problem.relu_slope,))
    names = ("logistic", "logistic", "tanh", "logistic", "tanh")
    return cells.Functions(names, (0.0,) * len(names))
