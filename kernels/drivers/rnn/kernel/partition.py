"""How threads share a network. Directions and samples are independent; the columns of a timestep are not."""

from dataclasses import dataclass

from opsweep.kernels import tuning
from opsweep.kernels.gemm import Arithmetic
from opsweep.kernels.gemm.microkernels.outer_product import VECTOR
from opsweep.kernels.simd import LANES

from ..problem import Rnn

MAX_ROWS = 128  # samples in one job, so that its state stays in L2
# Costs, in units of one vector FMA: loading a vector of weights from L2 and from beyond it, a barrier, and
# passing a vector of state to another core.
L2_LOAD, L3_LOAD, BARRIER, TRANSFER = 2, 5, 3000, 64


@dataclass(frozen=True)
class RnnJob:
    """Some samples of one direction, and the thread team that takes them through all its layers."""

    stack: int
    rows: slice
    threads: range

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)


def team_size(problem: Rnn, arithmetic: Arithmetic, threads: int) -> int:
    return tuning.threads_for(problem.operations() / (4 * LANES * arithmetic.per_word), threads)


def jobs(problem: Rnn, arithmetic: Arithmetic, threads: int, stacks: int) -> list[RnnJob]:
    """Split the network into jobs, with the team size whose estimated time is lowest."""
    sizes = range(1, min(threads, -(-problem.shape.dhc // LANES)) + 1)
    choices = [_jobs(problem.shape.mb, stacks, threads // size, size) for size in sizes]
    return min(choices, key=lambda choice: _estimated_cost(problem, arithmetic, choice))


def _jobs(samples: int, stacks: int, teams: int, size: int) -> list[RnnJob]:
    concurrent = teams // stacks if teams % stacks == 0 else teams
    parts = min(samples, concurrent * -(-samples // (concurrent * MAX_ROWS)))
    return [
        RnnJob(
            stack, slice(part * samples // parts, (part + 1) * samples // parts), range(first, first + size)
        )
        for stack in range(stacks)
        for part in range(parts)
        for first in [(stack * parts + part) % teams * size]
    ]


def _estimated_cost(problem: Rnn, arithmetic: Arithmetic, choice: list[RnnJob]) -> float:
    """The estimated cost of one timestep of all the first team's jobs."""
    sizes, team, rows = problem.shape, choice[0].threads, max(job.size for job in choice)
    vectors = -(-sizes.dhc // LANES)
    k_words = arithmetic.words(sizes.sic + sizes.slc * (sizes.t == 1))
    weights = -(-vectors // len(team)) * problem.gates * k_words  # in vectors, for each thread
    if weights * VECTOR <= 2 * tuning.L2_BUDGET:  # little else passes through L2, so they can have most of it
        cost = weights * max(rows, L2_LOAD)
    else:
        cost = weights * (max(rows, L3_LOAD) + 1)
    if len(team) > 1:
        stages = 1 + (problem.with_projection or problem.resets_state)
        cost += stages * (BARRIER + TRANSFER * rows * vectors // arithmetic.per_word)
    return cost * sum(job.threads == team for job in choice)
