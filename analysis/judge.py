"""Turn ended runs into stored findings. The CLI, the gate and the dashboard all read what this stores."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from ..records import Basis, Finding, Kind, Level, Status, Thresholds, Triage, Verdict
from ..storage import queries, runs
from ..storage.database import Database, Row
from ..storage.findings import Stored, add_findings, read_stored, remove_findings, revise_findings
from ..storage.levels import TrendKey, read_levels, write_levels, write_trends
from ..storage.tracks import Track, main_line, read_tracks
from .context import also_changed, regroup
from .reconcile import Changes
from .series import (
    MEDIAN_ERROR,
    USUAL_NOISE,
    WINDOW,
    judge_creep,
    judge_statuses,
    judge_times,
    status_points,
    step_finding,
    usable_points,
    with_recovery,
)

CALM_SWEEP = 100  # series; in a larger sweep each step needs more evidence, so that false ones stay as rare


def analyse(database: Database) -> list[int]:
    """Analyse every run that has ended and not been analysed, and return their numbers."""
    with database.sole_analyst():
        waiting = runs.awaiting_analysis(database)
        if not waiting:
            return []
        series, history = queries.all_series(database), main_line(database)
        on_main = [run for run in waiting if run["main_line"]]
        new = [run["id"] for run in on_main]
        touched = runs.answered(database, *new)
        # What an import brings belongs to its own nights. What a sweep finds is news of that sweep.
        found_in = new[-1] if new and (len(new) == 1 or on_main[-1]["origin"] == "sweep") else None
        if [run["id"] for run in history[len(history) - len(new) :]] != new:  # they have come out of order
            _analyse_history(database, series, history, touched, found_in)
        elif new:
            _analyse_latest(database, series, history, touched, set(new), found_in)
        for run in waiting:
            if run["origin"] != "import":
                _analyse_alone(database, series, run)
        with database.write() as connection:
            runs.mark_analysed(connection, [run["id"] for run in waiting])
    return [run["id"] for run in waiting]


def reanalyse(database: Database, ids: Collection[int] | None = None) -> None:
    """Judge some series, or all, afresh from all of their history. Triage survives."""
    with database.sole_analyst():
        series = queries.all_series(database)
        _analyse_history(database, series, main_line(database), series if ids is None else ids, None)


def _caution(count: int) -> float:
    """Bonferroni's correction, on the scale of twice a log likelihood."""
    return 2 * math.log(max(count / CALM_SWEEP, 1))


def _trend_key(row: Row) -> TrendKey:
    return row["machine_id"], row["driver"], row["impl"]


@dataclass
class _Trends:
    """For each machine, driver and implementation: the sum and the count of log changes, by run."""

    size: int
    totals: dict[TrendKey, np.ndarray] = field(default_factory=dict)

    def add(self, key: TrendKey, track: Track) -> None:
        run_ids, logs, _ = usable_points(track, None)
        changes = logs[1:] - logs[:-1]
        for run, verdict in track.verdicts.items():
            if verdict is Verdict.HOST and run in run_ids[1:]:
                changes[run_ids.index(run) - 1] = 0
        if key not in self.totals:
            self.totals[key] = np.zeros((2, self.size))
        later = np.array(run_ids[1:], np.intp)
        self.totals[key][0, later] += changes
        self.totals[key][1, later] += 1

    def means(self, only: Collection[int] | None) -> dict[TrendKey, dict[int, tuple[float, int]]]:
        return {
            key: {
                int(run): (float(sums[run] / counts[run]), int(counts[run]))
                for run in np.flatnonzero(counts)
                if only is None or run in only
            }
            for key, (sums, counts) in self.totals.items()
        }


def _save(
    database: Database,
    changes: Changes,
    found_in: int | None,
    levels: Mapping[int, list[Level]],
    *,
    whole: bool = False,
) -> set[int]:
    """Returns the runs whose groups are out of date."""
    also = also_changed(database, [finding for finding, _ in changes.new])
    with database.write() as connection:
        write_levels(connection, levels, whole=whole)
        remove_findings(connection, changes.removed)
        revise_findings(connection, changes.revised)
        add_findings(
            connection, [(*pair, text) for pair, text in zip(changes.new, also, strict=True)], found_in
        )
    return {finding.run for finding, _ in changes.new} | {
        new.run for old, new in changes.revised if new.run != old.finding.run
    }


def _on_main_line(stored: Sequence[Stored]) -> list[Stored]:
    return [old for old in stored if old.main_line and old.finding.basis is not Basis.PLAN]


