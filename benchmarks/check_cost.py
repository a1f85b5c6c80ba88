"""The CPU time of checking a batch's problems with numba, by driver, once their kernels are compiled.

    python benchmarks/check_cost.py [BATCH] [--every 15]

It counts a runner with one thread, as `opsweep benchdnn --mode=C` and sweeps use, and leaves out its start.
"""

import argparse
from collections import defaultdict

import psutil
from common import opsweep, report

from opsweep.kernels.harness.registry import Registry
from opsweep.records import FAILING
from opsweep.scheduler.worker.code import local_runner_spec
from opsweep.scheduler.worker.runner.handle import Runner
from opsweep.scheduler.worker.runner.messages import Visit


def runner_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def seconds_to_check(runner, problems):
    before = runner_seconds()
    for problem in problems:
        outcome = runner.visit(Visit(problem, check=True, timeout=3600))
        assert outcome.status not in FAILING, f"{problem}: {outcome.reason}"
    return runner_seconds() - before


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("batch", nargs="?", default="nightly")
parser.add_argument("--every", type=int, default=15, help="take one of a driver's problems in so many")
arguments = parser.parse_args()

cases = opsweep("list", arguments.batch).output.splitlines()
by_driver = defaultdict(list)
for problem in dict.fromkeys(case.split("  ")[0] for case in cases if case.startswith("--")):
    by_driver[problem.split()[0].removeprefix("--")].append(problem)
samples = {driver: problems[:: arguments.every] for driver, problems in by_driver.items()}

spec, total = local_runner_spec(Registry().launches["numba"], 1, False), 0
with Runner(spec) as runner:
    for driver, sample in samples.items():
        seconds_to_check(runner, sample)  # which compiles
        total += (seconds := seconds_to_check(runner, sample))
        report(f"{driver}, {len(sample)} problems", f"{seconds:.2f} s")
report(f"all {sum(map(len, samples.values()))} problems", f"{total:.1f} s")
