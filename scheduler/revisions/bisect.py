"""Find the commit behind a finding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...analysis.detect.intervals import MIN_ROUNDS
from ...errors import InputError, Unavailable
from ...records import FAILING, SOLVED, Case, Cause, Kind, Mode, Result
from ...units import duration, short_revision
from .compare import RevisionBench

# The good and the bad end must differ by this much, for a commit's time to show which of them it is like.
MIN_CONTRAST = math.log(1.025)


def search(commits: Sequence[str], shows_change: Callable[[str], bool | None]) -> list[str]:
    """The first commit that shows the change, preceded by any skipped commits that may have caused it.

    `shows_change` gives None to skip one. The last of `commits` shows it; the parent of the first does not.
    """
    good, bad, skipped = -1, len(commits) - 1, set()
    while left := [index for index in range(good + 1, bad) if index not in skipped]:
        index = left[len(left) // 2]
        changed = shows_change(commits[index])
        if changed is None:
            skipped.add(index)
        elif changed:
            bad = index
        else:
            good = index
    return list(commits[good + 1 : bad + 1])


def bisect(bench: RevisionBench, case: Case, kind: Kind, good: str) -> list[str]:
    """Between `good` and the bench's own revision. Both ends are measured first, to see that they differ."""
    ends = [bench.repository.commit(good), bench.commit]
    if not (commits := bench.repository.between(*ends)):
        raise InputError(
            f"no commit lies after {short_revision(ends[0])} and up to {short_revision(ends[1])}"
        )
    timeout = max((one.timeout for one in bench.cases if one.problem == case.problem), default=case.timeout)
    case = replace(case, mode=Mode.BOTH, timeout=timeout)
    test = (_by_time if kind in (Kind.SLOWER, Kind.FASTER) else _by_status)(bench, case, kind, ends)

    def shows_change(commit: str) -> bool | None:
        changed, evidence = test(commit)
        word = {None: "skipped", True: "changed", False: "as before"}[changed]
        bench.observer.say(f"{short_revision(commit)} {word}: {evidence}")
        return changed

    return search(commits, shows_change)


CommitTest = Callable[[str], tuple[bool | None, str]]  # whether it shows the change, and the evidence


def _measure(bench: RevisionBench, case: Case, commits: Sequence[str], rounds: int) -> list[Result]:
    return [side[0] for side in bench.measure([case], commits, rounds)]


def _describe(result: Result) -> str:
    return duration(result.timing.time_ms) if result.timing else f"{result.status} ({result.reason})"


def _not_reproduced(ends: Sequence[str], results: Sequence[Result]) -> Unavailable:
    told = " and ".join(
        f"{short_revision(commit)} gives {_describe(result)}"
        for commit, result in zip(ends, results, strict=True)
    )
    return Unavailable(
        f"the finding does not show here: {told}. Its cause may be the host, a library, "
        "or code that the plugin imports from outside the commit, such as an installed copy."
    )


def _by_status(bench: RevisionBench, case: Case, kind: Kind, ends: Sequence[str]) -> CommitTest:
    def changed(result: Result) -> bool | None:
        if result.cause is Cause.CANNOT_RUN:
            return None
        if kind is Kind.FAILING:
            return result.status in FAILING
        return (result.status in SOLVED) == (kind is Kind.RECOVERED)

    def test(commit: str) -> tuple[bool | None, str]:
        result = _measure(bench, case, [commit], 1)[0]
        return changed(result), f"{result.status} {result.reason}".strip()

    results = _measure(bench, case, ends, 1)
    if list(map(changed, results)) != [False, True]:
        raise _not_reproduced(ends, results)
    return test


def _by_time(bench: RevisionBench, case: Case, kind: Kind, ends: Sequence[str]) -> CommitTest:
    def logs(results: Sequence[Result]) -> list[float] | None:
        sign = 1 if kind is Kind.SLOWER else -1
        times = [sign * math.log(result.timing.time_ms) for result in results if result.timing]
        return times if len(times) == len(results) else None

    def test(commit: str) -> tuple[bool | None, str]:
        """Both ends are timed again beside it, so that a drift of the host cancels out."""
        for rounds in (MIN_ROUNDS, 2 * MIN_ROUNDS + 1):
            results = _measure(bench, case, [ends[0], commit, ends[1]], rounds)
            if not (times := logs(results)):
                return None, _describe(results[1])
            position = (times[1] - times[0]) / max(times[2] - times[0], MIN_CONTRAST)
            if abs(position - 0.5) > 0.2:
                break
        return (
            position > 0.5,
            f"{_describe(results[1])}, between {_describe(results[0])} and {_describe(results[2])}",
        )

    results = _measure(bench, case, ends, MIN_ROUNDS)
    if not (times := logs(results)) or times[1] - times[0] < MIN_CONTRAST:
        raise _not_reproduced(ends, results)
    return test
