"""What passes between a runner process and its parent."""

from dataclasses import dataclass
from enum import Enum, auto

from opsweep.records import FAILING, Cause, Round, Status, Waiver


@dataclass(frozen=True)
class Window:
    """How long one round lasts."""

    seconds: float = 0.005
    min_calls: int = 3
    exact_calls: int = 0  # if set, this replaces `seconds` and `min_calls`


@dataclass(frozen=True)
class Visit:
    """A request to prepare a case once, and to check it, time one round of it, or both."""

    problem: str
    check: bool
    window: Window | None = None  # None leaves the case untimed
    cache: str = "none"
    digest: int | None = None  # of the outputs that an earlier visit checked against the reference
    timeout: float = 300.0


@dataclass(frozen=True)
class Outcome:
    """What one visit found."""

    status: Status
    reason: str = ""
    detail: str = ""
    errors: int = 0  # wrong elements, out of `total`
    total: int = 0
    error: float | None = None
    waivers: tuple[Waiver, ...] = ()
    round: Round | None = None
    slowest_ms: float = 0.0
    calibration_ms: float | None = None
    digest: int | None = None
    kernel: str = ""
    setup_ms: float | None = None
    cost_ms: float = 0.0
    read_bytes: int = 0
    written_bytes: int = 0
    operations: int = 0
    cause: Cause | None = None
    corrupted: bool = False  # memory was damaged, so the process cannot be trusted with another case


@dataclass(frozen=True)
class KnownFault:
    """A runner sends this before it runs a listed problem, which it may not survive."""

    reason: str

    def applied_to(self, outcome: Outcome) -> Outcome:
        if outcome.status not in FAILING:
            return outcome
        return Outcome(
            Status.UNSUPPORTED,
            f"{Cause.KNOWN_FAULT}: {self.reason}",
            f"{outcome.status}: {outcome.reason}\n{outcome.detail}".strip(),
            waivers=outcome.waivers,
            kernel=outcome.kernel,
            cost_ms=outcome.cost_ms,
            cause=Cause.KNOWN_FAULT,
            corrupted=outcome.corrupted,
        )


@dataclass(frozen=True)
class Setup:
    """The first message to a runner. It answers with its libraries' versions, or with why it cannot start."""

    implementation: str
    plugins: tuple[str, ...]
    threads: int
    jit_cache: str  # empty without plugins
    waivers: tuple[Waiver, ...] = ()


class Signal(Enum):
    PROBE = auto()  # to the runner: measure the host's peaks
    COMPILING = auto()  # from the runner: pause the case's deadline until COMPILED
    COMPILED = auto()
