"""The one kernel under every network: it runs a schedule that Python has laid out.

A **sweep** takes a crew of threads through some steps. Each step has **stages**, whose columns the crew
shares out in **blocks**. A thread does all of a stage's **actions** on one block before it turns to the next,
so that sums are still in its cache when the cell reads them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opsweep.kernels.simd import Team, barrier, buffer, compiled, launch, length, pointer, routine, share
from opsweep.kernels.simd.links import follow, link, linked
from opsweep.kernels.simd.plans import word
from opsweep.kernels.simd.threads import LINE_PAIR


class Action(NamedTuple):
    """Linked, so that actions of every kind fit in one list."""

    run: int  # takes the record, the step, the block, and the block's columns
    record: int


class Stage(NamedTuple):
    columns: int
    width: int  # of a block
    actions: list[Action]
    waits: bool = True  # for the whole crew, as it must if the next stage reads other threads' blocks


class Sweep(NamedTuple):
    first_thread: int
    crew: list[Team]
    steps: int
    stages: list[Stage]


class _Schedule(NamedTuple):
    phases: list[list[Sweep]]


def action(function: Callable[..., None], record: Any, **constants: Any) -> Action:
    laid_out = word(record)
    return Action(link(routine(function, laid_out, 0, 0, 0, **constants)), link(laid_out))


def sweep(threads: range, steps: int, stages: list[Stage]) -> Sweep:
    arrivals = pointer(buffer(LINE_PAIR, "s64"))
    crew = [Team(member, len(threads), arrivals) for member in range(len(threads))]
    return Sweep(threads.start, crew, steps, stages)


def runner(phases: Sequence[list[Sweep]]) -> Callable[[], None]:
    """A crew takes its sweeps in order. All threads finish one phase before any starts the next."""
    threads = max(part.first_thread + len(part.crew) for phase in phases for part in phase)
    return launch(_run, _Schedule([phase for phase in phases if phase]), threads)


@compiled
def _run(schedule: _Schedule, team: Team) -> None:
    for number in range(length(schedule.phases)):
        if number:
            barrier(team)
        phase = schedule.phases[number]
        for position in range(length(phase)):
            member = team.thread - phase[position].first_thread
            if 0 <= member < length(phase[position].crew):
                _sweep(phase[position], phase[position].crew[member])


@compiled
def _sweep(sweep: Sweep, crew: Team) -> None:
    for step in range(sweep.steps):
        for number in range(length(sweep.stages)):
            stage = sweep.stages[number]
            start, stop = share(crew, -(-stage.columns // stage.width))
            for turn in range(start, stop):
                # To and fro: weights that overflow a cache are then found there from the step before.
                block = start + stop - 1 - turn if step & 1 else turn
                columns = min(stage.width, stage.columns - block * stage.width)
                for position in range(length(stage.actions)):
                    todo = stage.actions[position]
                    record = linked(todo.record, todo)  # any record passes alike
                    follow(todo.run, record, step, block, columns)
            if stage.waits:
                barrier(crew)
    if not sweep.stages[length(sweep.stages) - 1].waits:
        barrier(crew)
