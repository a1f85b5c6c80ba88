"""`opsweep scheduler` and `opsweep worker`: Dask's own, secured, and kept from disturbing timings."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Scheduler, Security, Worker
from distributed.comm.addressing import get_address_host
from distributed.comm.core import connect
from distributed.utils import get_ip

from ...errors import InputError, Unavailable
from ...files import check_output
from ..worker import tasks
from ..worker.toolchain import SECRET_PREFIXES
from .connection import (
    CONNECT_SECONDS,
    DASK_SETTINGS,
    may_lack_tls,
    scheduler_address,
    why_not_connected,
    with_protocol,
)
from .provisioning import WORKER_OPTIONS
from .security import LOOPBACK_HTTP, choose_security, lacks_tls

RETRY_SECONDS = 2
Say = Callable[[str], None]


def _without_stack(record: logging.LogRecord) -> bool:
    """Dask logs a lost connection, or its failure to describe one, with a stack. It is routine here."""
    error = record.exc_info[1] if record.exc_info else None
    if error and any(isinstance(one, OSError) for one in (error, error.__context__)):
        record.msg, record.args = f"{record.getMessage()} ({error})", ()
        record.exc_info = record.exc_text = None
    return not isinstance(error, asyncio.CancelledError)  # which only says that the service is being stopped


def _serve(service: Coroutine[Any, Any, None]) -> None:
    async def until_signalled() -> None:
        task = asyncio.create_task(service)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    for name in [name for name in os.environ if name.startswith(SECRET_PREFIXES)]:
        del os.environ[name]  # any client can read a worker's environment
    logging.getLogger("distributed").setLevel(logging.ERROR)
    for handler in logging.getLogger("distributed").handlers:
        handler.addFilter(_without_stack)
    logging.getLogger("tornado.application").addFilter(_without_stack)
    with dask.config.set(DASK_SETTINGS):
        asyncio.run(until_signalled())


def serve_scheduler(
    host: str, port: int, file: Path | None, tls: Path | None, insecure: bool, worker_ttl: float, say: Say
) -> None:
    security = choose_security(host, tls, insecure)
    if file:
        check_output(file)

    async def service() -> None:
        scheduler = Scheduler(
            host=host,
            port=port,
            protocol="tls" if security else "tcp",
            security=security,
            scheduler_file=str(file) if file else None,
            dashboard=False,
            dashboard_address=LOOPBACK_HTTP,
            worker_ttl=worker_ttl,
        )
        try:
            await scheduler
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"cannot listen on {host}:{port}: {error.__cause__ or error}") from None
        say(f"Scheduler at {scheduler.address}")
        try:
            await scheduler.finished()
        finally:
            with suppress(RuntimeError):  # Dask raises it if a connection is just timing out
                await scheduler.close()

    _serve(service())


def serve_worker(address: str, tls: Path | None, insecure: bool, say: Say) -> None:
    """The worker joins again whenever the scheduler comes back, so that it never needs a restart."""
    security = choose_security(scheduler_address(address), tls, insecure)
    _, host = tasks.identify()

    async def service() -> None:
        said = ""
        while True:
            try:
                await _work_until_closed(scheduler_address(address), security, say)
                trouble = "the scheduler has gone"
            except (OSError, RuntimeError, InputError) as error:  # InputError: the scheduler file is gone
                trouble = why_not_connected(error)
            if trouble != said:
                say(f"Not connected to {address}: {(said := trouble)}. Trying again.")
            await asyncio.sleep(RETRY_SECONDS)

    say(f"Host {host.name}, machine {host.machine}, cores {','.join(map(str, host.cores))}")
    _serve(service())


async def _work_until_closed(address: str, security: Security | None, say: Say) -> None:
    if security and may_lack_tls(address) and await asyncio.to_thread(lacks_tls, address, CONNECT_SECONDS):
        raise InputError(
            "it has no TLS, so any user of this host could run code here; --insecure allows that"
        )
    address = with_protocol(address, security)
    if security:  # a Dask worker with the wrong certificates keeps trying, and says nothing
        trial = await connect(address, CONNECT_SECONDS, **security.get_connection_args("worker"))
        await trial.close()
    _, host = tasks.identify()
    # Left to itself, a Dask worker takes tasks on every interface, even from a scheduler on loopback.
    own = get_ip(get_address_host(address))
    interface, name = f"[{own}]" if ":" in own else own, f"{host.name}-{os.getpid()}"
    options: dict[str, Any] = WORKER_OPTIONS | {"security": security, "death_timeout": 10}
    worker = Worker(address, host=interface, name=name, **options)
    try:
        await worker
        say(f"Joined {address}")
        await worker.finished()
    finally:
        tasks.stop_runners(None)
        with suppress(RuntimeError):  # as for the scheduler; it would hide a signal to end
            await worker.close(timeout=5)
