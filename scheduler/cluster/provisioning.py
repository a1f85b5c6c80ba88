"""Start the workers that a batch's `cluster` asks for, over SSH or through Slurm or PBS."""

import asyncio
import concurrent.futures as futures
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
import yaml
from distributed import Scheduler, Security, SpecCluster

from ...errors import InputError, Unavailable, unknown
from ...network import is_loopback
from .launchers import INHERITED_CONFIG, Arrivals, SshLogin, run_jobs, run_over_ssh
from .security import LOOPBACK_HTTP, choose_security

# A worker only hands visits to runners, which check for themselves that a case fits in memory.
WORKER_OPTIONS = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "dashboard_address": LOOPBACK_HTTP}
SSH_OPTIONS = ("connect_options", "remote_python", "worker_class", "worker_options")
SSH_GATHER_SECONDS = 30
CANCEL_SECONDS = 30
# Jobs are cancelled when the sweep ends, so a long walltime costs only a place in the queue.
WALLTIME_SECONDS = 12 * 3600
WALLTIME_BEYOND_BUDGET = 600
DASK_WALLTIME = "00:30:00"

Launcher = Callable[[asyncio.Event], Coroutine[Any, Any, None]]  # runs workers until the event is set


@dataclass
class Provisioner:
    """One sweep's own cluster."""

    kind: str  # ssh, slurm or pbs
    hosts: tuple[str, ...]
    jobs: int
    options: dict[str, Any]
    budget: float | None = None  # the sweep's, in seconds

    def __post_init__(self) -> None:
        places = self.hosts if self.kind == "ssh" else [self.kind] * self.jobs
        self._places = {f"{place}-{number}": place for number, place in enumerate(places)}  # by worker name
        self._gather_until = 0.0
        self.arrivals = Arrivals(self._places)

    @property
    def is_gathering(self) -> bool:
        """SSH hosts may be of different machine classes, so a sweep gives all of them a moment to join."""
        return bool(self.arrivals.expected) and time.monotonic() < self._gather_until

    def raise_if_all_failed(self) -> None:
        if self.arrivals.all_failed:
            failures = self.arrivals.failures
            kind = InputError if any(isinstance(one, InputError) for one in failures) else Unavailable
            raise kind("\n".join([f"the {self.kind} cluster did not start:", *map(str, failures)]))

    @contextmanager
    def start(self, tls: Path | None, insecure: bool, settings: Mapping[str, Any]) -> Iterator[Any]:
        """Gives the scheduler at once, while its workers start in the background with Dask's `settings`."""
        # A batch's scalars are all read as text, but Dask's arguments need real numbers and booleans.
        options = _with_yaml_types(self.options)
        with ExitStack() as stack:
            try:
                scheduler = {"dashboard_address": LOOPBACK_HTTP, "dashboard": False}
                scheduler |= options.pop("scheduler_options", {})
                security = choose_security(str(scheduler.get("host", "")), tls, insecure)
                if self.kind == "ssh":
                    cluster, launcher = self._ssh(stack, security, scheduler, options)
                else:
                    cluster, launcher = self._job_queue(stack, security, scheduler, options, settings)
            except ImportError as error:
                extra = "ssh" if self.kind == "ssh" else "jobqueue"
                raise InputError(f"{error}; install it with: pip install 'opsweep[{extra}]'") from None
            except InputError:
                raise
            except (TypeError, ValueError) as error:
                raise InputError(f"cluster.options: {error}") from None
            except (OSError, RuntimeError) as error:
                cause = error.__cause__ or error
                raise Unavailable(f"the {self.kind} cluster did not start: {cause}") from None
            loop, done = cluster.loop.asyncio_loop, asyncio.Event()
            launched = asyncio.run_coroutine_threadsafe(self._launch(launcher, done), loop)
            try:
                yield cluster
            finally:
                loop.call_soon_threadsafe(done.set)
                futures.wait([launched], CANCEL_SECONDS)

    async def _launch(self, launcher: Launcher, done: asyncio.Event) -> None:
        try:
            await launcher(done)
        except Exception as error:  # nobody awaits this, and the sweep must not wait for its workers
            for name in self._places:
                self.arrivals.failed(name, Unavailable(f"{type(error).__name__}: {error}"))

    def _job_queue(
        self,
        stack: ExitStack,
        security: Security | None,
        scheduler: dict[str, Any],
        options: dict[str, Any],
        settings: Mapping[str, Any],
    ) -> tuple[Any, Launcher]:
        """One worker with one thread in each job. The runners use all of the job's cores."""
        import dask_jobqueue

        def given(name: str) -> Any:
            return options.get(name, dask.config.get(f"jobqueue.{self.kind}.{name}"))

        flags = {"nthreads": 1, "memory-limit": 0, "dashboard-address": LOOPBACK_HTTP}
        arguments = [f"--{name}={value}" for name, value in (flags | _worker_interface(scheduler)).items()]
        export = f"export {INHERITED_CONFIG}={dask.config.serialize(settings)}"
        options = options | {
            "processes": 1,
            "nanny": False,
            "worker_extra_args": [*options.get("worker_extra_args", []), *arguments, "--no-dashboard"],
            "job_script_prologue": [*(given("job_script_prologue") or given("env_extra") or []), export],
        }
        if given("walltime") == DASK_WALLTIME:  # else the batch or the user's Dask configuration has one
            seconds = self.budget + WALLTIME_BEYOND_BUDGET if self.budget else WALLTIME_SECONDS
            options.setdefault("walltime", "{:02}:{:02}:00".format(*divmod(math.ceil(seconds / 60), 60)))
        kind = dask_jobqueue.SLURMCluster if self.kind == "slurm" else dask_jobqueue.PBSCluster
        # It submits nothing itself, as it would keep a job's rejection from us.
        cluster = stack.enter_context(
            kind(n_workers=0, security=security, scheduler_options=scheduler, **options)
        )
        job = partial(cluster.new_spec["cls"], _contact(cluster), **cluster.new_spec["options"])
        jobs = {name: job(name=name) for name in self._places}
        return cluster, partial(run_jobs, self.kind, jobs, self.arrivals)

    def _ssh(
        self, stack: ExitStack, security: Security | None, scheduler: dict[str, Any], options: dict[str, Any]
    ) -> tuple[Any, Launcher]:
        """Dask's `SSHCluster` would give up on all hosts for one, and cannot be given certificates."""
        import asyncssh  # noqa: F401 - to say now if it is missing

        if not self.hosts:
            raise InputError("an ssh cluster needs `hosts`")
        if strange := sorted(options.keys() - SSH_OPTIONS):
            raise InputError(f"cluster.options: {unknown('option', strange[0], SSH_OPTIONS)}")
        worker: dict[str, Any] = WORKER_OPTIONS | {"death_timeout": 60} | _worker_interface(scheduler)
        if security:  # each host has the certificates under the same path
            files = security.get_tls_config_for_role("worker")
            worker["security"] = {"tls_ca_file": files["ca_file"], "require_encryption": True}
            worker["security"] |= {"tls_worker_cert": files["cert"], "tls_worker_key": files["key"]}
        worker |= options.pop("worker_options", {})
        config = dask.config.serialize(dask.config.global_config)
        login = SshLogin(dict(options.pop("connect_options", {})), worker, config, **options)
        scheduler |= {"security": security, "protocol": "tls" if security else "tcp"}
        spec = {"cls": Scheduler, "options": scheduler}
        cluster = stack.enter_context(SpecCluster(scheduler=spec, security=security))
        self._gather_until = time.monotonic() + SSH_GATHER_SECONDS
        return cluster, partial(run_over_ssh, login, _contact(cluster), self._places, self.arrivals)


def _contact(cluster: Any) -> str:
    return str(cluster.scheduler.contact_address or cluster.scheduler.address)


def _worker_interface(scheduler: dict[str, Any]) -> dict[str, str]:
    """The workers of a scheduler on loopback listen only on loopback too."""
    return {"host": "127.0.0.1"} if is_loopback(scheduler.get("host", "")) else {}


def _with_yaml_types(node: Any) -> Any:
    if isinstance(node, dict):
        return {str(key): _with_yaml_types(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_yaml_types(value) for value in node]
    is_plain = node in ("", "true", "false") or (node.isdecimal() and not node.startswith("0")) or node == "0"
    return yaml.safe_load(node) if is_plain else str(node)
