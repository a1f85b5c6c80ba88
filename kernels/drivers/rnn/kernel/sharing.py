"""How threads share a network. Directions and samples are independent; the columns of one step are not."""

from dataclasses import dataclass

from opsweep.kernels import tuning
from opsweep.kernels.gemm import Arithmetic
from opsweep.kernels.gemm.microkernels.outer_product import VECTOR
from opsweep.kernels.simd import LANES

from ..problem import Rnn

MAX_ROWS = 128  # of a job, whose state then stays in L2
CACHED_BYTES = 768 * 1024  # of weights, that stay in one core's L2
# Costs, in the time that one vector takes to multiply.
LOAD, LOAD_FROM_AFAR, BARRIER, HANDOVER = 2, 5, 3000, 64


@dataclass(frozen=True)
class Job:
    """Some samples of one direction, and the crew that takes them through all its layers."""

    stack: int
    rows: slice
    threads: range

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)


def team_size(problem: Rnn, arithmetic: Arithmetic, threads: int) -> int:
    return tuning.threads_for(problem.operations() / (4 * LANES * arithmetic.per_word), threads)


def jobs(problem: Rnn, arithmetic: Arithmetic, threads: int, stacks: int) -> list[Job]:
    """For the size of crew that promises to be quickest."""
    sizes = range(1, min(threads, -(-problem.shape.dhc // LANES)) + 1)
    choices = [_jobs(problem.shape.mb, stacks, threads // size, size) for size in sizes]
    return min(choices, key=lambda choice: _time(problem, arithmetic, choice))


def _jobs(samples: int, stacks: int, crews: int, size: int) -> list[Job]:
    side_by_side = crews // stacks if crews % stacks == 0 else crews
    parts = min(samples, side_by_side * -(-samples // (side_by_side * MAX_ROWS)))
    return [
        Job(stack, slice(part * samples // parts, (part + 1) * samples // parts), range(first, first + size))
        for stack in range(stacks)
        for part in range(parts)
        for first in [(stack * parts + part) % crews * size]
    ]


def _time(problem: Rnn, arithmetic: Arithmetic, choice: list[Job]) -> float:
    """Of one step of the first crew."""
    sizes, crew, rows = problem.shape, choice[0].threads, max(job.size for job in choice)
    across = -(-sizes.dhc // LANES)
    weights = (
        -(-across // len(crew)) * problem.gates * arithmetic.words(sizes.sic + sizes.slc * (sizes.t == 1))
    )
    if weights * VECTOR <= CACHED_BYTES:
        step = weights * max(rows, LOAD)
    else:
        step = weights * (max(rows, LOAD_FROM_AFAR) + 1)
    if len(crew) > 1:
        stages = 1 + (problem.with_projection or problem.resets_state)
        step += stages * (BARRIER + HANDOVER * rows * across // arithmetic.per_word)
    return step * sum(job.threads == crew for job in choice)
