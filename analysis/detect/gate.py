"""Whether a run may pass a CI gate."""

import math
from collections import Counter
from dataclasses import dataclass

from ...records import Basis, Evidence, Kind, RetestVerdict, SpeedVerdict, Triage
from ...storage import runs
from ...storage.database import Database, Row
from ...storage.derived.findings import findings_query
from ...storage.filters import Filter
from ...storage.read import queries
from ...units import counted
from ..verdict import speed_verdict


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


def _later_fixed_regressions(database: Database, run: Row) -> list[Row]:
    """Those that an older commit has, though a newer one, which was swept before it, has recovered."""
    places, answered = runs.run_places(database), runs.answered(database, run["run"])
    if not run["main_line"] or max(places.values()) == run["ordered_at"]:
        return []
    query = findings_query(Filter(main_line=True), [Kind.SLOWER, Kind.MISSING], [Triage.FIXED])
    return [
        row
        for row in database.rows(query)
        if row["series"] in answered and row["basis"] != Basis.PLAN and row["fixed_in"]
        if places[row["run"]] <= run["ordered_at"] < places[row["fixed_in"]]
    ]


def judge_gate(database: Database, run: Row, threshold: float) -> Gate:
    columns = "series", "machine", "time_ms", "normalised_ms", "evidence", "ratio", "ratio_low", "ratio_high"
    retests = {row["series_id"]: row for row in queries.retests_of(database, run["run"])}
    timed: Counter[tuple[str, bool, bool]] = Counter()  # by machine, and whether judged and normalised
    undecided = []
    for row in queries.stream_results_of(database, run["run"], columns):
        if row["time_ms"]:
            timed[row["machine"], bool(row["evidence"]), bool(row["normalised_ms"])] += 1
            undecided += [row["evidence"]] * _may_be_slower(row, retests.get(row["series"]), threshold)
    doubts = [] if timed else ["nothing was timed"]

    # A case's first time cannot be a regression. But if all of a machine's cases are new, then its name or
    # the database is probably wrong.
    known = {machine for machine, is_judged, _ in timed if is_judged}
    if unjudged := sum(
        count
        for (machine, is_judged, is_normalised), count in timed.items()
        if not is_judged and not (is_normalised and machine in known)
    ):
        hint = "" if run["main_line"] or run["baseline"] else "; sweep the merge base, or pass --baseline"
        doubts.append(f"no baseline for {counted(unjudged, 'timed case')}{hint}")

    if unexplained := undecided.count(Evidence.UNCHANGED):
        doubts.append(
            f"{counted(unexplained, 'case')} took far longer with the same code and libraries; "
            "the cause is the host, or an input that is not recorded"
        )
    if others := len(undecided) - unexplained:
        doubts.append(f"{counted(others, 'case')} looked slower, but not for certain")
    return Gate(open_regressions(database, run) + _later_fixed_regressions(database, run), doubts)


def _may_be_slower(result: Row, retest: Row | None, threshold: float) -> bool:
    """Whether it looked slower by twice the threshold, and got no verdict."""
    ratios, pair = [], (result["ratio"], result["ratio_low"], result["ratio_high"])
    if result["ratio"] and speed_verdict(*pair, threshold) is SpeedVerdict.INCONCLUSIVE:
        ratios.append(result["ratio"])
    if retest and retest["verdict"] == RetestVerdict.INCONCLUSIVE:
        ratios.append(min(result["time_ms"], retest["time_ms"] or math.inf) / retest["expected_ms"])
    return max(ratios, default=1) > 1 + 2 * threshold