def _window(history: Sequence[Row], new: Collection[int]) -> list[int]:
    """The new runs at the end of history, the last runs before them, and the last of each of their
    batches.
    """
    earlier, runs_read = history[: -len(new)], set(new)
    for batch in (None, *{row["batch"] for row in history[-len(new) :]}):
        runs_read.update([row["id"] for row in earlier if batch in (None, row["batch"])][-WINDOW:])
    return [row["id"] for row in history if row["id"] in runs_read]


def _statuses(
    database: Database, history: Sequence[Row], track: Track, broken: Sequence[Finding]
) -> list[tuple[int, Status]]:
    """Only a check clears a wrong answer. An old finding does not say if it was one, but its results do."""
    points = status_points(track, broken)
    is_old = any(one.kind is Kind.FAILING and one.run not in track.runs for one in broken)
    if is_old and any(status is Status.UNCHECKED for _, status in points):
        [[track]] = read_tracks(database, [track.series], [row["id"] for row in history], whole=True)
        return status_points(track, broken)
    return points


def _analyse_latest(
    database: Database,
    series: Mapping[int, Row],
    history: Sequence[Row],
    ids: Collection[int],
    new: Set[int],
    found_in: int | None,
) -> None:
    """Judge the runs at the end of history from a window and the stored levels, however long history is."""
    window, caution = _window(history, new), _caution(len(ids))
    thresholds = {row["id"]: Thresholds(**row["thresholds"]) for row in history if row["id"] in new}
    pinned = _Pinned.read(database, history, thresholds[history[-1]["id"]])
    trends, stale = _Trends(max(window) + 1), set()

    for tracks in read_tracks(database, list(ids), window, whole=False):
        some = [track.series for track in tracks]
        old_levels, stored = read_levels(database, some, latest_only=not pinned), read_stored(database, some)
        changes, new_levels = Changes(), {}
        for track in tracks:
            earlier, known = old_levels[track.series], _on_main_line(stored[track.series])
            standing = [old.finding for old in known if not old.finding.fixed_in]
            threshold = thresholds[int(track.runs[-1])].step
            levels, found = judge_times(track, earlier[-1] if earlier else None, threshold, caution)
            if pinned and not found:
                found = pinned.creep(track, [*earlier[:-1], *levels], standing)
            found = [with_recovery(one, track, levels, threshold) for one in found]
            found += [now for one in standing if (now := with_recovery(one, track, levels, threshold)) != one]
            broken = [
                one for one in standing if one.kind in (Kind.FAILING, Kind.MISSING) and one.run not in new
            ]
            points = _statuses(database, history, track, broken)
            found += [
                one for one in judge_statuses(track.series, points) if one.run in new or one.fixed_in in new
            ]
            changes.merge(found, known, {})  # these steps are new, or are stored ones in their own place
            if levels:
                new_levels[track.series] = levels
            trends.add(_trend_key(series[track.series]), track)
        stale |= _save(database, changes, found_in, new_levels)
    with database.write() as connection:
        write_trends(connection, trends.means(new), new)
    regroup(database, stale, series)


@dataclass(frozen=True)
class _Pinned:
    """The run that a batch measures creep against."""

    run: int
    times: Mapping[int, float]  # by series
    later: Collection[int]  # the runs after it
    threshold: float
    tonight: int

    @staticmethod
    def read(database: Database, history: Sequence[Row], thresholds: Thresholds) -> "_Pinned | None":
        if not thresholds.pinned:
            return None
        order = [row["id"] for row in history]
        later = order[order.index(thresholds.pinned) + 1 :] if thresholds.pinned in order else order
        rows = queries.results_of(database, thresholds.pinned, ("series", "time_ms"))
        times = {row["series"]: row["time_ms"] for row in rows if row["time_ms"]}
        return _Pinned(thresholds.pinned, times, set(later), thresholds.creep, order[-1])

    def creep(self, track: Track, levels: Sequence[Level], standing: Sequence[Finding]) -> list[Finding]:
        if track.series not in self.times:
            return []
        told = [one for one in standing if one.basis is Basis.PINNED and one.last_good_run == self.run]
        explained = sum(level.jump for level in levels if level.run in self.later)
        explained += sum(math.log1p(one.change or 0) for one in told)
        found = judge_creep(track, (self.run, self.times[track.series]), explained, self.threshold)
        return [found] if found and found.run == self.tonight else []


