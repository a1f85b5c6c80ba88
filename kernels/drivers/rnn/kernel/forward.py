"""The schedule of the forward pass."""

from dataclasses import dataclass, fields

import numpy as np

from opsweep.kernels.spec.dtypes import NUMPY, Array, is_integer, limits

from . import cells
from .sharing import Job
from .sweeps import Sweep, sweep
from .workshop import Bench, Workshop, before_and_after, moves, rows_of


@dataclass(frozen=True)
class Trace:
    """What one direction leaves behind, as `[layer, slot, sample, ...]` with the slots in its order of steps.

    Training keeps every step. Inference keeps only what a later step or layer reads.
    """

    x: Array  # as products read it, in its own one layer
    h: Array
    c: Array
    gates: Array
    inner: Array  # what the second product of a step multiplies: a GRU's reset state, or h before projection

    def of(self, rows: slice) -> "Trace":
        return Trace(*(getattr(self, field.name)[:, :, rows] for field in fields(self)))


def new_trace(workshop: Workshop, stack: int, rows: slice) -> Trace:
    problem, dtype = workshop.problem, workshop.arithmetic.a
    sizes, order, trains = problem.shape, problem.time_orders[stack], problem.prop != "FWD_I"
    x = workshop.tensor("src_layer")[np.newaxis, :, rows]
    samples, steps = x.shape[2], sizes.t if trains else 1
    whole_words = x.dtype == NUMPY[dtype] and sizes.slc % workshop.arithmetic.per_word == 0
    if not whole_words or (trains and not x.flags.c_contiguous):
        x = rows_of(*x.shape, dtype=dtype)

    def slots(count: int, columns: int, dtype: str = "f32") -> Array:
        return rows_of(sizes.l, count, samples, columns, dtype=dtype)[:, ::order]

    gates = problem.gates + problem.is_lbr
    has_gates = gates > 1 and (trains or problem.resets_state)
    has_inner = problem.with_projection or problem.resets_state
    keeps_h = trains or sizes.l > 1 or problem.direction == "sum"
    return Trace(
        x[:, ::order],
        slots(sizes.t + 1 if keeps_h else 2, max(sizes.sic, sizes.dic), dtype),
        slots((steps + trains) * problem.is_lstm, sizes.dhc),
        by_gate(slots(steps * has_gates, gates * sizes.dhc), gates),
        slots(steps * has_inner, sizes.dhc, dtype),
    )


