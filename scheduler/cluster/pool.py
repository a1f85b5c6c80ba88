"""The workers of one sweep: admit them, keep one task in flight on each, and notice when one goes."""

import concurrent.futures as futures
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from distributed import Client

from ...errors import InputError, Unavailable
from ...records import Environment, Host, Probe, Result
from ..worker import tasks
from ..worker.code import BuildFailed, Package
from ..worker.host import build_id
from ..worker.messages import Assignment, Task, TaskResult
from .measurement import Job, Measurement
from .placement import Backlog, WorkerQueue

POLL_SECONDS = 0.5
GRACE_SECONDS = 3  # for tasks that have been cut short to hand in what they have


@dataclass(frozen=True)
class Requirements:
    """What a worker must be and have, to take part."""

    package: Package
    samples: Sequence[Assignment] = ()  # one for each implementation: its runner must start
    machines: Collection[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # today's names of renamed machines
    tags: Collection[str] = ()
    wait: float = 0.0  # seconds that a class may be without a worker
    probe: bool = True
    workers: int = 1  # so many are waited for; after `wait`, the sweep goes ahead with those that have come
    awaited: Collection[str] = ()  # machines whose cases cannot be planned until their cores are known


@dataclass
class Worker:
    name: str
    queue: WorkerQueue
    executor: futures.Executor
    task: futures.Future[TaskResult] | None = None
    ready: bool = False
    has_code: set[str] = field(default_factory=set)


class WorkerPool:
    def __init__(
        self, client: Client, needs: Requirements, say: Callable[[str], None], should_stop: Callable[[], bool]
    ) -> None:
        self.client, self.needs, self.say, self.should_stop = client, needs, say, should_stop
        self.machines = set(needs.machines)  # fixed by `wait_for_workers`, if the batch names none
        self.probes: list[tuple[Host, Probe]] = []
        self.environments: list[Environment] = []
        self.refusals: list[str] = []
        self._sweep, self._build = uuid.uuid4().hex, build_id()
        self._workers: dict[str, Worker] = {}
        self._seen: set[str] = set()
        self._given_up: set[str] = set()  # machines that did not come in time
        self._probed: set[str] = set()
        self._backlog = Backlog([], [])
        self._polled = 0.0
        self._describe = 0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_runners()

    @property
    def hosts(self) -> list[Host]:
        return [worker.queue.host for worker in self._workers.values()]

    @property
    def partial_progress(self) -> float:
        return sum(one.progress for worker in self._workers.values() for one in worker.queue.unfinished)

    def wait_for_workers(self) -> None:
        """Wait for the first workers, and prepare all that are there. Raises BuildFailed or InputError."""

        def absent() -> set[str]:
            return set(self.needs.awaited).difference(host.machine for host in self.hosts)

        def is_waiting() -> bool:
            return bool(absent() or len(self._workers) < self.needs.workers) and time.monotonic() < deadline

        deadline = time.monotonic() + self.needs.wait
        self._poll()
        if is_waiting():
            whom = f"a worker of {', '.join(sorted(absent()))}" if absent() else "workers"
            self.say(f"Waiting up to {self.needs.wait:g} s for {whom}.")
        while not self.should_stop() and (
            is_waiting() or not all(one.ready for one in self._workers.values())
        ):
            self._advance(strict=True)
        self._given_up = absent() if self._workers else set(self.machines)
        self.machines = self.machines or {host.machine for host in self.hosts}

    def measure(self, jobs: Iterable[Job]) -> Iterator[list[Measurement]]:
        """Yield what has finished, at least twice a second. Told to stop, yield what has begun too."""
        self._backlog = Backlog(jobs, self.hosts)
        last_seen: dict[str, float] = {}
        while not self.should_stop():
            now = time.monotonic()
            last_seen |= {host.machine: now for host in self.hosts}
            for machine in self._backlog.machines().difference(host.machine for host in self.hosts):
                if machine in self._given_up or now - last_seen.setdefault(machine, now) >= self.needs.wait:
                    self.say(f"Machine {machine} has no worker; its cases are missing.")
                    self._backlog.drop(machine)
            self._send_tasks()
            if not self._backlog.machines() and not any(
                worker.queue.sent for worker in self._workers.values()
            ):
                return
            done = self._advance()
            self._send_tasks()  # before the caller takes its time
            yield done
        self._stop_runners()
        futures.wait([worker.task for worker in self._workers.values() if worker.task], GRACE_SECONDS)
        done = self._collect()
        yield done + [
            one for worker in self._workers.values() for one in worker.queue.unfinished if one.outcomes
        ]

    def results(self, jobs: Sequence[Job], progress: Callable[[float, int], None]) -> dict[Job, Result]:
        """Measure a few jobs to their end. Jobs on one host take turns, round by round."""
        results: dict[Job, Result] = {}
        for done in self.measure(jobs) if jobs else ():
            results |= {one.job: one.result() for one in done if one.is_done}
            progress(len(results) + self.partial_progress, len(jobs))
        return results

    def news(self) -> tuple[list[tuple[Host, Probe]], list[Environment]]:
        """The probes and environments that have come in since the last call."""
        news = self.probes[self._describe[0] :], self.environments[self._describe[1] :]
        self._describe = len(self.probes), len(self.environments)
        return news

    def probe_again(self, names: Collection[str]) -> None:
        by_host = {worker.queue.host.name: worker for worker in self._workers.values() if worker.ready}
        for worker in (by_host[name] for name in names if name in by_host):
            task = Task(self._sweep, worker.queue.host, probe=True)
            worker.ready, worker.task = False, self._submit(worker, tasks.prepare, task)
        while not self.should_stop() and not all(worker.ready for worker in self._workers.values()):
            self._advance()

    def _advance(self, *, strict: bool = False) -> list[Measurement]:
        if tasks := [worker.task for worker in self._workers.values() if worker.task]:
            futures.wait(tasks, POLL_SECONDS, futures.FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._poll()
        return self._collect(strict=strict)

    def _send_tasks(self) -> None:
        """One at a time: Dask blames every task on a worker for that worker's death."""
        for worker in self._workers.values():
            if worker.task or not worker.ready:
                continue
            peers = sum(
                other.queue.host.machine == worker.queue.host.machine for other in self._workers.values()
            )
            if sent := worker.queue.next_task(self._backlog, peers):
                new = {one.job.package.code.digest: one.job.package for one in sent}
                packages = tuple(package for digest, package in new.items() if digest not in worker.has_code)
                worker.has_code.update(new)
                task = Task(
                    self._sweep, worker.queue.host, tuple(one.next_assignment() for one in sent), packages
                )
                worker.task = self._submit(worker, tasks.work, task)

    def _submit(
        self, worker: Worker, function: Callable[[Task], TaskResult], task: Task
    ) -> futures.Future[TaskResult]:
        self._raise_if_cut_off()
        return worker.executor.submit(function, task)

    def _collect(self, *, strict: bool = False) -> list[Measurement]:
        finished = []
        for address, worker in list(self._workers.items()):
            if not worker.task or not worker.task.done():
                continue
            task, worker.task = worker.task, None
            try:
                report = task.result()
            except BuildFailed as failure:
                raise BuildFailed(f"on {worker.queue.host.name}, {failure}") from None
            except (Exception, futures.CancelledError) as error:
                if strict and isinstance(error, InputError):
                    raise InputError(f"on {worker.queue.host.name}, {error}") from None
                self._lose(address, f"{type(error).__name__}: {error}")
                continue
            host = worker.queue.host
            self.probes += [(host, report.probe)] if report.probe else []
            self.environments += [Environment(host.name, *pair) for pair in report.versions.items()]
            done, not_started = worker.queue.receive(report.outcomes)
            self._backlog.give_back(not_started, self.hosts)
            worker.ready = True
            finished += done
        return finished

    def _raise_if_cut_off(self) -> None:
        if self.client.status != "running":
            raise Unavailable("the scheduler has gone")

    def _poll(self) -> None:
        self._polled = time.monotonic()
        self._raise_if_cut_off()
        try:
            present = self.client.scheduler_info(n_workers=-1)["workers"]
        except OSError as error:
            raise Unavailable(f"the scheduler has gone: {error}") from None
        for address in self._workers.keys() - present.keys():
            self._lose(address, "it left the cluster")
        self._seen &= present.keys()
        if new := sorted(present.keys() - self._seen):
            self._seen.update(new)
            answers = self.client.run(tasks.identify, workers=new, on_error="return")
            for address in new:
                self._admit(address, str(present[address]["name"]), answers.get(address))

    def _admit(self, address: str, name: str, answer: tuple[str, Host] | Exception | None) -> None:
        if not isinstance(answer, tuple) or answer[0] != self._build:
            found = f"it has opsweep {answer[0]}" if isinstance(answer, tuple) else f"it answers {answer!r}"
            self.refusals.append(f"Worker {name} is refused: {found}, and the coordinator has {self._build}.")
            self.say(self.refusals[-1])
            return
        host = replace(answer[1], machine=self.needs.aliases.get(answer[1].machine, answer[1].machine))
        if not set(self.needs.tags) <= set(host.tags) or (
            self.machines and host.machine not in self.machines
        ):
            return
        if host.machine in self._given_up:
            return
        executor = self.client.get_executor(workers=[address], allow_other_workers=False, pure=False)
        worker = Worker(name, WorkerQueue(host), executor, has_code={self.needs.package.code.digest})
        probe = self.needs.probe and host.name not in self._probed
        self._probed.add(host.name)
        task = Task(self._sweep, host, tuple(self.needs.samples), (self.needs.package,), probe)
        worker.task = self._submit(worker, tasks.prepare, task)
        self._workers[address] = worker

    def _lose(self, address: str, cause: str) -> None:
        """Its cases begin again elsewhere: a result's rounds all come from one host."""
        self._raise_if_cut_off()
        worker = self._workers.pop(address)
        if worker.task:
            worker.task.cancel()
        self.say(f"Worker {worker.name} is lost ({cause}); its cases move to its peers.")
        jobs = [one.job for one in worker.queue.unfinished]
        self._backlog.give_back([job for job in jobs if not job.only_on_host], self.hosts)
        self._backlog.free_absent(self.hosts)

    def _stop_runners(self) -> None:
        if self._workers and self.client.status == "running":
            with suppress(OSError):
                self.client.run(
                    tasks.stop_runners, self._sweep, workers=list(self._workers), on_error="ignore"
                )
