"""Whether a run may pass a CI gate."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ..records import Basis, Kind, Triage, Verdict
from ..storage import queries, runs
from ..storage.database import Database, Row
from ..storage.filters import Filter
from ..storage.findings import findings_query
from ..units import counted


@dataclass(frozen=True)
class Gate:
    regressions: list[Row]
    doubts: list[str]  # why it could not judge


def open_regressions(database: Database, run: Row) -> list[Row]:
    """Of the run's series. On the main line they stand until someone triages them, through any rerun."""
    where = Filter(main_line=True) if run["main_line"] else Filter(run=[run["run"]])
    answered = runs.answered(database, run["run"])
    return [
        row
        for row in database.rows(findings_query(where, [Kind.SLOWER, Kind.MISSING], [Triage.OPEN]))
        if row["series"] in answered and row["basis"] != Basis.PLAN
    ]


def judge_gate(database: Database, run: Row, judged: Collection[int], threshold: float) -> Gate:
    """`judged` are the series that had something to be compared with."""
    times = {
        row["series"]: row["time_ms"]
        for row in queries.results_of(database, run["run"], ("series", "time_ms"))
    }
    timed = [id for id, time_ms in times.items() if time_ms]
    doubts = [] if timed else ["nothing was timed"]
    if unjudged := [id for id in timed if id not in judged]:
        hint = "" if run["main_line"] or run["baseline"] else "; sweep the merge base, or pass --baseline"
        doubts.append(f"no baseline for {counted(len(unjudged), 'timed case')}{hint}")
    undecided = [
        row
        for row in queries.retests_of(database, run["run"])
        if row["verdict"] == Verdict.INCONCLUSIVE
        and min(times[row["series_id"]], row["time_ms"] or math.inf)
        > row["expected_ms"] * (1 + 2 * threshold)
    ]
    if undecided:
        doubts.append(f"{counted(len(undecided), 'case')} looked slower twice, but not for certain")
    return Gate(open_regressions(database, run), doubts)
