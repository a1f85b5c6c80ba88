"""The schedule of the backward pass.

First each job goes back through its layers and timesteps, and stores the gradients of the pre-activations
(`sums`). The gradients of the weights and of the input need no recurrence, and follow as large products.
"""

import numpy as np

from opsweep.kernels import gemm
from opsweep.kernels.simd import LANES
from opsweep.kernels.spec.dtypes import Array

from . import cells
from .builder import ZEROS, ScheduleBuilder, StageBuilder, copy_loop, padded_rows, viewed_as
from .forward import Activations, attention, by_gate, peephole
from .partition import RnnJob
from .products import product
from .schedule import Loop, Stage, new_loop
from .weight_gradients import OuterProduct, outer_products


def phases(builder: ScheduleBuilder, saved: list[Activations]) -> list[list[Loop]]:
    stacks = [_Stack(builder, number, saved) for number, saved in enumerate(saved)]
    recurrences = [part for job in builder.jobs(len(stacks)) for part in stacks[job.stack].recurrence(job)]
    inputs = [_input_gradient(builder, job, stacks) for job in builder.jobs(1)]
    layers = [(stack, number) for stack in stacks for number in range(builder.problem.shape.l)]
    outers = [outer for stack, number in layers for outer in stack.outers(number)]
    peepholes = [part for stack, number in layers for part in stack.peephole_gradient(number)]
    return [recurrences, [*peepholes, *inputs, *outer_products(builder, outers)]]


def _transposed(
    builder: ScheduleBuilder, name: str, at: tuple[int, int], k: slice = slice(None)
) -> tuple[str, Array]:
    weights = builder.tensor(name)[at]
    return name, viewed_as(weights, len(weights), 1, -1).T[k]


def _input_gradient(builder: ScheduleBuilder, job: RnnJob, stacks: "list[_Stack]") -> Loop:
    sizes = builder.problem.shape
    stage = StageBuilder(builder, job.threads, sizes.slc)
    at_once = builder.timesteps_at_once(job.size)
    total = stage.accumulators(job.size, 1, at_once)
    for stack in stacks:
        weights = _transposed(builder, "weights_layer", (0, stack.number))
        sums = stack.sums[0, :: stack.order, job.rows]
        stage.multiply(sums, *weights, total, total if stack.number else ZEROS, at_once)
    stage.apply(cells.move, builder.tensor("diff_src_layer")[:, job.rows], total)
    return new_loop(job.threads, sizes.t, [stage.build(waits=False)])


