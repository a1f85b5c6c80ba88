"""What the benchmarks share. They also use the tests' helpers for processes, repositories and the browser."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
sys.path.append(str(ROOT / "tests"))


@dataclass(frozen=True)
class Command:
    seconds: float
    megabytes: float  # its peak resident memory, without its runners
    output: str


def opsweep(*arguments, env=None, codes=(0,), cwd=None):
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        command = [sys.executable, "-m", "opsweep", *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (env or {}), cwd=cwd
        )
        peak_kb, status = 0, Path(f"/proc/{process.pid}/status")
        while process.poll() is None:  # the figure that `wait4` gives would include our own memory
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s+(\d+)", status.read_text()))])
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if process.returncode not in codes:
        sys.exit(f"opsweep {' '.join(map(str, arguments))} exited with {process.returncode}:\n{text[-3000:]}")
    return Command(seconds, peak_kb / 1024, text)


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def report(what, figure):
    print(f"{what}: {figure}", flush=True)
