"""The `opsweep` command. Commands import what they need when they run, so that `--help` is quick."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["benchdnn"]:
        from ..scheduler.benchdnn.command import main as benchdnn

        sys.exit(benchdnn(sys.argv[2:]))
