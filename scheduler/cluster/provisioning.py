"""Start the workers that a batch's `cluster` asks for, over SSH or through Slurm or PBS."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from distributed import Scheduler, Security, SpecCluster
from distributed.deploy import ssh

from ...errors import InputError, Unavailable
from ...network import is_loopback
from .security import LOOPBACK_HTTP, choose_security

# A worker only hands visits to runners, which check for themselves that a case fits in memory.
WORKER_OPTIONS = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "dashboard_address": LOOPBACK_HTTP}


@dataclass(frozen=True)
class ClusterRequest:
    kind: str  # ssh, slurm or pbs
    hosts: tuple[str, ...]
    jobs: int
    options: dict[str, Any]


def start_cluster(cluster: ClusterRequest, tls: Path | None, insecure: bool) -> Any:
    # A batch's scalars are all read as text, but Dask's arguments need real numbers and booleans.
    options = _with_yaml_types(cluster.options)
    scheduler = {"dashboard_address": LOOPBACK_HTTP, "dashboard": False}
    scheduler |= options.pop("scheduler_options", {})
    security = choose_security(str(scheduler.get("host", "")), tls, insecure)
    start = _ssh if cluster.kind == "ssh" else _job_queue
    try:
        return start(cluster, security, scheduler, options)
    except ImportError as error:
        extra = "ssh" if cluster.kind == "ssh" else "jobqueue"
        raise InputError(f"{error}; install it with: pip install 'opsweep[{extra}]'") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"cluster.options: {error}") from None
    except (OSError, RuntimeError) as error:
        raise Unavailable(f"the {cluster.kind} cluster did not start: {error.__cause__ or error}") from None


def _job_queue(
    cluster: ClusterRequest, security: Security | None, scheduler: dict[str, Any], options: dict[str, Any]
) -> Any:
    """One worker with one thread in each job. The runners use all of the job's cores."""
    import dask_jobqueue

    kind = dask_jobqueue.SLURMCluster if cluster.kind == "slurm" else dask_jobqueue.PBSCluster
    flags = {
        "nthreads": 1,
        "memory-limit": 0,
        "dashboard-address": LOOPBACK_HTTP,
        **_worker_interface(scheduler),
    }
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    options = options | {
        "processes": 1,
        "nanny": False,
        "worker_extra_args": [*options.get("worker_extra_args", []), *arguments, "--no-dashboard"],
    }
    return kind(n_workers=cluster.jobs, security=security, scheduler_options=scheduler, **options)


def _worker_interface(scheduler: dict[str, Any]) -> dict[str, str]:
    """The workers of a scheduler on loopback listen only on loopback too."""
    return {"host": "127.0.0.1"} if is_loopback(scheduler.get("host", "")) else {}


def _ssh(
    cluster: ClusterRequest, security: Security | None, scheduler: dict[str, Any], options: dict[str, Any]
) -> SpecCluster:
    """As Dask's `SSHCluster`, but with the scheduler in this process, where it can be given certificates."""
    import asyncssh

    if not cluster.hosts:
        raise InputError("an ssh cluster needs `hosts`")
    worker: dict[str, Any] = WORKER_OPTIONS | {"death_timeout": 60} | _worker_interface(scheduler)
    if security:  # each host has the certificates under the same path
        files = security.get_tls_config_for_role("worker")
        worker["security"] = {"tls_ca_file": files["ca_file"], "require_encryption": True}
        worker["security"] |= {"tls_worker_cert": files["cert"], "tls_worker_key": files["key"]}
    shared: dict[str, Any] = {"connect_options": {}, "worker_class": "distributed.Worker"} | options
    shared["kwargs"] = worker | shared.pop("worker_options", {})
    workers = {
        index: {"cls": ssh.Worker, "options": {"address": host, **shared}}
        for index, host in enumerate(cluster.hosts)
    }
    scheduler |= {"security": security, "protocol": "tls" if security else "tcp"}
    try:
        return SpecCluster(
            workers, {"cls": Scheduler, "options": scheduler}, security=security, silence_logs=False
        )
    except asyncssh.Error as error:
        raise OSError(str(error)) from None


def _with_yaml_types(node: Any) -> Any:
    if isinstance(node, dict):
        return {str(key): _with_yaml_types(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_yaml_types(value) for value in node]
    is_plain = node in ("", "true", "false") or (node.isdecimal() and not node.startswith("0")) or node == "0"
    return yaml.safe_load(node) if is_plain else str(node)
