"""Whether a run may pass a CI gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ...records import Basis, Kind, RetestVerdict, Triage
from ...storage import runs
from ...storage.database import Database, Row
from ...storage.filters import Filter
from ...storage.findings import findings_query
from ...storage.read import queries
from ...units import counted
from .steps import MIN_POINTS
from .suspects import Expectation

# A level with few results and more noise than this may contain an unconfirmed step.
MAX_YOUNG_NOISE = 0.1


@dataclass(frozen=True)
class Gate:
    regressions: list[Row]
    doubts: list[str]  # why it could not judge


def open_regressions(database: Database, run: Row) -> list[Row]:
    """Those on the run's series. On the main line they hold every rerun until someone triages them."""
    where = Filter(main_line=True) if run["main_line"] else Filter(run=[run["run"]])
    answered = runs.answered(database, run["run"])
    return [
        row
        for row in database.rows(findings_query(where, [Kind.SLOWER, Kind.MISSING], [Triage.OPEN]))
        if row["series"] in answered and row["basis"] != Basis.PLAN
    ]


def judge_gate(database: Database, run: Row, judged: Mapping[int, Expectation], threshold: float) -> Gate:
    """`judged` are the series that had something to be compared with."""
    times = queries.times_of(database, run["run"])

    doubts = [] if times else ["nothing was timed"]
    if unjudged := [id for id in times if id not in judged]:
        hint = "" if run["main_line"] or run["baseline"] else "; sweep the merge base, or pass --baseline"
        doubts.append(f"no baseline for {counted(len(unjudged), 'timed case')}{hint}")
    retests = queries.retests_of(database, run["run"])
    undecided = [
        row
        for row in retests
        if row["verdict"] == RetestVerdict.INCONCLUSIVE
        and min(times[row["series_id"]], row["time_ms"] or math.inf)
        > row["expected_ms"] * (1 + 2 * threshold)
    ]
    if undecided:
        doubts.append(f"{counted(len(undecided), 'case')} looked slower twice, but not for certain")
    untested = judged.keys() - {row["series_id"] for row in retests}
    if hidden := sum(_may_hide(database, id, judged[id], times.get(id), threshold) for id in untested):
        doubts.append(f"{counted(hidden, 'case')} looked slower, against a few results that differ too much")
    return Gate(open_regressions(database, run), doubts)


def _may_hide(
    database: Database, series: int, expected: Expectation, time_ms: float | None, threshold: float
) -> bool:
    """Whether a short, noisy level may hide a slowdown. Old commits that are swept late can mix two levels
    into one, with so much noise that any time passes.
    """
    if not time_ms or expected.points >= 2 * MIN_POINTS or expected.noise <= MAX_YOUNG_NOISE:
        return False
    return time_ms > queries.times_of(database, expected.run, [series]).get(series, math.inf) * (
        1 + 2 * threshold
    )
