"""The schedule of the forward pass."""

from dataclasses import dataclass, fields

import numpy as np

from opsweep.kernels.spec.dtypes import NUMPY, Array, is_integer, limits

from . import cells
from .builder import ScheduleBuilder, StageBuilder, before_and_after, copy_loop, padded_rows
from .partition import RnnJob
from .schedule import Loop, new_loop


@dataclass(frozen=True)
class Activations:
    """One direction's activations, as `[layer, slot, sample, ...]`, with slots in its own order of time.

    Training keeps every timestep. Inference keeps only what a later timestep or layer reads.
    """

    x: Array  # the input, in the type that products read; its layer dim is 1
    h: Array
    c: Array
    gates: Array
    inner: Array  # the input of a timestep's second product: a GRU's reset state, or h before projection

    def of(self, rows: slice) -> "Activations":
        return Activations(*(getattr(self, field.name)[:, :, rows] for field in fields(self)))


def new_activations(builder: ScheduleBuilder, stack: int, rows: slice) -> Activations:
    problem, dtype = builder.problem, builder.arithmetic.a
    sizes, order, trains = problem.shape, problem.time_orders[stack], problem.prop != "FWD_I"
    x = builder.tensor("src_layer")[np.newaxis, :, rows]
    samples, timesteps = x.shape[2], sizes.t if trains else 1
    usable_in_place = x.dtype == NUMPY[dtype] and sizes.slc % builder.arithmetic.per_word == 0
    if not usable_in_place or (trains and not x.flags.c_contiguous):
        x = padded_rows(*x.shape, dtype=dtype)

    def slots(count: int, columns: int, dtype: str = "f32") -> Array:
        return padded_rows(sizes.l, count, samples, columns, dtype=dtype)[:, ::order]

    gates = problem.gates + problem.is_lbr
    has_gates = gates > 1 and (trains or problem.resets_state)
    has_inner = problem.with_projection or problem.resets_state
    keeps_h = trains or sizes.l > 1 or problem.direction == "sum"
    return Activations(
        x[:, ::order],
        slots(sizes.t + 1 if keeps_h else 2, max(sizes.sic, sizes.dic), dtype),
        slots((timesteps + trains) * problem.is_lstm, sizes.dhc),
        by_gate(slots(timesteps * has_gates, gates * sizes.dhc), gates),
        slots(timesteps * has_inner, sizes.dhc, dtype),
    )


