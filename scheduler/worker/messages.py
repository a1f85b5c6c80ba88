"""What passes between the coordinator and a worker's Dask tasks."""

from dataclasses import dataclass, field

from ...records import Host, Launch, Probe
from .code import Code, Package
from .cores import pinned
from .runner.handle import RunnerSpec
from .runner.messages import Outcome, Visit
from .runner.pairing import Effort


@dataclass(frozen=True)
class Pairing:
    """The control of a visit."""

    launch: Launch
    code: Code
    effort: Effort
    check: bool
    repeats: int  # how many rounds of the case the same two processes may time


@dataclass(frozen=True)
class Assignment:
    """One visit, and the runner that is to make it."""

    launch: Launch
    code: Code
    threads: int
    visit: Visit
    pairing: Pairing | None = None

    def spec(self, host: Host) -> RunnerSpec:
        cores = pinned(host.cores, self.threads, self.visit.window is not None)
        return self.code.runner_spec(self.launch, self.threads, cores)


@dataclass(frozen=True)
class Task:
    sweep: str
    host: Host
    assignments: tuple[Assignment, ...] = ()
    packages: tuple[Package, ...] = ()  # code that this worker has not been sent yet
    probe: bool = False


@dataclass
class TaskResult:
    outcomes: list[Outcome] = field(default_factory=list)  # in order, of the assignments it had time for
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # by implementation
    probe: Probe | None = None
    notice: str = ""  # for the user
    error: Exception | None = None  # why the code does not build, or a runner does not start