class _Stack:
    """One direction. Its arrays hold the timesteps in the order of the forward pass."""

    def __init__(self, builder: ScheduleBuilder, number: int, saved: Activations) -> None:
        problem, sizes, dtype = builder.problem, builder.problem.shape, builder.arithmetic.a
        self.builder, self.problem, self.number, self.saved = builder, problem, number, saved
        self.order, self.gates = problem.time_orders[number], problem.gates + problem.is_lbr
        # Gradients of the pre-activations, and of h after a projection.
        columns = self.gates * sizes.dhc
        self.sums = padded_rows(sizes.l, sizes.t, sizes.mb, columns, dtype=dtype)[:, :: self.order]
        timesteps = sizes.t * problem.with_projection
        self.projected = padded_rows(sizes.l, timesteps, sizes.mb, sizes.dic, dtype=dtype)[:, :: self.order]

    def recurrence(self, job: RnnJob) -> list[Loop]:
        builder, sizes, at = self.builder, self.problem.shape, (slice(None), self.number, job.rows)
        carries = {"iter": padded_rows(sizes.l, job.size, max(sizes.sic, sizes.dic))}
        if self.problem.is_lstm:
            carries["iter_c"] = padded_rows(sizes.l, job.size, sizes.dhc)
        initial = [(carry, builder.tensor(f"diff_dst_{name}")[at]) for name, carry in carries.items()]
        final = [(builder.tensor(f"diff_src_{name}")[at], carry) for name, carry in carries.items()]
        layers = [
            new_loop(job.threads, sizes.t, _Layer(self, job, number, list(carries.values())).stages())
            for number in reversed(range(sizes.l))
        ]
        return [copy_loop(builder, job.threads, *initial), *layers, copy_loop(builder, job.threads, *final)]

    def outers(self, number: int) -> list[OuterProduct]:
        """The gradients of a layer's matrices and bias."""
        problem, sizes, saved = self.problem, self.problem.shape, self.saved

        def samples(array: Array, columns: int) -> Array:
            return viewed_as(array[:: self.order, :, :columns], -1, columns)

        def gradient(name: str, rows: int) -> Array:
            return viewed_as(self.builder.tensor(f"diff_{name}")[number, self.number], rows, -1)

        sums, dhc, two = samples(self.sums[number], self.gates * sizes.dhc), sizes.dhc, 2 * sizes.dhc
        x = samples(saved.h[number - 1, 1:] if number else saved.x[0], sizes.slc)
        h, bias = samples(saved.h[number, :-1], sizes.sic), gradient("bias", 1)
        layer, recurrent = gradient("weights_layer", sizes.slc), gradient("weights_iter", sizes.sic)
        if not problem.is_gru:
            outers = [OuterProduct(sums, [(x, layer), (h, recurrent)], bias)]
            if problem.with_projection:
                pair = samples(saved.inner[number], sizes.dhc), gradient("weights_projection", sizes.dhc)
                outers.append(OuterProduct(samples(self.projected[number], sizes.dic), [pair], None))
            return outers
        outers = [OuterProduct(sums[:, :two], [(x, layer), (h, recurrent)], bias)]
        third = [(x, layer[:, two:])]
        if problem.is_lbr:
            outers.append(OuterProduct(sums[:, two + dhc :], [(h, recurrent[:, two:])], bias[:, two + dhc :]))
        else:
            third.append((samples(saved.inner[number], sizes.dhc), recurrent[:, two:]))
        return [*outers, OuterProduct(sums[:, two : two + dhc], third, bias[:, two:])]

    def peephole_gradient(self, number: int) -> list[Loop]:
        if not self.problem.with_peephole:
            return []
        builder, c = self.builder, self.saved.c[number]
        gradient = builder.tensor("diff_weights_peephole")[np.newaxis, np.newaxis, number, self.number]
        stage = StageBuilder(builder, builder.threads, self.problem.shape.dhc)
        stage.apply(cells.peephole_back, gradient, by_gate(self.sums[number], self.gates), c[1:], c[:-1])
        zeros = np.zeros_like(gradient)
        clearing = [copy_loop(builder, builder.threads, (gradient, zeros))] if self.problem.overwrite else []
        return [*clearing, new_loop(builder.threads, self.problem.shape.t, [stage.build(waits=False)])]


