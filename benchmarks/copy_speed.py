"""Race the numba kernel of each large case against a plain copy that moves as many bytes, on one thread.

    python benchmarks/copy_speed.py BATCH...

A ratio of 1 is the speed of the copy. A folder stands for the files in it.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np

from opsweep.errors import Invalid, Unsupported
from opsweep.kernels.harness.trial import Trial
from opsweep.kernels.spec.data_sets import EXACT
from opsweep.kernels.spec.dtypes import NUMPY
from opsweep.kernels.spec.problem import checked_tensors, traffic
from opsweep.scheduler.planning.plan import Request, make_plan
from opsweep.scheduler.worker.cores import hold, usable_cores
from opsweep.scheduler.worker.runner.messages import Window
from opsweep.scheduler.worker.runner.timing import time_round
from opsweep.units import duration


def moved_bytes(problem):
    """What it reads and writes, with the padding that it must write."""
    tensors = checked_tensors(problem)
    dst = tensors["dst"]
    return sum(traffic(tensors)) + dst.nbytes - dst.size * NUMPY[dst.dtype].itemsize


def race(problem, prepare, moved, arguments):
    """The medians of the kernel and of the copy, over rounds that alternate."""
    trial = Trial(problem, prepare)
    trial.fill(EXACT)
    source, target = np.ones((2, moved // 2), np.uint8)
    runs, window = (trial.run, partial(np.copyto, target, source)), Window(arguments.ms / 1e3)
    rounds = [[time_round(run, window)[0].median_ms for run in runs] for _ in range(arguments.rounds)]
    return map(statistics.median, zip(*rounds, strict=True))


def ratios(plan, arguments):
    for line in dict.fromkeys(case.problem for case in plan.cases):
        problem = plan.registry.parse(line)
        try:
            if (moved := moved_bytes(problem)) < arguments.mb * 1e6:
                continue
            prepare = plan.registry.implementation(problem.driver, "numba").prepare
            ours, copy = race(problem, prepare, moved, arguments)
        except (Invalid, Unsupported) as error:
            print(f"  left out: {line}: {error}")
            continue
        print(f"{copy / ours:6.2f}x {duration(ours):>9} {duration(copy):>9} {line}", flush=True)
        yield copy / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("batches", nargs="+", type=Path)
    parser.add_argument("--driver", default="reorder", help="of benchdnn files")
    parser.add_argument("--mb", type=float, default=4, help="the fewest megabytes read and written")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ms", type=float, default=10, help="length of a round")
    arguments = parser.parse_args()
    files = [path for one in arguments.batches for path in (sorted(one.iterdir()) if one.is_dir() else [one])]
    plan = make_plan(Request(tuple(map(str, files)), arguments.driver))
    with hold(usable_cores(), exclusive=True):
        found = list(ratios(plan, arguments))
    if not found:
        sys.exit(f"no case moves {arguments.mb:g} MB")
    mean = statistics.geometric_mean(found)
    print(f"{len(found)} cases, geometric mean {mean:.2f}x the speed of a copy, worst {min(found):.2f}x")


if __name__ == "__main__":
    main()
