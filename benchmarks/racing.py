"""Time two implementations on one problem, in alternation, and summarise many such races."""

import os
import re
import statistics
from contextlib import contextmanager
from dataclasses import dataclass, replace

from opsweep.records import SOLVED
from opsweep.scheduler.worker.code import install
from opsweep.scheduler.worker.cores import hold, pinned, usable_cores
from opsweep.scheduler.worker.runner.handle import Runner
from opsweep.scheduler.worker.runner.messages import Visit, Window
from opsweep.units import duration

FALLBACK = re.compile(r"(^|[^a-z])(ref|simple)|^(ncsp|nspc)_")  # oneDNN's kernels in plain C++
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c", "ONEDNN_MAX_CPU_ISA": "AVX2"}
LONG_MS = 0.05  # from here on, the cost of a call and of waking threads hardly counts
NO_ANSWER = 0.01  # the ratio that counts when only their side solves the problem


@dataclass(frozen=True)
class Race:
    driver: str
    problem: str
    ratio: float  # their time over ours
    their_kernel: str
    ms: float = 0  # of the faster side
    peak_share: float = 0


def add_options(parser, timeout):
    parser.add_argument("--ours", default="numba")
    parser.add_argument("--theirs", default="onednn")
    parser.add_argument("--threads", default="1,all")
    parser.add_argument("--avx2", action="store_true", help="hold numba and oneDNN to AVX2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ms", type=float, default=8, help="length of a round")
    parser.add_argument("--timeout", type=float, default=timeout, help="seconds for a round and its set-up")
    parser.add_argument("--check", action="store_true", help="check both answers too")
    parser.add_argument("--cases", action="store_true", help="print every case")
    parser.add_argument("--peaks", action="store_true", help="give our share of the processor's peak")


def thread_counts(arguments):
    texts = arguments.threads.split(",")
    return list(dict.fromkeys(len(usable_cores()) if text == "all" else int(text) for text in texts))


def _alternate(runners, visit, rounds):
    """Each side's outcomes, ours first. It stops at the first that is not solved."""
    outcomes = ([], [])
    for turn in range(rounds):
        for side in (1, 0) if turn % 2 == 0 else (0, 1):
            digest = outcomes[side][-1].digest if outcomes[side] else None
            outcomes[side].append(runners[side].visit(replace(visit, digest=digest)))
            if outcomes[side][-1].status not in SOLVED:
                return outcomes
    return outcomes


def _peak_share(problem, outcome, ms, peaks):
    """The larger of two shares: of the compute peak for the problem's type, and of memory bandwidth."""
    first = next(iter(problem.tensors().values())).dtype
    by_type = {"bf16": peaks.bf16_gflops, "s8": peaks.int8_gops, "u8": peaks.int8_gops}
    compute = outcome.operations / ms / 1e6 / by_type.get(first, peaks.f32_gflops)
    return max(compute, (outcome.read_bytes + outcome.written_bytes) / ms / 1e6 / peaks.memory_gbs)


@contextmanager
def racer(plan, threads, arguments):
    """Gives a function from a problem's line to its `Race`, or to None if their side does not solve it."""
    os.environ.update(AVX2 if arguments.avx2 else {})
    cores = usable_cores()
    install(plan.package)
    ours, theirs, prober = (
        Runner(plan.package.code.runner_spec(plan.launches[name], threads, pinned(cores, threads, True)))
        for name in (arguments.ours, arguments.theirs, "numba")
    )

    def race(line, cache="none"):
        problem = plan.registry.parse(line)
        visit = Visit(line, arguments.check, Window(arguments.ms / 1e3), cache, timeout=arguments.timeout)
        our_side, their_side = _alternate((ours, theirs), visit, arguments.rounds)
        if (their := their_side[-1]).status not in SOLVED:
            if arguments.cases:
                print(f"  left out: {line}: {arguments.theirs} {their.status}: {their.reason[:100]}")
            return None
        if (our := our_side[-1]).status not in SOLVED:
            print(f"NO ANSWER t{threads} {line}: {arguments.ours} {our.status}: {our.reason}", flush=True)
            return Race(problem.driver, line, NO_ANSWER, their.kernel)
        ours_ms, theirs_ms = (
            statistics.median(outcome.round.median_ms for outcome in side) for side in (our_side, their_side)
        )
        share = _peak_share(problem, our, ours_ms, peaks) if peaks else 0
        if arguments.cases:
            times = f"{duration(ours_ms):>9} {duration(theirs_ms):>9}"
            print(f"{theirs_ms / ours_ms:6.2f}x {times} t{threads} {line} [{their.kernel}]", flush=True)
        return Race(problem.driver, line, theirs_ms / ours_ms, their.kernel, min(ours_ms, theirs_ms), share)

    with ours, theirs, hold(cores, exclusive=True):
        with prober:
            peaks = prober.peaks()[threads] if arguments.peaks else None
        yield race


def _mean(results):
    return (
        f"{statistics.geometric_mean(result.ratio for result in results):.2f}x ({len(results)})"
        if results
        else "none"
    )


def summarise(name, group):
    tuned = [result for result in group if not FALLBACK.search(result.their_kernel)]
    worst = min(group, key=lambda result: result.ratio)
    shares = [result.peak_share for result in group if result.peak_share]
    print(
        f"{name}: geometric mean {_mean(group)}, without fallbacks {_mean(tuned)}, "
        f"of those over {duration(LONG_MS)} {_mean([result for result in tuned if result.ms > LONG_MS])}, "
        f"{sum(result.ratio < 0.5 for result in group)} under 0.5x"
        + (f", {statistics.geometric_mean(shares):.0%} of peak" if shares else "")
        + f"\n  worst {worst.ratio:.2f}x: {worst.problem} [{worst.their_kernel}]"
    )
