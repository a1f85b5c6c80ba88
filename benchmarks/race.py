"""Race two implementations in alternation on any batch, at one thread and at all.

    python benchmarks/race.py configs/reorder.yaml
    python benchmarks/race.py FOLDER_OF_BENCHDNN_FILES/conv --driver conv --threads 1 --cases

A ratio above 1 means that ours is faster. A benchdnn file's driver defaults to the start of its name, and a
folder stands for the files in it.
"""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from opsweep.records import SOLVED
from opsweep.scheduler.code import install
from opsweep.scheduler.cores import hold, pinned, usable_cores
from opsweep.scheduler.plan import Request, make_plan
from opsweep.scheduler.runner.handle import Runner
from opsweep.scheduler.runner.messages import Visit, Window
from opsweep.units import duration

FALLBACK = re.compile(r"(^|[^a-z])(ref|simple)")


@dataclass(frozen=True)
class Heat:
    driver: str
    problem: str
    threads: int
    ours_ms: float
    theirs_ms: float
    their_kernel: str
    peak_share: float

    @property
    def ratio(self):
        return self.theirs_ms / self.ours_ms


def race(runners, case, arguments):
    """Each one's median over the rounds with its last outcome, or None if either has no answer."""
    visit = Visit(case.problem, arguments.check, Window(arguments.ms / 1e3), case.cache, timeout=3600)
    times, last = ([], []), [None, None]
    for turn in range(arguments.rounds):
        for side in (1, 0) if turn % 2 == 0 else (0, 1):
            last[side] = runners[side].visit(replace(visit, digest=last[side] and last[side].digest))
            if last[side].status not in SOLVED:
                name = runners[side].spec.launch.name
                print(f"  left out: {case.problem}: {name} {last[side].status}: {last[side].reason}")
                return None
            times[side].append(last[side].round.median_ms)
    return [(statistics.median(side), outcome) for side, outcome in zip(times, last, strict=True)]


def peak_share(problem, outcome, ms, peaks):
    """Of whichever is nearer: the compute peak for the problem's type, or the speed of a copy in memory."""
    first = next(iter(problem.tensors().values())).dtype
    peak = {"bf16": peaks.bf16_gflops, "s8": peaks.int8_gops, "u8": peaks.int8_gops}.get(
        first, peaks.f32_gflops
    )
    compute = outcome.operations / ms / 1e6 / peak
    return max(compute, (outcome.read_bytes + outcome.written_bytes) / ms / 1e6 / peaks.memory_gbs)


def heats(plan, threads, arguments):
    cores = usable_cores()
    install(plan.package)
    specs = [
        plan.package.code.runner_spec(plan.launches[name], threads, pinned(cores, threads, True))
        for name in (arguments.ours, arguments.theirs, "numba")
    ]
    with (
        Runner(specs[0]) as ours,
        Runner(specs[1]) as theirs,
        Runner(specs[2]) as prober,
        hold(cores, exclusive=True),
    ):
        peaks = (
            None if arguments.no_peaks else (ours if arguments.ours == "numba" else prober).peaks()[threads]
        )
        cases = list({(case.problem, case.cache): case for case in plan.cases}.values())
        for case in cases[arguments.part[0] - 1 :: arguments.part[1]]:
            if not (sides := race((ours, theirs), case, arguments)):
                continue
            (ours_ms, outcome), (theirs_ms, their_outcome) = sides
            share = peak_share(plan.registry.parse(case.problem), outcome, ours_ms, peaks) if peaks else 0
            heat = Heat(case.driver, case.problem, threads, ours_ms, theirs_ms, their_outcome.kernel, share)
            if arguments.cases:
                times = f"{duration(ours_ms):>9} {duration(theirs_ms):>9}"
                print(
                    f"{heat.ratio:6.2f}x {times} t{threads} {case.problem} [{heat.their_kernel}]", flush=True
                )
            yield heat


def summarise(name, group):
    mean = statistics.geometric_mean
    tuned = [heat.ratio for heat in group if not FALLBACK.search(heat.their_kernel)]
    worst = min(group, key=lambda heat: heat.ratio)
    shares = [heat.peak_share for heat in group if heat.peak_share]
    print(
        f"{name}: {len(group)} cases, geometric mean {mean(heat.ratio for heat in group):.2f}x"
        + (f", without fallbacks {mean(tuned):.2f}x ({len(tuned)})" if tuned else ", all are fallbacks")
        + (f", {mean(shares):.0%} of peak" if shares else "")
        + f"\n  worst {worst.ratio:.2f}x: {worst.problem} [{worst.their_kernel}]"
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("batches", nargs="+", type=Path)
    parser.add_argument("--driver")
    parser.add_argument("--ours", default="numba")
    parser.add_argument("--theirs", default="onednn")
    parser.add_argument("--threads", default="1,all")
    parser.add_argument("--match")
    parser.add_argument(
        "--part", default=(1, 1), type=lambda text: tuple(map(int, text.split("/"))), help="as 2/4"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ms", type=float, default=10, help="length of a round")
    parser.add_argument("--check", action="store_true", help="check both answers too")
    parser.add_argument("--cases", action="store_true", help="print every case")
    parser.add_argument("--no-peaks", action="store_true")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    counts = [len(usable_cores()) if text == "all" else int(text) for text in arguments.threads.split(",")]
    groups = defaultdict(list)
    for named in arguments.batches:
        for path in sorted(named.iterdir()) if named.is_dir() else [named]:
            driver = arguments.driver or re.split(r"[-_.]", path.name)[0]
            plan = make_plan(Request((str(path),), driver, match=arguments.match))
            for threads in dict.fromkeys(counts):
                for heat in heats(plan, threads, arguments):
                    groups[f"{path.stem}, {heat.driver}, {threads} thread{'s' * (threads > 1)}"].append(heat)
    for name, group in groups.items():
        summarise(name, group)
    if len(groups) > 1:
        summarise("all", [heat for group in groups.values() for heat in group])
    return 0 if groups else 1


if __name__ == "__main__":
    sys.exit(main())