class _Layer:
    """One job's share of a layer. Its arrays hold the last timestep first."""

    def __init__(self, stack: _Stack, job: RnnJob, number: int, carries: list[Array]) -> None:
        self.stack, self.builder, self.problem, self.job = stack, stack.builder, stack.problem, job
        self.number, self.at, saved = number, (number, stack.number), stack.saved.of(job.rows)
        self.carry, *self.carry_c = (carry[number][np.newaxis] for carry in carries)
        self.flat_sums = stack.sums[number, ::-1, job.rows]
        self.sums, self.gates = by_gate(self.flat_sums, stack.gates), saved.gates[number, ::-1]
        self.h, self.c = saved.h[number, ::-1], saved.c[number, ::-1]

    def _new_stage(self, columns: int) -> StageBuilder:
        return StageBuilder(self.builder, self.job.threads, columns)

    def stages(self) -> list[Stage]:
        problem, first = self.problem, self._new_stage(self.problem.shape.dic)
        above, last = self._from_above(first), self._new_stage(problem.shape.sic)
        if problem.is_gru:
            stages = self._gru(first, above, last)
        else:
            if problem.is_lstm:
                stages = self._lstm(first, above)
            else:
                first.cell(cells.vanilla_back, self.sums, self.carry, above, self.h)
                stages = [first.build()]
            weights = _transposed(self.builder, "weights_iter", self.at)
            last.multiply(self.flat_sums, *weights, self.carry, ZEROS)
        # No barrier: in the next timestep, each block is read by the thread that wrote it.
        return [*stages, last.build(waits=False)]

    def _from_above(self, stage: StageBuilder) -> Array:
        """The gradient of this layer's output."""
        stack, sizes = self.stack, self.problem.shape
        if self.number == sizes.l - 1:
            start = stack.number * sizes.dic * (self.problem.direction == "concat")
            return self.builder.tensor("diff_dst_layer")[:: -stack.order, self.job.rows, start:]
        at_once = self.builder.timesteps_at_once(self.job.size)
        total = stage.accumulators(self.job.size, 1, at_once)
        weights = _transposed(self.builder, "weights_layer", (self.number + 1, stack.number))
        stage.multiply(stack.sums[self.number + 1, ::-1, self.job.rows], *weights, total, ZEROS, at_once)
        return total

    def _lstm(self, first: StageBuilder, above: Array) -> list[Stage]:
        rest = self.gates, self.c, self.c[1:], peephole(self.builder, self.at)
        if not self.problem.with_projection:
            first.cell(cells.lstm_back, self.sums, *self.carry_c, self.carry, above, *rest)
            return [first.build()]
        projected = self.stack.projected[self.number, ::-1, self.job.rows]
        second = self._new_stage(self.problem.shape.dhc)
        first.apply(cells.add, projected, self.carry, above)
        inner = second.accumulators(self.job.size)
        second.multiply(projected, *_transposed(self.builder, "weights_projection", self.at), inner, ZEROS)
        second.cell(cells.lstm_back, self.sums, *self.carry_c, inner, None, *rest)
        return [first.build(), second.build()]

    def _gru(self, first: StageBuilder, above: Array, last: StageBuilder) -> list[Stage]:
        builder, sizes, two = self.builder, self.problem.shape, 2 * self.problem.shape.dhc
        attended, terms = attention(builder, self.job), None
        if attended is not None:
            attended, terms = attended[::-1], padded_rows(2, self.job.size, sizes.dhc)
        inputs = above, self.gates, self.h[1:], attended
        first.cell(cells.gru_update_back, self.sums, self.carry, terms, *inputs, attended=True)
        stages = [first.build(), *([] if terms is None else [self._attention_gradient(terms)])]
        third = _transposed(builder, "weights_iter", self.at, slice(two, None))
        if self.problem.is_lbr:
            last.multiply(self.sums[:, :, 3], *third, self.carry, self.carry)
        else:
            second = self._new_stage(sizes.dhc)
            reset = second.accumulators(self.job.size)
            second.multiply(self.sums[:, :, 2], *third, reset, ZEROS)
            second.cell(cells.gru_reset_back, self.sums, self.carry, reset, self.gates, self.h[1:])
            stages.append(second.build())
        weights = _transposed(builder, "weights_iter", self.at, slice(two))
        last.multiply(self.flat_sums, *weights, self.carry, self.carry)
        return stages

    def _attention_gradient(self, terms: Array) -> Stage:
        """Sum each row's terms by a product with ones. `terms` is double-buffered, so no barrier follows."""
        ukernels, ones = gemm.tiles(gemm.arithmetic("f32", "f32"), 1), np.ones((1, 1, 1, LANES), np.float32)
        column = np.broadcast_to(ones, (1, terms.shape[2], 1, LANES))[np.newaxis]
        gradient = self.builder.tensor("diff_augru_attention")[::-1, self.job.rows]
        return Stage(1, LANES, [product(ukernels, terms, column, gradient, ZEROS)], waits=False)