def by_gate(array: Array, gates: int) -> Array:
    return array.reshape(*array.shape[:-1], gates, array.shape[-1] // gates)


def phases(builder: ScheduleBuilder, outputs: dict[str, Array], saved: list[Activations]) -> list[list[Loop]]:
    """The phases that fill `outputs`. For training, they also fill `saved`."""
    problem, jobs = builder.problem, builder.jobs(len(builder.problem.time_orders))
    own = [
        saved[job.stack].of(job.rows) if saved else new_activations(builder, job.stack, job.rows)
        for job in jobs
    ]
    stacks = [loop for pair in zip(jobs, own, strict=True) for loop in _stack(builder, *pair, outputs)]
    if problem.direction != "sum":
        return [stacks]
    pairs = zip(jobs, own, own[len(jobs) // 2 :], strict=False)  # the second half go right to left
    return [stacks, [_sum(builder, *pair, outputs["dst_layer"]) for pair in pairs]]


def _stack(
    builder: ScheduleBuilder, job: RnnJob, buffers: Activations, outputs: dict[str, Array]
) -> list[Loop]:
    problem, sizes, loops = builder.problem, builder.problem.shape, []
    order, at = problem.time_orders[job.stack], (slice(None), job.stack, job.rows)
    source = builder.tensor("src_layer")[::order, job.rows]
    if not np.may_share_memory(source, buffers.x):
        loops.append(copy_loop(builder, job.threads, (buffers.x[0], source)))
    states = {"iter": buffers.h, "iter_c": buffers.c} if problem.is_lstm else {"iter": buffers.h}
    initial = [(slots[:, 0], builder.tensor(f"src_{name}")[at]) for name, slots in states.items()]
    loops.append(copy_loop(builder, job.threads, *initial))
    for number in range(sizes.l):
        stages = _Layer(builder, job, buffers, number).stages()
        if number == sizes.l - 1 and problem.direction != "sum":
            half = outputs["dst_layer"][::order, job.rows, job.stack * sizes.dic :]
            stages[-1].apply(cells.move, half, before_and_after(buffers.h[number])[1])
        loops.append(new_loop(job.threads, sizes.t, [one for stage in stages for one in stage.build_all()]))
    finals = [
        (outputs[f"dst_{name}"][at], slots[:, sizes.t % slots.shape[1]]) for name, slots in states.items()
    ]
    return [*loops, copy_loop(builder, job.threads, *finals)]


def _sum(
    builder: ScheduleBuilder, job: RnnJob, left2right: Activations, right2left: Activations, dst: Array
) -> Loop:
    problem = builder.problem
    stage = StageBuilder(builder, job.threads, problem.shape.dic)
    arrays = dst[:, job.rows], left2right.h[-1, 1:], right2left.h[-1, :0:-1]
    if problem.is_int8:  # the quantised bytes are added, so their sum has the shift twice
        scale, shift = problem.quantisation
        low, high = ((limit - 2 * shift) / scale for limit in limits(problem.types.layer))
        offset = shift / scale * is_integer(problem.types.output)
        stage.apply(cells.add_bytes, *arrays, settings=(low, high, offset))
    else:
        stage.apply(cells.add, *arrays)
    return new_loop(job.threads, problem.shape.t, [stage.build(waits=False)])


def attention(builder: ScheduleBuilder, job: RnnJob) -> Array | None:
    return builder.tensor("augru_attention")[:, job.rows] if builder.problem.has_attention else None


def peephole(builder: ScheduleBuilder, at: tuple[int, int]) -> Array | None:
    if not builder.problem.with_peephole:
        return None
    return builder.tensor("weights_peephole")[np.newaxis, np.newaxis, at[0], at[1]]


class _Layer:
    def __init__(self, builder: ScheduleBuilder, job: RnnJob, buffers: Activations, number: int) -> None:
        self.builder, self.problem, self.job = builder, builder.problem, job
        self.at = number, job.stack
        self.x = buffers.h[number - 1, 1:] if number else buffers.x[0]
        self.h_before, self.h = before_and_after(buffers.h[number])
        self.c_before, self.c = before_and_after(buffers.c[number])
        self.gates = buffers.gates[number] if buffers.gates.size else None
        self.inner = buffers.inner[number]
        self.bias = builder.tensor("bias")[self.at].astype(np.float32)[np.newaxis, np.newaxis]
        self.at_once = builder.timesteps_at_once(job.size)

    def _new_stage(self) -> StageBuilder:
        unpacked = self.builder.reads_in_place("weights_layer", self.at_once)
        return StageBuilder(self.builder, self.job.threads, self.problem.shape.dhc, unpacked)

    def stages(self) -> list[StageBuilder]:
        """The stages of one timestep. The last writes h."""
        problem, first, attended = self.problem, self._new_stage(), attention(self.builder, self.job)
        if problem.gates == 1:
            first.cell(cells.vanilla, self.h, self._sums(first, slice(0, 1), self.h_before))
        elif problem.is_lbr:
            sums = self._lbr_sums(first)
            first.cell(cells.lbr_gru, self.h, self.gates, sums, self.h_before, attended, attended=True)
        elif problem.is_gru:
            second = self._new_stage()
            sums = self._sums(first, slice(0, 2), self.h_before)
            first.cell(cells.gru_reset, self.inner, self.gates, sums, self.h_before)
            sums = self._sums(second, slice(2, 3), self.inner)
            second.cell(cells.gru_update, self.h, self.gates, sums, self.h_before, attended, attended=True)
            return [first, second]
        else:
            h = self.inner if problem.with_projection else self.h
            sums = self._sums(first, slice(0, 4), self.h_before)
            weights = peephole(self.builder, self.at)
            first.cell(cells.lstm, h, self.c, self.gates, sums, self.c_before, weights)
        return [first, self._projection()] if problem.with_projection else [first]

    def _weights(self, name: str, gates: slice) -> tuple[str, Array]:
        return f"weights_{name}", self.builder.tensor(f"weights_{name}")[self.at][:, gates]

    def _sums(self, stage: StageBuilder, gates: slice, state: Array) -> Array:
        """Pre-activations: the input's product covers several timesteps, and the state's is added to it."""
        layer, recurrent = self._weights("layer", gates), self._weights("iter", gates)
        bias, at_once = self.bias[:, :, gates], self.at_once
        sums = stage.accumulators(self.job.size, bias.shape[2], at_once)
        start = self._compensation(layer[1], recurrent[1]) if self.problem.is_int8 else bias
        stage.multiply(self.x, *layer, sums, start, at_once)
        stage.multiply(state, *recurrent, sums, sums)
        return self._dequantised(stage, sums, "weights_scales", gates, bias)

    def _lbr_sums(self, stage: StageBuilder) -> Array:
        sums = stage.accumulators(self.job.size, 4, self.at_once)
        stage.multiply(self.x, *self._weights("layer", slice(0, 3)), sums, self.bias, self.at_once)
        stage.multiply(self.h_before, *self._weights("iter", slice(0, 2)), sums, sums)
        third = self._weights("iter", slice(2, 3))
        stage.multiply(self.h_before, *third, sums[..., 3:, :], self.bias[:, :, 3:])
        return sums

    def _projection(self) -> StageBuilder:
        stage = StageBuilder(self.builder, self.job.threads, self.problem.shape.dic)
        matrix = self.builder.tensor("weights_projection")[self.at][:, np.newaxis]
        sums, zeros = stage.accumulators(self.job.size), np.zeros((1, 1, 1, stage.columns), np.float32)
        start = self._compensation(matrix) if self.problem.is_int8 else zeros
        stage.multiply(self.inner, "weights_projection", matrix, sums, start)
        projected = self._dequantised(stage, sums, "projection_scales", slice(0, 1), zeros)
        stage.apply(cells.move, self.h, projected)
        return stage

    def _compensation(self, *matrices: Array) -> Array:
        """Initial accumulators that cancel the input's zero point, and any shift that microkernels add."""
        shift = int(self.problem.quantisation[1]) + self.builder.arithmetic.shift
        totals = np.array(sum(matrix.sum(0, np.int32) for matrix in matrices))
        return np.asarray(-shift * totals[np.newaxis, np.newaxis])

    def _dequantised(self, stage: StageBuilder, sums: Array, scales: str, gates: slice, bias: Array) -> Array:
        """In int8, scale the accumulators and add the bias, in place."""
        if not self.problem.is_int8:
            return sums
        given = self.builder.tensor(scales)
        per_gate = np.broadcast_to(given[gates] if len(given) > 1 else given, bias.shape)
        factors = np.ascontiguousarray(1 / (per_gate * np.float32(self.problem.quantisation[0])))
        stage.apply(cells.dequantise, sums.view(np.float32), sums, factors, bias)
        return sums.view(np.float32)
