"""Calls to a Dask cluster. None of them blocks, as a frozen scheduler or worker would never answer."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from distributed import Client, Security
from distributed.client import AllExit

from ...waiting import Wait

T = TypeVar("T")


def new_client(target: Any, security: Security | None, seconds: float) -> Client:
    """Dask's own timeout does not cover its handshake, and a signal does not end it."""
    client: Future[Client] = Future()

    def connect() -> None:
        try:
            client.set_result(Client(target, security=security, timeout=seconds, set_as_default=False))
        except Exception as error:
            client.set_exception(error)

    threading.Thread(target=connect, name="connect", daemon=True).start()
    wait = Wait("the scheduler")
    wait.until(lambda: client.done() or wait.check() > seconds + 2)
    if not client.done():
        raise TimeoutError(f"it is silent after {seconds:g} s")
    client.result().loop.asyncio_loop.set_exception_handler(_report)  # type: ignore[union-attr]
    return client.result()


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """When we give up on a lost worker's task, Dask leaves an `AllExit` behind that means nothing."""
    if not isinstance(context.get("exception"), AllExit):
        loop.default_exception_handler(context)


def _started(client: Client, call: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(call, client.loop.asyncio_loop)  # type: ignore[union-attr]


def list_workers(client: Client) -> Future[dict[str, str]]:
    """Their names, by address."""

    async def call() -> dict[str, str]:
        if not client.scheduler:
            raise ConnectionError("the connection is closed")
        workers = (await client.scheduler.identity(n_workers=-1))["workers"]
        return {address: str(worker["name"]) for address, worker in workers.items()}

    return _started(client, call())


def run(client: Client, address: str, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """At once, beside any task that the worker is running."""

    async def call() -> Any:
        return (await client.run(function, *arguments, workers=[address]))[address]

    return _started(client, call())


def submit(client: Client, address: str, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """As a task of that worker. Cancelling the future cancels the task."""

    async def call() -> Any:
        task = client.submit(function, *arguments, workers=[address], allow_other_workers=False, pure=False)
        try:
            return await task
        finally:
            task.release()

    return _started(client, call())
