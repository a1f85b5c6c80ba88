"""Reach a Dask cluster: one in this process, one that exists, or one that a batch starts."""

import json
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security

from ...errors import InputError, Unavailable
from ...files import MEGABYTE, read_text
from ...network import is_loopback
from . import calls
from .provisioning import Provisioner
from .security import LOOPBACK_HTTP, choose_security, is_own_port, lacks_tls

CONNECT_SECONDS = 15
DASK_SETTINGS = {
    # An idle worker would wake 100 times a second, next to the kernel that is being timed.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.low-level-log-length": 10,  # it keeps that many whole tasks, each up to a megabyte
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
    """Where to sweep. With neither `scheduler` nor `cluster`, the sweep runs on this host."""

    scheduler: str | None = None  # an address, or the path of a scheduler file
    workers: int | None = None
    tls: Path | None = None
    insecure: bool = False
    cluster: Provisioner | None = None


def scheduler_address(text: str) -> str:
    if "://" in text or not (text.endswith(".json") or Path(text).is_file()):
        return text if ":" in text.rpartition("/")[2] else f"{text}:8786"
    try:
        return str(json.loads(read_text(Path(text), MEGABYTE))["address"])
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError(f"{text} is not a Dask scheduler file") from None


def with_protocol(address: str, security: Security | None) -> str:
    place = address.removeprefix("tcp://")
    return place if "://" in place else f"{'tls' if security else 'tcp'}://{place}"


def may_lack_tls(address: str) -> bool:
    """On loopback, `tcp://` or a bare address may mean `opsweep scheduler`, or a plain Dask scheduler."""
    return is_loopback(address) and "://" not in address.removeprefix("tcp://")


def _is_own_plain_scheduler(address: str) -> bool:
    """Refuses another user's, as a client unpickles whatever its scheduler sends."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            is_plain = lacks_tls(address, CONNECT_SECONDS)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise Unavailable(f"no scheduler answers at {address}: {error}") from None
            time.sleep(0.1)  # it may be starting
    if is_plain and not is_own_port(address):
        raise InputError(f"{address} is another user's, and has no TLS; pass --insecure if you trust it")
    return is_plain


def why_not_connected(error: Exception) -> str:
    cause = str(error.__cause__ or error)
    return cause + ". It has other certificates, as another user's would" * ("CERTIFICATE_VERIFY" in cause)


@contextmanager
def connect(connection: Connection) -> Iterator[Client]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # the sweep reports failures in its own words
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        target: Any
        security = None
        if connection.scheduler:
            address = scheduler_address(connection.scheduler)
            security = choose_security(address, connection.tls, connection.insecure)
            if security and not connection.tls and may_lack_tls(address) and _is_own_plain_scheduler(address):
                security = None
            target = with_protocol(address, security)
        elif cluster := connection.cluster:
            target = stack.enter_context(cluster.start(connection.tls, connection.insecure, DASK_SETTINGS))
        else:
            target = stack.enter_context(_local(connection.workers or 1))
        try:
            client = calls.new_client(target, security, CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise Unavailable(f"no scheduler answers at {target}: {why_not_connected(error)}") from None
        try:
            yield client
        finally:
            with suppress(TimeoutError, OSError):
                client.close(timeout=2)


def _local(workers: int) -> LocalCluster:
    """The workers only pass messages to runners, so they are threads here, and open no port for tasks."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        dashboard_address=LOOPBACK_HTTP,
        # After Ctrl-Z and `fg`, the scheduler must not take its own threads for dead.
        scheduler_kwargs={"dashboard": False, "worker_ttl": "365d"},
        worker_dashboard_address=LOOPBACK_HTTP,
        dashboard=False,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
