"""Submit jobs or log in to hosts, and follow each worker until it has joined or cannot."""

import asyncio
import getpass
import json
import os
import re
import shlex
import sys
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError, Unavailable, without_passwords
from ..worker.toolchain import SECRET_PREFIXES

INHERITED_CONFIG = "DASK_INTERNAL_INHERIT_CONFIG"
SSH_CONNECT_SECONDS = 20
MAX_QUEUE_POLL_SECONDS = 30  # all of a site's users share its controller
QUEUE_IS_DOWN = re.compile(r"(?i)unable to contact|timed out|cannot connect|connection refused|try again")
NOT_INSTALLED = re.compile(
    r"No such file or directory|: not found|command not found|No module named|Permission denied"
)
PYTHON_ERROR = re.compile(r"[\w.]+Error: ")
KEPT_LINES = 200  # of a worker's output: enough for a chain of tracebacks
# Slurm accepts a job that is beyond these limits, and leaves it pending for ever.
NEVER_STARTS = re.compile(r"PartitionTimeLimit|PerJob|DependencyNeverSatisfied")
ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
# What `qstat -f` says of a job that is over: Torque lists it for a while, and PBS Pro does not.
PBS_ENDED = re.compile(r"job_state = [CF]\b|Job has finished|Unknown Job Id")


class Arrivals:
    """The workers that may still join, and why others cannot. Shared by the launchers and the pool."""

    def __init__(self, names: Iterable[str]) -> None:
        self.expected = set(names)
        self.failures: list[InputError | Unavailable] = []
        self._any_joined = False
        self._lock = threading.Lock()

    @property
    def all_failed(self) -> bool:
        return not self.expected and not self._any_joined

    def joined(self, name: str) -> None:
        with self._lock:
            self._any_joined = True
            self.expected.discard(name)

    def failed(self, name: str, error: InputError | Unavailable) -> None:
        """The end of a worker that had joined is not news: the pool reports it as lost."""
        with self._lock:
            if name in self.expected and str(error) not in map(str, self.failures):
                self.failures.append(error)
            self.expected.discard(name)


def _ended_early(what: str, output: Iterable[str], hint: str) -> InputError | Unavailable:
    lines = [line.rstrip()[:500] for line in output if line.strip()] or ["it printed nothing"]
    # Dask wraps what went wrong in an error that says only that the worker failed to start.
    cause = next(filter(PYTHON_ERROR.match, lines), lines[-1])
    cause = without_passwords(cause)  # a job's prologue may fetch something
    if NOT_INSTALLED.search(cause):
        return InputError(f"{what}: {cause}. {hint}")
    return Unavailable(f"{what}: {cause}")


async def run_jobs(kind: str, jobs: Mapping[str, Any], arrivals: Arrivals, done: asyncio.Event) -> None:
    """`jobs` are dask-jobqueue's, by worker name. They are cancelled once `done` is set."""
    try:
        for name, job in jobs.items():
            if done.is_set():
                break
            try:
                await _submit(kind, job)
            except (InputError, Unavailable) as error:
                arrivals.failed(name, error)
        pause = 0.5
        while not done.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), pause := min(2 * pause, MAX_QUEUE_POLL_SECONDS))
            if arrivals.expected and not done.is_set():
                await (_check_slurm if kind == "slurm" else _check_pbs)(jobs, arrivals)
    finally:
        await asyncio.gather(*(job.close() for job in jobs.values()), return_exceptions=True)


async def _call(*command: str) -> tuple[int, str, str]:
    # A job inherits the environment of its submission, and workers are to hold no password.
    env = {name: value for name, value in os.environ.items() if not name.startswith(SECRET_PREFIXES)}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, env=env)
    out, err = (text.decode(errors="replace") for text in await process.communicate())
    return await process.wait(), out, err


async def _submit(kind: str, job: Any) -> None:
    command = shlex.split(job.submit_command)
    try:
        with job.job_file() as script:
            code, out, err = await _call(*command, script)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}; sweep from a login node") from None
    if not code and (found := re.search(job.job_id_regexp, out)):
        # PBS prints NUMBER.SERVER, and some sites do not know a job by its number alone.
        job.job_id = out[found.start() :].split()[0] if kind == "pbs" else found["job_id"]
        return
    reason = "; ".join(line.removeprefix("sbatch: error: ") for line in (err or out).strip().splitlines())
    if QUEUE_IS_DOWN.search(reason):
        raise Unavailable(f"{command[0]} cannot reach the queue: {reason}")
    raise InputError(f"{command[0]} rejected the job: {reason}. Check cluster.options")