def _analyse_history(
    database: Database,
    series: Mapping[int, Row],
    history: Sequence[Row],
    touched: Collection[int],
    found_in: int | None,
) -> None:
    # A trend is a mean over series, so all that share one are read.
    keys = {_trend_key(series[id]) for id in touched if id in series}
    ids = [id for id, row in series.items() if _trend_key(row) in keys]
    thresholds = {row["id"]: Thresholds(**row["thresholds"]).step for row in history}
    trends, stale, caution = _Trends(max(thresholds, default=0) + 1), set(), _caution(len(ids))
    trends.totals = {key: np.zeros((2, trends.size)) for key in keys}

    for tracks in read_tracks(database, ids, list(thresholds), whole=True):
        stored = read_stored(database, [track.series for track in tracks])
        changes, new_levels = Changes(), {}
        for track in tracks:
            trends.add(_trend_key(series[track.series]), track)
            if track.series not in touched:
                continue
            threshold = thresholds[int(track.runs[-1])]
            levels, found = judge_times(track, None, threshold, caution)
            found = [with_recovery(one, track, levels, threshold) for one in found]
            found += judge_statuses(track.series, status_points(track))
            places = {run: place for place, run in enumerate(track.runs.tolist())} if found else {}
            unmatched = changes.merge(found, _on_main_line(stored[track.series]), places)
            changes.removed += [
                old.id for old in unmatched if old.finding.basis is Basis.HISTORY and not old.by_hand
            ]
            new_levels[track.series] = levels
        stale |= _save(database, changes, found_in, new_levels, whole=True)
    with database.write() as connection:
        write_trends(connection, trends.means(None), None)
    regroup(database, stale, series)


def _analyse_alone(database: Database, series: Mapping[int, Row], run: Row) -> None:
    """The findings that need no history: planned cases with no answer, and changes from a baseline."""
    plan, answered = runs.stored_plan(database, run["id"]), runs.answered(database, run["id"])
    unanswered = (set(plan.series) - answered) & series.keys() if plan else set()
    found = [Finding(id, Kind.MISSING, Basis.PLAN, run["id"]) for id in sorted(unanswered)]
    if run["baseline_id"] or not run["main_line"]:
        found += _against_baseline(database, run)

    changes = Changes()
    stored = read_stored(database, answered | unanswered)
    for id in answered & stored.keys():
        for old in stored[id]:
            if old.finding.basis is Basis.PLAN and old.finding.run == run["id"]:
                changes.removed.append(old.id)  # the run has been resumed
            elif (
                old.finding.basis is Basis.PLAN
                and not old.finding.fixed_in
                and run["main_line"]
                and old.main_line
            ):
                changes.revise(old, replace(old.finding, fixed_in=run["id"]))
    for one in found:
        if not any(_tells_the_same(old, one, run["main_line"]) for old in stored[one.series]):
            changes.add(one, stored[one.series], state=_settled_on_branch(stored[one.series], one, run))
    regroup(database, _save(database, changes, run["id"], {}), series)


def _settled_on_branch(stored: Sequence[Stored], new: Finding, run: Row) -> Triage | None:
    """A change that was called expected on a branch is so in that branch's later runs too, if it has not
    grown.
    """
    is_settled = any(
        old.state is Triage.EXPECTED
        and not old.main_line
        and old.finding.kind is new.kind
        and old.branch == (run["branch"] or run["revision"])
        and (new.change or 0) <= (old.finding.change or 0) + Thresholds(**run["thresholds"]).step
        for old in stored
    )
    return Triage.EXPECTED if is_settled and not run["main_line"] else None


def _tells_the_same(old: Stored, new: Finding, on_main_line: bool) -> bool:
    facts = old.finding
    if (facts.kind, facts.run) == (new.kind, new.run):
        return True
    is_alike = (facts.kind, facts.basis, facts.last_good_run) == (new.kind, new.basis, new.last_good_run)
    return is_alike and on_main_line and old.main_line and not facts.fixed_in


def _against_baseline(database: Database, run: Row) -> list[Finding]:
    baseline, columns = run["baseline_id"], ("series", "status", "time_ms")
    now = {row["series"]: row for row in queries.results_of(database, run["id"], columns)}
    confirmed = [
        row for row in queries.retests_of(database, run["id"]) if row["verdict"] == Verdict.CONFIRMED
    ]
    levels = read_levels(database, [row["series_id"] for row in confirmed], latest_only=True)
    found = []
    for row in confirmed:
        id = row["series_id"]
        error = MEDIAN_ERROR * (levels[id][-1].noise if levels[id] else USUAL_NOISE)
        found.append(
            step_finding(
                id, Basis.BASELINE, (baseline, run["id"]), (row["expected_ms"], now[id]["time_ms"]), error
            )
        )
    if run["main_line"]:
        return found  # its own history has judged the statuses
    before = defaultdict(list)
    for row in queries.results_of(database, baseline, columns) if baseline else []:
        before[row["series"]].append((baseline, Status(row["status"])))
    for id, row in now.items():
        points = [*before[id], (run["id"], Status(row["status"]))]
        found += [one for one in judge_statuses(id, points, Basis.BASELINE) if one.run == run["id"]]
    return found
