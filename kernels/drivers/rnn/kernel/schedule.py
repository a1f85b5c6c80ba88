"""The one kernel that runs every network, by interpreting a schedule that Python has built.

A **loop** takes a thread team through a range of `t`: usually timesteps, but layers when states are copied
and K chunks for weight gradients. Each iteration runs **stages**, whose columns the team shares in
**blocks**. A thread does all of a stage's **actions** on one block before the next block, so that a
product's accumulators are still in its cache when the cell reads them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opsweep.kernels.simd import Team, barrier, compiled, launch, length, routine, share
from opsweep.kernels.simd.links import follow, link, linked
from opsweep.kernels.simd.plans import word
from opsweep.kernels.simd.threads import new_team


class Action(NamedTuple):
    """A routine and its arguments. Both are links, so that actions of every type fit in one list."""

    run: int  # takes the record, t, the block, and the block's columns
    record: int


class Stage(NamedTuple):
    columns: int
    width: int  # of a block
    actions: list[Action]
    waits: bool = True  # ends with a barrier, as it must if the next stage reads other threads' blocks


class Loop(NamedTuple):
    first_thread: int
    team: list[Team]
    iterations: int
    stages: list[Stage]


class _Schedule(NamedTuple):
    phases: list[list[Loop]]


def action(function: Callable[..., None], record: Any, **constants: Any) -> Action:
    laid_out = word(record)
    return Action(link(routine(function, laid_out, 0, 0, 0, **constants)), link(laid_out))


def new_loop(threads: range, iterations: int, stages: list[Stage]) -> Loop:
    return Loop(threads.start, new_team(len(threads)), iterations, stages)


def runner(phases: Sequence[list[Loop]]) -> Callable[[], None]:
    """Each team runs its loops in order. All threads finish one phase before any starts the next."""
    threads = max(part.first_thread + len(part.team) for phase in phases for part in phase)
    return launch(_run, _Schedule([phase for phase in phases if phase]), threads)


@compiled
def _run(schedule: _Schedule, team: Team) -> None:
    for number in range(length(schedule.phases)):
        if number:
            barrier(team)
        phase = schedule.phases[number]
        for position in range(length(phase)):
            member = team.thread - phase[position].first_thread
            if 0 <= member < length(phase[position].team):
                _run_loop(phase[position], phase[position].team[member])


@compiled
def _run_loop(loop: Loop, team: Team) -> None:
    for t in range(loop.iterations):
        for number in range(length(loop.stages)):
            stage = loop.stages[number]
            start, stop = share(team, -(-stage.columns // stage.width))
            for i in range(start, stop):
                # Alternate the direction, so the weights read last are reused before they are evicted.
                block = start + stop - 1 - i if t & 1 else i
                columns = min(stage.width, stage.columns - block * stage.width)
                for position in range(length(stage.actions)):
                    current = stage.actions[position]
                    record = linked(current.record, current)  # only an address, so any type will do
                    follow(current.run, record, t, block, columns)
            if stage.waits:
                barrier(team)
    if not loop.stages[length(loop.stages) - 1].waits:
        barrier(team)