def by_gate(array: Array, gates: int) -> Array:
    return array.reshape(*array.shape[:-1], gates, array.shape[-1] // gates)


def forward(workshop: Workshop, outputs: dict[str, Array], traces: list[Trace]) -> list[list[Sweep]]:
    """The phases that fill `outputs`. With `traces` for training, they are filled too."""
    problem, jobs = workshop.problem, workshop.jobs(len(workshop.problem.time_orders))
    own = [
        traces[job.stack].of(job.rows) if traces else new_trace(workshop, job.stack, job.rows) for job in jobs
    ]
    stacks = [
        part for job, trace in zip(jobs, own, strict=True) for part in _stack(workshop, job, trace, outputs)
    ]
    if problem.direction != "sum":
        return [stacks]
    half = len(jobs) // 2
    pairs = zip(jobs, own, own[half:], strict=False)
    return [
        stacks,
        [_sum(workshop, job, along, against, outputs["dst_layer"]) for job, along, against in pairs],
    ]


def _stack(workshop: Workshop, job: Job, trace: Trace, outputs: dict[str, Array]) -> list[Sweep]:
    problem, sizes, sweeps = workshop.problem, workshop.problem.shape, []
    order, at = problem.time_orders[job.stack], (slice(None), job.stack, job.rows)
    source = workshop.tensor("src_layer")[::order, job.rows]
    if not np.may_share_memory(source, trace.x):
        sweeps.append(moves(workshop, job.threads, (trace.x[0], source)))
    states = {"iter": trace.h, "iter_c": trace.c} if problem.is_lstm else {"iter": trace.h}
    initial = [(slots[:, 0], workshop.tensor(f"src_{name}")[at]) for name, slots in states.items()]
    sweeps.append(moves(workshop, job.threads, *initial))
    for number in range(sizes.l):
        benches = _Layer(workshop, job, trace, number).benches()
        if number == sizes.l - 1 and problem.direction != "sum":
            half = outputs["dst_layer"][::order, job.rows, job.stack * sizes.dic :]
            benches[-1].apply(cells.move, half, before_and_after(trace.h[number])[1])
        sweeps.append(sweep(job.threads, sizes.t, [stage for bench in benches for stage in bench.stages()]))
    finals = [
        (outputs[f"dst_{name}"][at], slots[:, sizes.t % slots.shape[1]]) for name, slots in states.items()
    ]
    return [*sweeps, moves(workshop, job.threads, *finals)]


def _sum(workshop: Workshop, job: Job, along: Trace, against: Trace, dst: Array) -> Sweep:
    problem = workshop.problem
    bench = Bench(workshop, job.threads, problem.shape.dic)
    arrays = dst[:, job.rows], along.h[-1, 1:], against.h[-1, :0:-1]
    if problem.is_int8:  # the bytes themselves are added, each with its shift
        scale, shift = problem.quantisation
        low, high = ((limit - 2 * shift) / scale for limit in limits(problem.types.layer))
        offset = shift / scale * is_integer(problem.types.output)
        bench.apply(cells.add_bytes, *arrays, settings=(low, high, offset))
    else:
        bench.apply(cells.add, *arrays)
    return sweep(job.threads, problem.shape.t, [bench.stage(waits=False)])


def attention(workshop: Workshop, job: Job) -> Array | None:
    return workshop.tensor("augru_attention")[:, job.rows] if workshop.problem.has_attention else None


def peephole(workshop: Workshop, at: tuple[int, int]) -> Array | None:
    return (
        workshop.tensor("weights_peephole")[at][np.newaxis, np.newaxis]
        if workshop.problem.with_peephole
        else None
    )


class _Layer:
    def __init__(self, workshop: Workshop, job: Job, trace: Trace, number: int) -> None:
        self.workshop, self.problem, self.job = workshop, workshop.problem, job
        self.at = number, job.stack
        self.x = trace.h[number - 1, 1:] if number else trace.x[0]
        self.h_before, self.h = before_and_after(trace.h[number])
        self.c_before, self.c = before_and_after(trace.c[number])
        self.gates = trace.gates[number] if trace.gates.size else None
        self.inner = trace.inner[number]
        self.bias = workshop.tensor("bias")[self.at].astype(np.float32)[np.newaxis, np.newaxis]
        self.bench = self._bench()

    def _bench(self) -> Bench:
        streams = self.workshop.streams("weights_layer", self.workshop.steps_at_once(self.job.size))
        return Bench(self.workshop, self.job.threads, self.problem.shape.dhc, streams)

    def benches(self) -> list[Bench]:
        """The stages of one step. The last writes h."""
        problem, first, attended = self.problem, self.bench, attention(self.workshop, self.job)
        if problem.gates == 1:
            first.cell(cells.vanilla, self.h, self._sums(first, slice(0, 1), self.h_before))
        elif problem.is_lbr:
            first.cell(
                cells.lbr_gru, self.h, self.gates, self._lbr_sums(), self.h_before, attended, attended=True
            )
        elif problem.is_gru:
            second = self._bench()
            sums = self._sums(first, slice(0, 2), self.h_before)
            first.cell(cells.gru_reset, self.inner, self.gates, sums, self.h_before)
            sums = self._sums(second, slice(2, 3), self.inner)
            second.cell(cells.gru_update, self.h, self.gates, sums, self.h_before, attended, attended=True)
            return [first, second]
        else:
            h, sums = (
                self.inner if problem.with_projection else self.h,
                self._sums(first, slice(0, 4), self.h_before),
            )
            first.cell(
                cells.lstm, h, self.c, self.gates, sums, self.c_before, peephole(self.workshop, self.at)
            )
        return [first, self._projection()] if problem.with_projection else [first]

    def _weights(self, name: str, gates: slice) -> tuple[str, Array]:
        return f"weights_{name}", self.workshop.tensor(f"weights_{name}")[self.at][:, gates]

    def _sums(self, bench: Bench, gates: slice, state: Array) -> Array:
        """The input's share is multiplied for several steps at once, and the state's is added to it."""
        layer, recurrent, bias = (
            self._weights("layer", gates),
            self._weights("iter", gates),
            self.bias[:, :, gates],
        )
        at_once = self.workshop.steps_at_once(self.job.size)
        sums = bench.sums(self.job.size, bias.shape[2], at_once)
        start = self._compensation(layer[1], recurrent[1]) if self.problem.is_int8 else bias
        bench.multiply(self.x, *layer, sums, start, at_once)
        bench.multiply(state, *recurrent, sums, sums)
        return self._real(bench, sums, "weights_scales", gates, bias)

    def _lbr_sums(self) -> Array:
        bench, at_once = self.bench, self.workshop.steps_at_once(self.job.size)
        sums = bench.sums(self.job.size, 4, at_once)
        bench.multiply(self.x, *self._weights("layer", slice(0, 3)), sums, self.bias, at_once)
        bench.multiply(self.h_before, *self._weights("iter", slice(0, 2)), sums, sums)
        bench.multiply(
            self.h_before, *self._weights("iter", slice(2, 3)), sums[..., 3:, :], self.bias[:, :, 3:]
        )
        return sums

    def _projection(self) -> Bench:
        bench = Bench(self.workshop, self.job.threads, self.problem.shape.dic)
        matrix = self.workshop.tensor("weights_projection")[self.at][:, np.newaxis]
        sums, zeros = bench.sums(self.job.size), np.zeros((1, 1, 1, bench.columns), np.float32)
        start = self._compensation(matrix) if self.problem.is_int8 else zeros
        bench.multiply(self.inner, "weights_projection", matrix, sums, start)
        bench.apply(cells.move, self.h, self._real(bench, sums, "projection_scales", slice(0, 1), zeros))
        return bench

    def _compensation(self, *matrices: Array) -> Array:
        """Takes the data's shift, and the tiles', out of integer sums."""
        shift = int(self.problem.quantisation[1]) + self.workshop.arithmetic.shift
        totals = np.array(sum(matrix.sum(0, np.int32) for matrix in matrices))
        return np.asarray(-shift * totals[np.newaxis, np.newaxis])

    def _real(self, bench: Bench, sums: Array, scales: str, gates: slice, bias: Array) -> Array:
        """Integer sums are scaled and given their bias in place."""
        if not self.problem.is_int8:
            return sums
        given = self.workshop.tensor(scales)
        per_gate = np.broadcast_to(given[gates] if len(given) > 1 else given, bias.shape)
        factors = np.ascontiguousarray(1 / (per_gate * np.float32(self.problem.quantisation[0])))
        bench.apply(cells.dequantise, sums.view(np.float32), sums, factors, bias)
        return sums.view(np.float32)
