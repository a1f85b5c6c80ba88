"""The Dask tasks. They run no kernel themselves: they hand visits to this worker's runner processes."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from distributed import get_worker

from ...errors import InputError
from ...records import Host, Launch, Probe, Status
from .code import BuildFailed, Code, Package, install
from .cores import hold, pinned
from .host import Watch, build_id, describe_host
from .runner.handle import Runner, RunnerSpec, Stopped
from .runner.messages import Outcome, Visit

TASK_SECONDS = 0.5  # a task hands back what it has not begun by then
IDLE_SECONDS = 10  # without a task for this long, the coordinator may be dead, and its runners go
MAX_RUNNERS = 16
CANNOT_RUN = "cannot run: "  # begins the reason where the code does not build or load
LOADED_BUILD = build_id()


@dataclass(frozen=True)
class Order:
    launch: Launch
    code: Code
    threads: int
    visit: Visit

    def spec(self, host: Host) -> RunnerSpec:
        cores = pinned(host.cores, self.threads, self.visit.window is not None)
        return self.code.runner_spec(self.launch, self.threads, cores)


@dataclass(frozen=True)
class Task:
    sweep: str
    host: Host
    orders: tuple[Order, ...] = ()
    packages: tuple[Package, ...] = ()  # code that this worker has not been sent yet
    probe: bool = False


@dataclass
class Report:
    outcomes: list[Outcome] = field(default_factory=list)  # of the first orders
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # by implementation
    probe: Probe | None = None


class Station:
    """One sweep's runners on one worker."""

    def __init__(self) -> None:
        self.stopping = False
        self.broken: dict[object, Exception] = {}  # code that did not build, and runners that did not start
        self.idle: threading.Timer | None = None
        self._runners: dict[RunnerSpec, tuple[Runner, set[Visit]]] = {}

    def runner(self, spec: RunnerSpec, visit: Visit | None = None) -> Runner:
        runner, timed = self._runners.pop(spec) if spec in self._runners else (Runner(spec), set())
        self._runners[spec] = runner, timed  # last, as the most recently used
        if len(self._runners) > MAX_RUNNERS:
            self._runners.pop(next(iter(self._runners)))[0].close()
        # Where memory and code happen to lie shifts a time for a process's whole life. So no process
        # times a case twice, and each round is an independent sample.
        if visit and visit.window:
            if (visit := replace(visit, digest=None)) in timed:
                runner.close()
                timed.clear()
            timed.add(visit)
        worker = get_worker()
        key = worker.get_current_task()
        runner.should_stop = lambda: (
            self.stopping or getattr(worker.state.tasks.get(key), "state", "") != "executing"
        )
        return runner

    def close(self) -> None:
        while self._runners:
            self._runners.popitem()[1][0].close()


_stations: dict[tuple[str, str], Station] = {}  # by sweep and worker: a local cluster's share this process
_busy: set[tuple[str, str]] = set()
_lock = threading.Lock()


@contextmanager
def _station(sweep: str) -> Iterator[Station]:
    key = sweep, get_worker().address
    with _lock:
        station = _stations.setdefault(key, Station())
        _busy.add(key)
        if station.idle:
            station.idle.cancel()
    try:
        yield station
    finally:
        with _lock:
            _busy.remove(key)
            station.idle = threading.Timer(0 if station.stopping else IDLE_SECONDS, _close_if_idle, [key])
            station.idle.daemon = True
            station.idle.start()


def _close_if_idle(key: tuple[str, str]) -> None:
    with _lock:
        if key not in _busy and key in _stations:
            _stations.pop(key).close()


def introduce() -> tuple[str, Host]:
    """Runners load opsweep from disk, so an upgrade under a running worker makes it a third version."""
    on_disk = build_id()
    return (
        on_disk if on_disk == LOADED_BUILD else f"{LOADED_BUILD}, upgraded without a restart",
        describe_host(),
    )


def dismiss(sweep: str | None) -> None:
    """Cut short the running task of one sweep, or of all, and end the runners."""
    for key, station in list(_stations.items()):
        if sweep in (None, key[0]):
            station.stopping = True
            _close_if_idle(key)


def prepare(task: Task) -> Report:
    """Build the code and start a runner for each order. Raises BuildFailed or InputError."""
    report = Report()
    with _station(task.sweep) as station, suppress(Stopped):
        with hold(task.host.cores, exclusive=False):
            for package in task.packages:
                install(package)
            for order in task.orders:
                runner = station.runner(order.spec(task.host))
                runner.start()
                report.versions[order.launch.name] = runner.versions
        if task.probe:
            report.probe = probe_host(task.host)
    return report


def probe_host(host: Host) -> Probe:
    with (
        Runner(RunnerSpec(Launch("numba", "numba"), len(host.cores), host.cores)) as runner,
        hold(host.cores, exclusive=True),
    ):
        watch = Watch()
        return watch.probe(host, runner.peaks())


def work(task: Task) -> Report:
    report = Report()
    timed = any(order.visit.window for order in task.orders)
    with _station(task.sweep) as station, hold(task.host.cores, exclusive=timed), suppress(Stopped):
        for package in task.packages:
            try:
                install(package)
            except BuildFailed as failure:
                station.broken[package.code] = failure
        for code in {order.code for order in task.orders if order.code.digest}:
            with suppress(FileNotFoundError):
                os.utime(code.home)  # in use, so not the next to be evicted
        end = time.monotonic() + TASK_SECONDS
        for order in task.orders:
            report.outcomes.append(_carry_out(station, order, task.host))
            if station.stopping or time.monotonic() > end:
                break
    return report


def _carry_out(station: Station, order: Order, host: Host) -> Outcome:
    if order.threads > len(host.cores):
        return Outcome(Status.UNSUPPORTED, f"{order.threads} threads on {len(host.cores)} cores")
    spec = order.spec(host)
    if not (error := station.broken.get(order.code) or station.broken.get(spec)):
        try:
            return station.runner(spec, order.visit).visit(order.visit)
        except InputError as cannot_start:
            error = station.broken[spec] = cannot_start
    reason, _, detail = str(error).partition("\n")
    return Outcome(Status.CRASHED, CANNOT_RUN + reason, detail)
