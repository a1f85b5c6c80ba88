"""The schedule of the backward pass.

First each job goes back through its layers and steps, and leaves the gradients of the gates' sums. Those of
the weights and of the input need no recurrence, and follow as large products.
"""

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.simd import LANES
from opsweep.kernels.spec.dtypes import Array

from . import cells
from .forward import Trace, attention, by_gate, peephole
from .gradients import Outer, outer_products
from .products import product
from .sharing import Job
from .sweeps import Stage, Sweep, sweep
from .workshop import ZEROS, Bench, Workshop, moves, rows_of, viewed_as


def backward(workshop: Workshop, traces: list[Trace]) -> list[list[Sweep]]:
    stacks = [_Stack(workshop, number, trace) for number, trace in enumerate(traces)]
    recurrences = [part for job in workshop.jobs(len(stacks)) for part in stacks[job.stack].recurrence(job)]
    inputs = [_input_gradient(workshop, job, stacks) for job in workshop.jobs(1)]
    layers = [(stack, number) for stack in stacks for number in range(workshop.problem.shape.l)]
    outers = [outer for stack, number in layers for outer in stack.outers(number)]
    peepholes = [part for stack, number in layers for part in stack.peephole_gradient(number)]
    return [recurrences, [*peepholes, *inputs, *outer_products(workshop, outers)]]


def _transposed(
    workshop: Workshop, name: str, at: tuple[int, int], depth: slice = slice(None)
) -> tuple[str, Array]:
    weights = workshop.tensor(name)[at]
    return name, viewed_as(weights, len(weights), 1, -1).T[depth]


def _input_gradient(workshop: Workshop, job: Job, stacks: "list[_Stack]") -> Sweep:
    sizes = workshop.problem.shape
    bench = Bench(workshop, job.threads, sizes.slc)
    at_once = workshop.steps_at_once(job.size)
    total = bench.sums(job.size, 1, at_once)
    for stack in stacks:
        weights = _transposed(workshop, "weights_layer", (0, stack.number))
        sums = stack.sums[0, :: stack.order, job.rows]
        bench.multiply(sums, *weights, total, total if stack.number else ZEROS, at_once)
    bench.apply(cells.move, workshop.tensor("diff_src_layer")[:, job.rows], total)
    return sweep(job.threads, sizes.t, [bench.stage(waits=False)])


class _Stack:
    """One direction. Its arrays hold the steps in the order of the forward pass, as its trace does."""

    def __init__(self, workshop: Workshop, number: int, trace: Trace) -> None:
        problem, sizes, dtype = workshop.problem, workshop.problem.shape, workshop.arithmetic.a
        self.workshop, self.problem, self.number, self.trace = workshop, problem, number, trace
        self.order, self.gates = problem.time_orders[number], problem.gates + problem.is_lbr
        # Gradients of the gates' sums, and of h after a projection.
        self.sums = rows_of(sizes.l, sizes.t, sizes.mb, self.gates * sizes.dhc, dtype=dtype)[:, :: self.order]
        steps = sizes.t * problem.with_projection
        self.projected = rows_of(sizes.l, steps, sizes.mb, sizes.dic, dtype=dtype)[:, :: self.order]

    def recurrence(self, job: Job) -> list[Sweep]:
        workshop, sizes, at = self.workshop, self.problem.shape, (slice(None), self.number, job.rows)
        carries = {"iter": rows_of(sizes.l, job.size, max(sizes.sic, sizes.dic))}
        if self.problem.is_lstm:
            carries["iter_c"] = rows_of(sizes.l, job.size, sizes.dhc)
        initial = [(carry, workshop.tensor(f"diff_dst_{name}")[at]) for name, carry in carries.items()]
        final = [(workshop.tensor(f"diff_src_{name}")[at], carry) for name, carry in carries.items()]
        layers = [
            sweep(job.threads, sizes.t, _Layer(self, job, number, list(carries.values())).stages())
            for number in reversed(range(sizes.l))
        ]
        return [moves(workshop, job.threads, *initial), *layers, moves(workshop, job.threads, *final)]

    def outers(self, number: int) -> list[Outer]:
        """The gradients of a layer's matrices and bias."""
        problem, sizes, trace = self.problem, self.problem.shape, self.trace

        def samples(array: Array, columns: int) -> Array:
            return viewed_as(array[:: self.order, :, :columns], -1, columns)

        def gradient(name: str, rows: int) -> Array:
            return viewed_as(self.workshop.tensor(f"diff_{name}")[number, self.number], rows, -1)

        sums, one, two = samples(self.sums[number], self.gates * sizes.dhc), sizes.dhc, 2 * sizes.dhc
        x = samples(trace.h[number - 1, 1:] if number else trace.x[0], sizes.slc)
        h, bias = samples(trace.h[number, :-1], sizes.sic), gradient("bias", 1)
        layer, recurrent = gradient("weights_layer", sizes.slc), gradient("weights_iter", sizes.sic)
        if not problem.is_gru:
            outers = [Outer(sums, [(x, layer), (h, recurrent)], bias)]
            if problem.with_projection:
                pair = samples(trace.inner[number], sizes.dhc), gradient("weights_projection", sizes.dhc)
                outers.append(Outer(samples(self.projected[number], sizes.dic), [pair], None))
            return outers
        outers = [Outer(sums[:, :two], [(x, layer), (h, recurrent)], bias)]
        third = [(x, layer[:, two:])]
        if problem.is_lbr:
            outers.append(Outer(sums[:, two + one :], [(h, recurrent[:, two:])], bias[:, two + one :]))
        else:
            third.append((samples(trace.inner[number], sizes.dhc), recurrent[:, two:]))
        return [*outers, Outer(sums[:, two : two + one], third, bias[:, two:])]

    def peephole_gradient(self, number: int) -> list[Sweep]:
        if not self.problem.with_peephole:
            return []
        workshop, c = self.workshop, self.trace.c[number]
        gradient = workshop.tensor("diff_weights_peephole")[np.newaxis, np.newaxis, number, self.number]
        bench = Bench(workshop, workshop.everyone, self.problem.shape.dhc)
        bench.apply(cells.peephole_back, gradient, by_gate(self.sums[number], self.gates), c[1:], c[:-1])
        zeros = np.zeros_like(gradient)
        clearing = [moves(workshop, workshop.everyone, (gradient, zeros))] if self.problem.overwrite else []
        return [*clearing, sweep(workshop.everyone, self.problem.shape.t, [bench.stage(waits=False)])]


