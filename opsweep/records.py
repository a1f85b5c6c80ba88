"""The records that the parts of opsweep pass to each other."""

from dataclasses import dataclass, field
from enum import StrEnum

ALL_THREADS = 0  # stands for a machine's core count until the case is placed
# Each is a module of this name in a driver's folder, with a `prepare`.
BUILT_IN_IMPLEMENTATIONS = {"numba": "kernel", "onednn": "onednn", "torch": "torch"}


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    MISTRUSTED = "mistrusted"  # right, but with too many zeros to prove anything
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"
    UNCHECKED = "unchecked"  # timed only


FAILING = (Status.FAILED, Status.CRASHED, Status.TIMEOUT)
RIGHT = (Status.PASSED, Status.MISTRUSTED)
SOLVED = (*RIGHT, Status.UNCHECKED)  # the statuses whose time counts


class Mode(StrEnum):
    CHECK = "check"
    PERF = "perf"
    BOTH = "both"


@dataclass(frozen=True, slots=True)
class Case:
    """Two cases are equal if they belong to the same series on any one machine."""

    problem: str  # canonical text, or an imported name
    impl: str
    threads: int = 1
    cache: str = "none"  # benchdnn's `cold-cache`: none, wei or all
    statistic: str = "median"  # imported times may be `fastest` or `mean`
    driver: str = field(default="", compare=False)
    labels: tuple[str, ...] = field(default=(), compare=False)
    mode: Mode = field(default=Mode.BOTH, compare=False)
    timeout: float = field(default=300.0, compare=False)


@dataclass(frozen=True, slots=True)
class Round:
    """The calls of one visit to a case."""

    median_ms: float
    fastest_ms: float
    mean_ms: float
    calls: int


@dataclass(frozen=True, slots=True)
class Timing:
    time_ms: float
    fastest_ms: float | None = None
    mean_ms: float | None = None
    low_ms: float | None = None  # an interval for `time_ms`
    high_ms: float | None = None
    noisy: bool = False
    rounds: tuple[Round, ...] = ()


@dataclass(frozen=True, slots=True)
class Result:
    """What one case did on one machine."""

    case: Case
    machine: str
    host: str
    status: Status
    reason: str = ""
    detail: str = ""  # wrong elements, or the output of a crash
    timing: Timing | None = None
    kernel: str = ""  # the code path that the implementation chose
    setup_ms: float | None = None
    cost_ms: float | None = None  # all the time spent on the case
    bytes: int | None = None
    operations: int | None = None


@dataclass(frozen=True)
class Launch:
    """How to start the process of one implementation."""

    name: str
    base: str  # the implementation that it runs: itself, unless this is a second build under another name
    python: str = ""
    env: tuple[tuple[str, str], ...] = ()
    library_path: str = ""


@dataclass(frozen=True)
class Host:
    """One worker's view of its computer."""

    name: str
    machine: str
    cpu: str
    isa: str
    cores: tuple[int, ...]
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Peaks:
    """What some number of a host's cores can do at best."""

    f32_gflops: float
    bf16_gflops: float
    int8_gops: float
    memory_gbs: float  # of a copy too large for the caches: bytes read plus bytes written
    noise: float  # relative spread of the f32 measurement's repeats


@dataclass(frozen=True)
class Probe:
    """A host's speed on fixed work, and the settings that make it noisy."""

    one_core: Peaks
    all_cores: Peaks
    governor: str | None
    turbo: bool | None
    load: float
    steal: float  # share of the time that the hypervisor gave to others


@dataclass(frozen=True)
class Revision:
    """The code under test."""

    name: str
    branch: str | None = None
    dirty: bool = False
    main_line: bool = True
    url: str | None = None  # of the repository's web pages
    # For an older commit of the main line: the Unix time at which the next one replaced it.
    replaced_at: float | None = None
    ancestors: tuple[str, ...] = ()  # off the main line: the merge base, then the commits before it


@dataclass(frozen=True)
class Thresholds:
    """The smallest changes that a batch wants findings for."""

    step: float = 0.05
    creep: float = 0.10  # against the pinned run
    pinned: int | None = None
