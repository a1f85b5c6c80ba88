"""Real sweeps on this host: false alarms, a planted slowdown, a stall, cost and repeatability.

    python benchmarks/nights.py FOLDER [--sweeps 20]

FOLDER keeps the database, so an interrupted benchmark goes on where it was.
"""

import argparse
import random
import statistics
from itertools import combinations
from pathlib import Path

from common import opsweep as command
from common import report

# isort: split
from support import write

import opsweep
from opsweep.records import Launch
from opsweep.scheduler.worker.code import local_runner_spec
from opsweep.scheduler.worker.runner.handle import Runner
from opsweep.scheduler.worker.runner.messages import Visit, Window

# The built-in kernels under another name, so that some can be slowed: to 1.1 times each call's own length.
PLUGIN = """
import pathlib
from time import perf_counter
import opsweep
from opsweep.kernels.harness.registry import Registry

HERE = pathlib.Path(__file__).parent
SLOW, STALLED = ((HERE / name).read_text().splitlines() for name in ("slow", "stalled"))

def prepare(problem, tensors):
    run, factor = Registry().implementation(problem.driver, "numba").prepare(problem, tensors), 1.0
    if problem.text in SLOW:
        factor = 1.1
    if problem.text in STALLED:  # through all of its first measurement, which takes eight rounds or more
        with (HERE / "visits").open("a+") as visits:
            print(problem.text, file=visits)
            visits.seek(0)
            factor = 1.5 if visits.read().splitlines().count(problem.text) <= 8 else 1.0

    def paced():
        start = perf_counter()
        run()
        end = start + (perf_counter() - start) * factor
        while perf_counter() < end:
            pass

    return paced

for driver in ("reorder", "matmul", "conv", "eltwise", "softmax"):
    opsweep.implementation(driver, name="real")(prepare)
"""
BATCH = """
plugins: real.py
impl: real
cases:
  - driver: reorder
    shapes: [2x64x13x13, 4x48x20x20, 8x64x28x28, 3x100x17x17, 8x32x56x56]
    ddt: [f32, s8]
    dtag: [axb, aBx16b]
  - driver: matmul
    shapes: ['64x64:64x64', '128x256:256x128', '1x512:512x512', '384x384:384x384', '67x333:333x129']
    dt: [f32, bf16, 'u8:s8:f32', 'u8:s8:u8']
  - driver: conv
    mb: 1
    dir: FWD_I
    shapes: [ic32ih14oc32kh3ph1, ic64ih28oc64kh3ph1, ic256ih14oc64kh1, g96ic96ih28oc96kh3ph1,
    ic3ih64oc32kh5sh2]
    dt: [f32, 'u8:s8:u8']
    attr-post-ops: [none, relu]
  - driver: eltwise
    shapes: [64x768, 8x32x28x28, 16x1000, 128x1024, 5x333x31]
    alg: [relu, tanh, gelu_erf, exp]
  - driver: softmax
    shapes: [64x128, 512x128, 8x4000, 100x1000, 300x77]
    alg: [SOFTMAX, LOGSOFTMAX]
    dir: [FWD_D, BWD_D]
"""
WINDOWED = 10  # cases that also get one 3 s window, after every fourth sweep


def spread(values):
    """The mean relative difference between two of the times."""
    return statistics.fmean(abs(a - b) / min(a, b) for a, b in combinations(values, 2))


def one_window(problem):
    spec = local_runner_spec(Launch("real", "real"), 1, True, [folder / "real.py"])
    with Runner(spec) as runner:
        return runner.visit(Visit(problem, False, Window(3))).round


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder", type=lambda name: Path(name).absolute())
parser.add_argument("--sweeps", type=int, default=20)
parser.add_argument("--pause-after", type=int, help="stop after so many sweeps this time")
arguments = parser.parse_args()
folder, db = arguments.folder, arguments.folder / "opsweep.db"
for name, text in {"real.py": PLUGIN, "b.yaml": BATCH, "slow": "", "stalled": "", "visits": ""}.items():
    write(folder / name, text)
problems = [line.partition("  impl=")[0] for line in command("list", folder / "b.yaml").output.splitlines()]
windowed = problems[:: len(problems) // WINDOWED]
command("run", "b.yaml", "--mode", "check", "--db", "compile.db", cwd=folder)

done = len(opsweep.runs(db=db)) if db.exists() else 0
for number in range(done + 1, arguments.sweeps + 1):
    seconds = command("run", "b.yaml", cwd=folder).seconds
    with (folder / "log").open("a") as log:
        print("sweep", seconds, file=log)
        for problem in windowed * (number % 4 == 0):
            window = one_window(problem)
            print(windowed.index(problem), window.median_ms, window.fastest_ms, window.mean_ms, file=log)
    if number - done == arguments.pause_after:
        raise SystemExit

log = [line.split() for line in (folder / "log").read_text().splitlines()]
history = opsweep.history(db=db).query(f"run <= {arguments.sweeps}")
assert history.time_ms.max() < 5
report(
    f"{arguments.sweeps} unchanged sweeps of {len(problems)} cases",
    f"{len(opsweep.findings(db=db))} findings",
)
seconds = statistics.fmean(float(line[1]) for line in log if line[0] == "sweep")
report(
    "cost of a case, with start-up and confirmation",
    f"{seconds / len(problems):.3f} s; {history.noisy.mean():.0%} are noisy",
)
beside = history[history.run % 4 == 0]
ours = statistics.median(spread(beside.time_ms[beside.problem == problem]) for problem in windowed)
theirs = [
    statistics.median(
        spread([float(line[column]) for line in log if line[0] == str(index)]) for index in range(WINDOWED)
    )
    for column in (1, 2, 3)
]
report(
    "median spread between sweeps",
    (
        f"{ours:.2%}; of one 3 s window's median, fastest and mean call: "
        f"{', '.join(f'{one:.2%}' for one in theirs)}"
    ),
)

chosen = random.Random(arguments.sweeps).sample(problems, 20)
write(folder / "slow", "\n".join(chosen[:10]))
write(folder / "stalled", "\n".join(chosen[10:]))
command("run", "b.yaml", cwd=folder)
found = set(opsweep.findings(db=db, run="latest", kind="slower").problem)
report("a 10% slowdown in 10 cases", f"{len(found & set(chosen[:10]))} found that night")
report(
    "a stall of 50% in 10 cases",
    f"{len(found & set(chosen[10:]))} found; {len(found - set(chosen))} other findings",
)
