"""Run a kernel on a team of threads.

Workers are Python threads that never leave machine code. Each watches a mailbox: it spins for a moment
after a job, since timed calls come back to back, and then sleeps on a pipe.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from ..jit.functions import compiled, inline
from ..jit.target import X86
from ..jit.values import I32, I64, INDEX, Vec, builder, call_named, index, ir
from .arithmetic import zeros
from .calls import bound
from .links import follow, link
from .memory import Ptr, stack, store
from .plans import buffer, length, pointer, routine, word

IDLE, BUSY, ASLEEP = range(3)
KERNEL, PLAN, TEAM, CORE = range(1, 5)  # the words of a mailbox, after its state
LINE_PAIR = 16  # s64s in two cache lines. Lines are prefetched in pairs, so this padding stops false sharing
SPINS_PER_YIELD = 2048  # some 40 microseconds, after which the awaited thread may need this core
AWAKE_NANOSECONDS = 500_000
CORE_SET_WORDS = 128
CAN_PIN = sys.platform == "linux"


class Team(NamedTuple):
    """A kernel's second argument."""

    thread: int  # from 0
    threads: int
    arrivals: Ptr  # the counter behind `barrier`


class _Worker(NamedTuple):
    mailbox: Ptr
    read_end: int
    write_end: int


class _Job(NamedTuple):
    kernel: int
    plan: int
    teams: list[int]
    workers: list[_Worker]
    cores: list[int]  # one for each thread, or -1 to leave it to the system


@inline
def atomic_add(counter: Ptr, amount: int) -> Any:
    """Add to an s64 that threads share, and give what it was."""
    return Vec(INDEX, builder().atomic_rmw("add", counter.to(I64), index(amount), "acq_rel"))


@inline
def atomic_merge(byte: Ptr, mask: int, bits: int) -> None:
    """Replace some bits of a byte whose other bits belong to other threads."""
    for operation, value in (("and", ~mask), ("or", bits)):
        builder().atomic_rmw(operation, byte.llvm, builder().trunc(index(value), ir.IntType(8)), "monotonic")


@inline
def _load_acquire(shared: Ptr) -> Any:
    return Vec(INDEX, builder().load_atomic(shared.to(I64), "acquire", 8))


@inline
def _store_release(shared: Ptr, value: int) -> None:
    builder().store_atomic(index(value), shared.to(I64), "release", 8)


@inline
def _exchange(shared: Ptr, value: int) -> Any:
    return Vec(INDEX, builder().atomic_rmw("xchg", shared.to(I64), index(value), "acq_rel"))


@inline
def _compare_and_swap(shared: Ptr, old: int, new: int) -> Any:
    outcome = builder().cmpxchg(shared.to(I64), index(old), index(new), "acq_rel", "acquire")
    return Vec(INDEX, builder().extract_value(outcome, 0)) == old


@inline
def _spin(spins: Any) -> Any:
    """Wait a moment. Gives the new count of spins."""
    if X86:
        call_named("llvm.x86.sse2.pause", ir.VoidType())
    else:
        call_named("llvm.aarch64.isb", ir.VoidType(), I32(15))
    spins = Vec(INDEX, index(spins)) + 1
    with builder().if_then((spins % SPINS_PER_YIELD == 0).llvm, likely=False):
        call_named("sched_yield", I32)
    return spins


@inline
def _nanoseconds() -> Any:
    now = stack(2, "s64")
    call_named("clock_gettime", I32, I32(time.CLOCK_MONOTONIC), now.llvm)
    return now[0] * 10**9 + now[1]


@inline
def _pipe_io(syscall: str, pipe: int) -> Any:
    """Read or write one byte. False if a signal interrupted the call."""
    moved = call_named(syscall, I64, builder().trunc(index(pipe), I32), stack(1, "u8").llvm, I64(1))
    return Vec(INDEX, moved) == 1


@inline
def _current_core() -> Any:
    return Vec(INDEX, builder().sext(call_named("sched_getcpu", I32), I64)) if CAN_PIN else -1