class _Layer:
    """One job's share of a layer. Its arrays hold the last step first."""

    def __init__(self, stack: _Stack, job: Job, number: int, carries: list[Array]) -> None:
        self.stack, self.workshop, self.problem, self.job = stack, stack.workshop, stack.problem, job
        self.number, self.at, trace = number, (number, stack.number), stack.trace.of(job.rows)
        self.carry, *self.carry_c = (carry[number][np.newaxis] for carry in carries)
        self.flat_sums = stack.sums[number, ::-1, job.rows]
        self.sums, self.gates = by_gate(self.flat_sums, stack.gates), trace.gates[number, ::-1]
        self.h, self.c = trace.h[number, ::-1], trace.c[number, ::-1]

    def _bench(self, columns: int) -> Bench:
        return Bench(self.workshop, self.job.threads, columns)

    def stages(self) -> list[Stage]:
        problem, first = self.problem, self._bench(self.problem.shape.dic)
        above, last = self._from_above(first), self._bench(problem.shape.sic)
        if problem.is_gru:
            stages = self._gru(first, above, last)
        else:
            if problem.is_lstm:
                stages = self._lstm(first, above)
            else:
                first.cell(cells.vanilla_back, self.sums, self.carry, above, self.h)
                stages = [first.stage()]
            last.multiply(
                self.flat_sums, *_transposed(self.workshop, "weights_iter", self.at), self.carry, ZEROS
            )
        # The next step reads each block in the thread that wrote it.
        return [*stages, last.stage(waits=False)]

    def _from_above(self, bench: Bench) -> Array:
        """The gradient of this layer's output."""
        stack, sizes = self.stack, self.problem.shape
        if self.number == sizes.l - 1:
            start = stack.number * sizes.dic * (self.problem.direction == "concat")
            return self.workshop.tensor("diff_dst_layer")[:: -stack.order, self.job.rows, start:]
        at_once = self.workshop.steps_at_once(self.job.size)
        total = bench.sums(self.job.size, 1, at_once)
        weights = _transposed(self.workshop, "weights_layer", (self.number + 1, stack.number))
        bench.multiply(stack.sums[self.number + 1, ::-1, self.job.rows], *weights, total, ZEROS, at_once)
        return total

    def _lstm(self, first: Bench, above: Array) -> list[Stage]:
        rest = self.gates, self.c, self.c[1:], peephole(self.workshop, self.at)
        if not self.problem.with_projection:
            first.cell(cells.lstm_back, self.sums, *self.carry_c, self.carry, above, *rest)
            return [first.stage()]
        projected, second = (
            self.stack.projected[self.number, ::-1, self.job.rows],
            self._bench(self.problem.shape.dhc),
        )
        first.apply(cells.add, projected, self.carry, above)
        inner = second.sums(self.job.size)
        second.multiply(projected, *_transposed(self.workshop, "weights_projection", self.at), inner, ZEROS)
        second.cell(cells.lstm_back, self.sums, *self.carry_c, inner, None, *rest)
        return [first.stage(), second.stage()]

    def _gru(self, first: Bench, above: Array, last: Bench) -> list[Stage]:
        workshop, sizes, two = self.workshop, self.problem.shape, 2 * self.problem.shape.dhc
        attended = attention(workshop, self.job)
        attended, terms = (
            (None, None) if attended is None else (attended[::-1], rows_of(2, self.job.size, sizes.dhc))
        )
        first.cell(
            cells.gru_update_back,
            self.sums,
            self.carry,
            terms,
            above,
            self.gates,
            self.h[1:],
            attended,
            attended=True,
        )
        stages = [first.stage(), *([] if terms is None else [self._attention_gradient(terms)])]
        third = _transposed(workshop, "weights_iter", self.at, slice(two, None))
        if self.problem.is_lbr:
            last.multiply(self.sums[:, :, 3], *third, self.carry, self.carry)
        else:
            second = self._bench(sizes.dhc)
            reset = second.sums(self.job.size)
            second.multiply(self.sums[:, :, 2], *third, reset, ZEROS)
            second.cell(cells.gru_reset_back, self.sums, self.carry, reset, self.gates, self.h[1:])
            stages.append(second.stage())
        weights = _transposed(workshop, "weights_iter", self.at, slice(two))
        last.multiply(self.flat_sums, *weights, self.carry, self.carry)
        return stages

    def _attention_gradient(self, terms: Array) -> Stage:
        """Sum each row's terms by a product with ones. With two slots of them, nobody need wait for it."""
        tiles, ones = gemm.tiles(gemm.arithmetic("f32", "f32"), 1), np.ones((1, 1, 1, LANES), np.float32)
        column = np.broadcast_to(ones, (1, terms.shape[2], 1, LANES))[np.newaxis]
        gradient = self.workshop.tensor("diff_augru_attention")[::-1, self.job.rows]
        return Stage(1, LANES, [product(tiles, terms, column, gradient, ZEROS)], waits=False)
