"""The parent's side of a runner process. A crash, hang or out-of-memory kill costs one case."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import opsweep
from opsweep.errors import InputError
from opsweep.paths import cache_folder
from opsweep.records import Launch, Peaks, Status

from .messages import KnownFault, Outcome, Setup, Signal, Visit

BOOT_SCRIPT = Path(__file__).with_name("boot.py")
START_SECONDS = 120
COMPILE_SECONDS = 900  # for one case, beyond its own deadline
POLL_SECONDS = 0.2
OUTPUT_TAIL_BYTES = 6000
# A runner sees these variables and no others: no password, and none of Dask's settings for malloc.
INHERITED = ("PATH", "HOME", "USER", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH", "OPSWEEP_ONEDNN")
INHERITED_PREFIXES = ("LC_", "NUMBA_", "ONEDNN_", "DNNL_", "OPENBLAS_", "MKL_", "KMP_", "XDG_")
THREAD_COUNTS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Stopped(Exception):
    """The sweep no longer wants the answer."""


class _RunnerLost(Exception):
    def __init__(self, status: Status, reason: str, output: str) -> None:
        super().__init__(f"{reason}\n{output}".strip())
        self.outcome = Outcome(status, reason, output)


@dataclass(frozen=True)
class RunnerSpec:
    launch: Launch
    threads: int
    cores: tuple[int, ...]  # that it is pinned to
    plugins: tuple[Path, ...] = ()
    root: Path | None = None  # of the code under test, and the runner's working folder
    jit_cache: Path | None = None  # for a plugin's own numba functions
    opsweep: Path | None = None  # the folder of another copy of the package, to be run instead of this one


def environment(spec: RunnerSpec) -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name in INHERITED or name.startswith(INHERITED_PREFIXES)
    }
    if os.sep in env.get("OPSWEEP_ONEDNN", ""):  # the runner works in another folder
        env["OPSWEEP_ONEDNN"] = str(Path(env["OPSWEEP_ONEDNN"]).absolute())
    env |= dict.fromkeys(THREAD_COUNTS, str(spec.threads))
    env |= {
        "OPSWEEP_CACHE": str(cache_folder()),
        "OMP_PROC_BIND": "close" if len(spec.cores) == spec.threads else "false",
        "OPENBLAS_THREAD_TIMEOUT": "18",  # 2^18 cycles: a reference's threads must not spin into the timing
        # Left alone, glibc raises these as large blocks are freed, and a time would depend on earlier cases.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
        "PYTHONUNBUFFERED": "1",
    }
    if spec.jit_cache:
        env["NUMBA_CACHE_DIR"] = str(spec.jit_cache)
    if spec.launch.python:
        env.pop("PYTHONPATH", None)
    if spec.launch.library_path:
        folders = spec.launch.library_path, env.get("LD_LIBRARY_PATH")
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return env | dict(spec.launch.env)


class Runner(AbstractContextManager["Runner"]):
    """Starts its process when first needed, and again after losing it."""

    def __init__(self, spec: RunnerSpec) -> None:
        self.spec = spec
        self.versions: dict[str, str] = {}
        self.should_stop: Callable[[], bool] = lambda: False
        self._process: subprocess.Popen[bytes] | None = None
        self._fault: KnownFault | None = None  # of the problem that it is running

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Raises InputError if the implementation is not installed."""
        if self._process:
            return
        spec = self.spec
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the process
        self._pipe, theirs = Pipe()
        package = spec.opsweep or Path(opsweep.__file__).absolute().parent
        arguments = [os.getpid(), theirs.fileno(), ",".join(map(str, spec.cores)), package]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [spec.launch.python or sys.executable, BOOT_SCRIPT, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    cwd=spec.root,
                    env=environment(spec),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            plugins, jit_cache = tuple(map(str, spec.plugins)), str(spec.jit_cache or "")
            answer = self._ask(
                Setup(spec.launch.base, plugins, spec.threads, jit_cache, spec.launch.waivers), START_SECONDS
            )
        except (OSError, _RunnerLost) as error:
            answer = error
        if not isinstance(answer, dict):
            self.close()
            raise InputError(f"{spec.launch.name} cannot start: {answer}")
        self.versions = answer

    def visit(self, request: Visit) -> Outcome:
        self.start()
        self._output.truncate(0)
        start, self._fault = time.monotonic(), None
        try:
            outcome: Outcome = self._ask(request, request.timeout)
        except _RunnerLost as lost:
            outcome = replace(lost.outcome, cost_ms=(time.monotonic() - start) * 1e3)
        if self._fault:
            outcome = self._fault.applied_to(outcome)
        if outcome.corrupted:
            self.close()
        return outcome

    def peaks(self) -> dict[int, Peaks]:
        """The host's peaks by thread count, for one thread and for this runner's number."""
        self.start()
        try:
            return dict(self._ask(Signal.PROBE, START_SECONDS))
        except _RunnerLost as lost:
            raise RuntimeError(f"the host probe failed: {lost}") from None

    def _ask(self, request: object, seconds: float) -> Any:
        """Send a request, and wait for its answer. The deadline is paused while numba compiles."""
        deadline = time.monotonic() + seconds
        paused_at = None
        try:
            self._pipe.send(request)
            while (
                left := (deadline if paused_at is None else paused_at + COMPILE_SECONDS) - time.monotonic()
            ) > 0:
                if not self._pipe.poll(min(left, POLL_SECONDS)):
                    self._raise_if_stopped_or_dead()
                elif (answer := self._pipe.recv()) is Signal.COMPILING:
                    paused_at = time.monotonic()
                elif answer is Signal.COMPILED and paused_at is not None:
                    deadline, paused_at = deadline + time.monotonic() - paused_at, None
                elif isinstance(answer, KnownFault):
                    self._fault = answer
                else:
                    return answer
        except (EOFError, ConnectionError):
            raise self._lose(Status.CRASHED, self._cause_of_death()) from None
        assert self._process
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(0.05)  # for it to print its stack
        raise self._lose(Status.TIMEOUT, f"no answer in {seconds:g} s")

    def _raise_if_stopped_or_dead(self) -> None:
        if self.should_stop():
            self.close()
            raise Stopped
        if self._process and self._process.poll() is not None:
            raise EOFError  # the pipe alone does not show it, as the runner's children may keep that open

    def _cause_of_death(self) -> str:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode
        if code is None or code >= 0:
            return f"the runner exited with code {code}"
        name = signal.Signals(-code).name if -code < signal.SIGRTMIN else f"signal {-code}"
        meaning = "out of memory?" if code == -signal.SIGKILL else signal.strsignal(-code)
        return f"killed by {name} ({meaning})"

    def _lose(self, status: Status, reason: str) -> _RunnerLost:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - OUTPUT_TAIL_BYTES))
        output = self._output.read().decode(errors="replace").partition("\nExtension modules:")[0]
        self.close()
        return _RunnerLost(status, reason, output.strip())

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # and whatever it started
            self._process.wait()
            self._pipe.close()
            self._output.close()
            self._process = None