@inline
def _pin_to(core: int) -> None:
    if CAN_PIN:
        cores = stack(CORE_SET_WORDS, "s64")
        store(cores, zeros("s64", CORE_SET_WORDS))
        cores[core // 64] = 1 << core % 64
        call_named("sched_setaffinity", I32, I32(0), I64(8 * CORE_SET_WORDS), cores.llvm)


@inline
def share(team: Team, total: int) -> tuple[int, int]:
    """This thread's even part of `range(total)`, as its start and stop."""
    return team.thread * total // team.threads, (team.thread + 1) * total // team.threads


@compiled
def barrier(team: Team) -> None:
    """Wait for the whole team. What any thread wrote before it, all can read after it."""
    if team.threads > 1:
        expected, spins = (atomic_add(team.arrivals, 1) // team.threads + 1) * team.threads, 0
        while _load_acquire(team.arrivals) < expected:
            spins = _spin(spins)


@compiled
def _worker_loop(worker: _Worker, mailbox: Ptr) -> None:
    core = -1
    while worker.read_end >= 0:  # always true, but numba rejects a function that cannot return
        spins, sleep_at = 0, _nanoseconds() + AWAKE_NANOSECONDS
        while _load_acquire(mailbox) != BUSY:
            spins = _spin(spins)
            if (
                spins % SPINS_PER_YIELD == 0
                and _nanoseconds() > sleep_at
                and _compare_and_swap(mailbox, IDLE, ASLEEP)
            ):
                while not _pipe_io("read", worker.read_end):
                    pass
        if mailbox[CORE] >= 0 and mailbox[CORE] != core:
            core = mailbox[CORE]
            _pin_to(core)
        follow(mailbox[KERNEL], mailbox[PLAN], mailbox[TEAM])
        _store_release(mailbox, IDLE)


@compiled
def _fork_join(job: _Job, lock: Ptr) -> None:
    spins = 0
    while _exchange(lock, 1):  # all launches share the workers, so only one may run at a time
        spins = _spin(spins)
    here = _current_core()
    for i in range(length(job.workers)):
        mailbox = job.workers[i].mailbox
        # The caller is not pinned. The worker whose core it is on takes the caller's core instead.
        mailbox[CORE] = job.cores[0 if job.cores[i + 1] == here else i + 1]
        mailbox[KERNEL], mailbox[PLAN], mailbox[TEAM] = job.kernel, job.plan, job.teams[i + 1]
        if _exchange(mailbox, BUSY) == ASLEEP:
            while not _pipe_io("write", job.workers[i].write_end):
                pass
    follow(job.kernel, job.plan, job.teams[0])
    for i in range(length(job.workers)):
        while _load_acquire(job.workers[i].mailbox) == BUSY:
            spins = _spin(spins)
    _store_release(lock, 0)


_LOCK = buffer(LINE_PAIR, "s64")


@cache
def _worker(number: int) -> _Worker:
    worker = _Worker(pointer(buffer(LINE_PAIR, "s64")), *os.pipe())
    run = bound(_worker_loop, worker, worker.mailbox)
    threading.Thread(target=run, name=f"kernel worker {number}", daemon=True).start()
    return worker


def _cores(threads: int) -> list[int]:
    """Pin threads if no core is spare, or Linux may leave a woken worker on the caller's for milliseconds."""
    allowed = sorted(os.sched_getaffinity(0)) if CAN_PIN else []
    return allowed if len(allowed) == threads else [-1] * threads


def new_team(threads: int) -> list[Team]:
    """Each thread's view of a team that has a barrier of its own."""
    arrivals = pointer(buffer(LINE_PAIR, "s64"))
    return [Team(thread, threads, arrivals) for thread in range(threads)]


def launch(
    kernel: Callable[..., None], plan: Any, threads: int = 1, /, **constants: Any
) -> Callable[[], None]:
    """The function to time: it runs `kernel(plan, team, **constants)` on each of `threads` threads."""
    laid_out, teams = word(plan), list(map(word, new_team(threads)))
    if threads == 1:
        return bound(kernel, laid_out, teams[0], **constants)
    entry = link(routine(kernel, laid_out, teams[0], **constants))
    workers = [_worker(number) for number in range(1, threads)]
    job = _Job(entry, link(laid_out), list(map(link, teams)), workers, _cores(threads))
    return bound(_fork_join, job, pointer(_LOCK))
