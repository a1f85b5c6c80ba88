"""One case on one machine, from its first visit to its result."""

from dataclasses import dataclass, field

from ...analysis.detect.intervals import MIN_ROUNDS, summarise
from ...records import SOLVED, Case, Host, Launch, Mode, Result, Status, Thresholds
from ..worker.code import Package
from ..worker.messages import Assignment
from ..worker.runner.messages import Outcome, Visit, Window

# Many short rounds see more of a host's drift than a few long ones, for the same cost. Eight are
# also the fewest whose interval survives one stalled round, which a retest needs.
USUAL_ROUNDS = 8
MAX_ROUNDS = 11
# Pairs of (ms, rounds): a case that has cost this much stops after this many rounds, even if it is noisy.
COST_LIMITS = ((60_000, 3), (10_000, MIN_ROUNDS))


@dataclass(frozen=True, slots=True)
class Control:
    """The code that a case is timed beside."""

    launch: Launch
    package: Package


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """A case to run on one machine class."""

    case: Case
    machine: str
    launch: Launch
    package: Package
    host: str | None = None  # the preferred host
    only_on_host: bool = False  # if that host is gone, drop the job rather than move it
    cost_ms: float | None = None  # how long the case took in its previous run
    min_rounds: int = USUAL_ROUNDS
    max_rounds: int = MAX_ROUNDS
    control: Control | None = None
    threshold: float = Thresholds.step  # a pair is sampled until its verdict at this threshold is in


@dataclass(slots=True, eq=False)
class Measurement:
    job: Job
    host: Host
    outcomes: list[Outcome] = field(default_factory=list)

    def next_assignment(self) -> Assignment:
        case = self.job.case
        window = None if case.mode is Mode.CHECK else Window()
        digest = self.outcomes[-1].digest if self.outcomes else None
        visit = Visit(case.problem, case.mode is not Mode.PERF, window, case.cache, digest, case.timeout)
        return Assignment(self.job.launch, self.job.package.code, case.threads, visit)

    @property
    def cost_ms(self) -> float:
        return sum(outcome.cost_ms for outcome in self.outcomes)

    @property
    def is_done(self) -> bool:
        rounds = [outcome.round for outcome in self.outcomes if outcome.round]
        if len(rounds) < len(self.outcomes) or len(rounds) >= self.job.max_rounds:
            return True
        if any(self.cost_ms > cost_ms and len(rounds) >= count for cost_ms, count in COST_LIMITS):
            return True
        return len(rounds) >= self.job.min_rounds and not summarise(rounds).noisy

    @property
    def progress(self) -> float:
        return min(len(self.outcomes) / USUAL_ROUNDS, 0.9)

    def result(self) -> Result:
        first, last = self.outcomes[0], self.outcomes[-1]
        verdict = first if last.status in SOLVED else last  # later visits only repeat the first one's answer
        rounds = [outcome.round for outcome in self.outcomes if outcome.round]
        calibrations = [outcome.calibration_ms for outcome in self.outcomes if outcome.calibration_ms]
        timing = summarise(rounds, calibrations) if rounds and last.status in SOLVED else None
        return Result(
            self.job.case,
            self.job.machine,
            self.host.name,
            Status(verdict.status),
            verdict.reason,
            verdict.detail,
            timing,
            first.kernel,
            first.setup_ms,
            self.cost_ms,
            (first.read_bytes + first.written_bytes) or None,
            first.operations or None,
            verdict.cause,
            verdict.error,
            first.waivers,
        )
