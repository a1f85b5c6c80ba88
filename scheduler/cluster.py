"""Reach a Dask cluster: one in this process, one that exists, or one that a batch starts."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import yaml
from distributed import Client, LocalCluster, Scheduler, Security, SpecCluster
from distributed.deploy import ssh

from ..errors import InputError, Unavailable
from ..files import MEGABYTE, read_text
from ..network import is_loopback
from .batches.settings import Cluster
from .security import choose_security

CONNECT_SECONDS = 15
# Dask always serves HTTP, without authentication, and by default on every interface.
LOOPBACK_HTTP = "127.0.0.1:0"
DASK_SETTINGS = {
    # An idle worker would wake 100 times a second, next to the kernel that is being timed.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",  # a task may carry a commit's archive
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": ["distributed.http.health"],
    "distributed.worker.http.routes": ["distributed.http.health"],
}


@dataclass(frozen=True)
class Connection:
    """Where to sweep. With neither an address nor a batch's `cluster`, it is on this host."""

    scheduler: str | None = None  # an address, or the path of a scheduler file
    workers: int | None = None
    tls: Path | None = None
    insecure: bool = False


def scheduler_address(text: str) -> str:
    if "://" in text or not (text.endswith(".json") or Path(text).is_file()):
        return text if ":" in text.rpartition("/")[2] else f"{text}:8786"
    try:
        return str(json.loads(read_text(Path(text), MEGABYTE))["address"])
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError(f"{text} is not a Dask scheduler file") from None


def with_protocol(address: str, security: Security | None) -> str:
    return address if "://" in address else f"{'tls' if security else 'tcp'}://{address}"


@contextmanager
def connect(connection: Connection, cluster: Cluster | None = None) -> Iterator[Client]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # what matters, we say ourselves
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        target: Any
        security = None
        if connection.scheduler:
            address = scheduler_address(connection.scheduler)
            security = choose_security(address, connection.tls, connection.insecure)
            target = with_protocol(address, security)
        elif cluster:
            target = stack.enter_context(_started(cluster, connection))
        else:
            target = stack.enter_context(_local(connection.workers or 1))
        try:
            client = Client(target, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Unavailable(f"no scheduler answers at {target}: {error.__cause__ or error}") from None
        stack.callback(_close, client)
        yield client


def _close(client: Client) -> None:
    with suppress(TimeoutError, OSError):
        client.close(timeout=2)


def _local(workers: int) -> LocalCluster:
    """The workers only pass messages to runners, so they are threads here, and open no port for tasks."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        dashboard_address=LOOPBACK_HTTP,
        scheduler_kwargs={"dashboard": False},
        worker_dashboard_address=LOOPBACK_HTTP,
        dashboard=False,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _started(cluster: Cluster, connection: Connection) -> Any:
    # The options are Dask's own and have its types, so here YAML's typing is wanted.
    options = _typed(cluster.options)
    scheduler = {"dashboard_address": LOOPBACK_HTTP, "dashboard": False} | options.pop(
        "scheduler_options", {}
    )
    security = choose_security(scheduler.get("host", ""), connection.tls, connection.insecure)
    try:
        if cluster.kind == "ssh":
            return _ssh(cluster.hosts, security, scheduler, options)
        import dask_jobqueue

        kind = dask_jobqueue.SLURMCluster if cluster.kind == "slurm" else dask_jobqueue.PBSCluster
        # One worker with one thread in each job. The runners use all of the job's cores.
        extra = [
            "--nthreads",
            "1",
            "--memory-limit",
            "0",
            "--dashboard-address",
            LOOPBACK_HTTP,
            "--no-dashboard",
            *(f"--{name}={value}" for name, value in _confined(scheduler).items()),
        ]
        options |= {
            "processes": 1,
            "nanny": False,
            "worker_extra_args": [*options.get("worker_extra_args", []), *extra],
        }
        return kind(n_workers=cluster.jobs, security=security, scheduler_options=scheduler, **options)
    except ImportError as error:
        extra_name = "ssh" if cluster.kind == "ssh" else "jobqueue"
        raise InputError(f"{error}; install it with: pip install 'opsweep[{extra_name}]'") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"cluster.options: {error}") from None
    except (OSError, RuntimeError) as error:
        raise Unavailable(f"the {cluster.kind} cluster did not start: {error.__cause__ or error}") from None


def _confined(scheduler: dict[str, Any]) -> dict[str, str]:
    """A scheduler on loopback needs no TLS, but its workers would still take tasks on every interface."""
    return {"host": "127.0.0.1"} if is_loopback(scheduler.get("host", "")) else {}


def _ssh(
    hosts: tuple[str, ...], security: Security | None, scheduler: dict[str, Any], options: dict[str, Any]
) -> SpecCluster:
    """As Dask's `SSHCluster`, but with the scheduler in this process, where it can be given certificates."""
    import asyncssh

    if not hosts:
        raise InputError("an ssh cluster needs `hosts`")
    worker: dict[str, Any] = {
        "nthreads": 1,
        "memory_limit": 0,
        "dashboard": False,
        "dashboard_address": LOOPBACK_HTTP,
        "death_timeout": 60,
        **_confined(scheduler),
    }
    if security:  # each host has the certificates under the same path
        files = security.get_tls_config_for_role("worker")
        worker["security"] = {"tls_ca_file": files["ca_file"], "require_encryption": True}
        worker["security"] |= {"tls_worker_cert": files["cert"], "tls_worker_key": files["key"]}
    shared: dict[str, Any] = {"connect_options": {}, "worker_class": "distributed.Worker"} | options
    shared["kwargs"] = worker | shared.pop("worker_options", {})
    workers = {
        index: {"cls": ssh.Worker, "options": {"address": host, **shared}} for index, host in enumerate(hosts)
    }
    scheduler |= {"security": security, "protocol": "tls" if security else "tcp"}
    try:
        return SpecCluster(
            workers, {"cls": Scheduler, "options": scheduler}, security=security, silence_logs=False
        )
    except asyncssh.Error as error:
        raise OSError(str(error)) from None


def _typed(node: Any) -> Any:
    if isinstance(node, dict):
        return {str(key): _typed(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_typed(value) for value in node]
    is_plain = node in ("", "true", "false") or (node.isdecimal() and not node.startswith("0")) or node == "0"
    return yaml.safe_load(node) if is_plain else str(node)
