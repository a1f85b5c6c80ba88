"""Whole commands with nothing compiled, and again after that.

python benchmarks/first_sweep.py [FOLDER_OF_BENCHDNN_INPUTS]
"""

import statistics
import sys
from pathlib import Path

from common import opsweep, report, scratch

commands = {
    "smoke sweep": ["run", "smoke"],
    "the 1,078 reorder cases, checked": ["run", "reorder", "--mode", "check"],
}
for inputs in map(Path, sys.argv[1:]):
    for impl in ("numba", "onednn"):
        batch = inputs.absolute() / "reorder/test_reorder_ci"
        commands[f"test_reorder_ci with {impl}"] = [
            "benchdnn",
            "--reorder",
            f"--impl={impl}",
            f"--batch={batch}",
        ]

report("opsweep --help", f"{statistics.median(opsweep('--help').seconds for _ in range(9)):.2f} s")
for name, arguments in commands.items():
    with scratch() as folder:
        cold, warm = (
            opsweep(*arguments, env={"OPSWEEP_CACHE": str(folder / "cache")}, cwd=folder) for _ in range(2)
        )
    summary = next(line for line in reversed(warm.output.splitlines()) if "passed" in line)
    report(name, f"{cold.seconds:.1f} s cold, {warm.seconds:.1f} s warm ({summary})")