async def _check_slurm(jobs: Mapping[str, Any], arrivals: Arrivals) -> None:
    """A job that Slurm does not list, as while its controller restarts, is still expected."""
    listing = ""
    with suppress(OSError):
        options = "--noheader", "--all", "--states=all", "--format=%i|%T|%r", f"--user={getpass.getuser()}"
        _, listing, _ = await _call("squeue", *options)
    states = {id: rest for id, *rest in (line.split("|", 2) for line in listing.splitlines())}
    for name, job in jobs.items():
        state, reason = states.get(job.job_id, ("", ""))
        if name not in arrivals.expected:
            continue
        if state == "PENDING" and NEVER_STARTS.search(reason):
            never = f"Slurm will never start the job ({reason}). Check cluster.options, such as walltime"
            arrivals.failed(name, InputError(never))
        elif state in ENDED:
            log = Path(f"slurm-{job.job_id}.out")
            if job.log_directory:
                log = Path(job.log_directory, f"{job.job_name}-{job.job_id}.err")
            arrivals.failed(name, _job_ended(f"job {job.job_id} ended as {state}", log))


async def _check_pbs(jobs: Mapping[str, Any], arrivals: Arrivals) -> None:
    """While the server does not answer, its jobs are still expected."""
    for name, job in jobs.items():
        if name not in arrivals.expected:
            continue
        with suppress(OSError):
            _, out, err = await _call("qstat", "-f", job.job_id)
            if PBS_ENDED.search(out + err):
                folder, number = Path(job.log_directory or ""), job.job_id.partition(".")[0]
                usual = folder / f"{job.job_name}.e{number}"
                log = next(folder.glob(f"{number}.*.ER"), usual)  # PBS Pro's name in a log directory
                arrivals.failed(name, _job_ended(f"job {job.job_id} ended", log))


def _job_ended(what: str, log: Path) -> InputError | Unavailable:
    output = [f"{log} cannot be read here"]
    with suppress(OSError):
        output = log.read_text(errors="replace").splitlines()
    hint = "The node needs the certificates, and a Python with opsweep as cluster.options.python"
    return _ended_early(f"{what} before its worker joined", output, hint)


@dataclass(frozen=True)
class SshLogin:
    """What all hosts share. All but `config` are a batch's `options`, named as in Dask's `SSHCluster`."""

    connect_options: Mapping[str, Any]
    worker_options: Mapping[str, Any]
    config: str  # Dask's, serialised
    remote_python: str = sys.executable
    worker_class: str = "distributed.Worker"

    def command(self, scheduler: str, name: str) -> str:
        spec = json.dumps({"cls": self.worker_class, "opts": {**self.worker_options, "name": name}})
        arguments = shlex.join(["-m", "distributed.cli.dask_spec", scheduler, "--spec", spec])
        # The host's shell expands `remote_python`, which may begin with ~.
        return f"env {INHERITED_CONFIG}={self.config} {self.remote_python} {arguments}"


async def run_over_ssh(
    login: SshLogin, scheduler: str, hosts: Mapping[str, str], arrivals: Arrivals, done: asyncio.Event
) -> None:
    """`hosts` are by worker name. No host waits for another, and all workers end once `done` is set."""
    import asyncssh

    async def run(name: str, host: str) -> None:
        options = {"connect_timeout": SSH_CONNECT_SECONDS, **login.connect_options}
        try:
            async with asyncssh.connect(host, **options) as connection:
                command = login.command(scheduler, name)
                process = await connection.create_process(command, stderr=asyncssh.STDOUT, errors="replace")
                output: deque[str] = deque(maxlen=KEPT_LINES)
                try:
                    async for line in process.stdout:
                        output.append(line)
                finally:
                    with suppress(OSError):
                        process.kill()
            hint = (
                "The host needs the certificates, and a Python with opsweep as cluster.options.remote_python"
            )
            arrivals.failed(name, _ended_early(f"the worker on {host} did not start", output, hint))
        except (TypeError, ValueError) as error:
            arrivals.failed(name, InputError(f"cluster.options.connect_options: {error}"))
        except Exception as error:  # asyncssh has no one class for its errors
            arrivals.failed(name, Unavailable(f"cannot log in to {host}: {str(error) or 'no answer'}"))

    sessions = [asyncio.create_task(run(name, host)) for name, host in hosts.items()]
    await done.wait()
    for session in sessions:
        session.cancel()
    await asyncio.gather(*sessions, return_exceptions=True)
