"""The harness alone: many trivial cases, and many workers.

python benchmarks/scale.py [cases] [workers] [million]
"""

import sys

from common import opsweep, report, scratch

# isort: split
from support import write

WORKERS, NAP_SECONDS, NAPS_EACH = 32, 0.5, 40
PLUGIN = f"""
import os, time
import opsweep

@opsweep.implementation("reorder", name="copy")
def copy(problem, tensors):
    return lambda: tensors["dst"].__setitem__(..., tensors["src"])

@opsweep.implementation("reorder", name="nap")
def nap(problem, tensors):
    start = time.monotonic()
    time.sleep({NAP_SECONDS})
    with open("naps", "a") as file:
        print(start, time.monotonic(), file=file)
    return copy(problem, tensors)
"""


def sweep(folder, impl, count, *more):
    """Problems of 20 to 119 elements, told apart by an option that only steers oneDNN."""
    shapes = [f"{20 + index % 100}" for index in range(min(count, 100))]
    names = [f"v{index}" for index in range(-(-count // 100))]
    write(folder / "plugin.py", PLUGIN)
    write(
        folder / "cases",
        " ".join(f"--skip-impl={names[index // 100]} {shapes[index % 100]}" for index in range(count)),
    )
    write(
        folder / "b.yaml",
        f"plugins: plugin.py\nimpl: {impl}\nmode: check\ncases: [{{driver: reorder, batch: cases}}]",
    )
    done = opsweep("run", "b.yaml", *more, cwd=folder)
    assert f"finished: {count:,} passed" in done.output, done.output
    return done


counts = [10_000, 100_000] * ("cases" in (sys.argv[1:] or ["cases"])) + [1_000_000] * ("million" in sys.argv)
for count in counts:
    with scratch() as folder:
        done = sweep(folder, "copy", count)
    report(
        f"{count:,} cases, whole command",
        f"{done.seconds:.1f} s, {count / done.seconds:,.0f} a second, {done.megabytes:.0f} MB",
    )

if "workers" in (sys.argv[1:] or ["workers"]):
    with scratch() as folder:
        done = sweep(folder, "nap", WORKERS * NAPS_EACH, "--workers", WORKERS)
        moments = [float(moment) for moment in (folder / "naps").read_text().split()]
    ideal, sweeping = NAPS_EACH * NAP_SECONDS, max(moments) - min(moments)
    report(
        f"{WORKERS} workers, {NAPS_EACH} cases of {NAP_SECONDS} s each",
        f"{ideal / sweeping:.0%} of the ideal speed-up from the first case to the last; "
        f"{ideal / done.seconds:.0%} with the {done.seconds - sweeping:.1f} s of starting and ending",
    )
