"""benchdnn's status lines and summary."""

from collections import Counter
from dataclasses import dataclass, field

from ...records import FAILING, Cause, Status
from ...scheduler.worker.runner.messages import Outcome

SHOWN_FAILURES = 10
UNTIMED_WORDS = {"R": "EXECUTED", "I": "INITIALIZED"}
COUNTED_AS = {Status.INVALID: "skipped", Status.UNSUPPORTED: "skipped", Status.MISTRUSTED: "mistrusted"}
SKIP_REASONS: dict[Cause | None, str] = {
    Cause.DATA_TYPE: "Data type not supported",
    Cause.MEMORY: "Not enough RAM",
    Cause.IMPL_FILTER: "Skip-impl option hit",
}


def status_text(outcome: Outcome, mode: str) -> str:
    """A status in benchdnn's words. Our own reason follows on a line of its own."""
    if outcome.status in FAILING:
        return f"FAILED (errors:{outcome.errors} total:{outcome.total})" if outcome.total else "FAILED"
    if outcome.status is Status.INVALID:
        return "SKIPPED (Invalid case)"
    if outcome.status is Status.UNSUPPORTED:
        return f"SKIPPED ({SKIP_REASONS.get(outcome.cause, 'Case not supported')})"
    return "MISTRUSTED" if outcome.status is Status.MISTRUSTED else UNTIMED_WORDS.get(mode, "PASSED")


@dataclass
class Totals:
    counts: Counter[str] = field(default_factory=Counter)
    kernels: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    fastest_ms: float = 0.0
    mean_ms: float = 0.0
    setup_ms: float = 0.0
    timed: bool = False

    def add(self, outcome: Outcome, line: str) -> None:
        failed = outcome.status in FAILING
        self.counts["failed" if failed else COUNTED_AS.get(outcome.status, "passed")] += 1
        self.setup_ms += outcome.setup_ms or 0.0
        if failed:
            self.failures.append(line)
        if outcome.kernel:
            self.kernels[outcome.kernel] += 1
        if outcome.round:
            self.fastest_ms += outcome.round.fastest_ms
            self.mean_ms += outcome.round.mean_ms

    def summary(self, seconds: float, wanted: str) -> list[str]:
        rule, lines = "=" * 60, []
        if self.kernels and "no-impl" not in wanted:
            width, total = max(map(len, self.kernels)), self.kernels.total()
            rows = [
                f"{name:>{width}} : {count} ({count / total:.0%})"
                for name, count in self.kernels.most_common()
            ]
            title = "= Implementation statistics (--summary=no-impl to disable) ="
            lines += [rule, title, rule, *(f"| {row:<56} |" for row in rows), rule]
        if self.failures and "no-failures" not in wanted:
            title = "= Failed cases summary (--summary=no-failures to disable) ="
            lines += [rule, title, rule, *self.failures[:SHOWN_FAILURES], rule]
        kinds = ("passed", "skipped", "mistrusted", "unimplemented", "invalid_arguments", "failed", "listed")
        lines.append(
            " ".join([f"tests:{self.counts.total()}", *(f"{kind}:{self.counts[kind]}" for kind in kinds)])
        )
        if self.timed:
            lines.append(f"total perf: min(ms):{self.fastest_ms:g} avg(ms):{self.mean_ms:g}")
        setup = self.setup_ms / 1e3
        return [*lines, f"total: {seconds:.2f}s; create_prim: {setup:.2f}s ({setup / seconds:.0%});"]
