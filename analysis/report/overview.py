"""The current state of a batch: its latest run, open findings and trends."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from ...storage import runs, schema
from ...storage.database import Database, Row
from ...storage.derived.findings import open_regressions_of_batch
from ...storage.derived.levels import read_trends
from ...storage.filters import EVERYTHING, Filter
from ..detect.groups import FindingGroup, groups_of
from .content import nightlies

TREND_RUNS = 90
READ_FINDINGS = 2000
OVERDUE = 1.25  # of the usual time between runs, which is taken to be a day at least


@dataclass(frozen=True)
class Overview:
    latest: Row
    overdue_by: timedelta | None
    open_findings: int
    groups: list[FindingGroup]  # of open regressions: the latest run's first, and the worst first
    trends: list[Row]  # `change` since the run before, and `total_change` since the first

    @property
    def coverage(self) -> float:
        return float(self.latest["results"] / max(self.latest["planned"] or self.latest["results"], 1))


def batch_names(database: Database) -> list[str]:
    """The batch that has run most often of late comes first: that is the nightly."""
    ended = runs.list_runs(database, schema.HAS_ENDED, limit=500)
    whole = [
        row["batch"]
        for row in ended
        if row["main_line"] and not row["filtered"] and row["origin"] != "import"
    ][:30]
    return sorted(dict.fromkeys(row["batch"] for row in ended), key=lambda name: -whole.count(name))


def overdue_by(starts: Sequence[datetime], now: datetime) -> timedelta | None:
    """`starts` are a batch's latest runs, newest first."""
    gaps = [later - earlier for later, earlier in pairwise(starts[:10])]
    usual = max(statistics.median_low(gaps) if gaps else timedelta(0), timedelta(days=1))
    return now - starts[0] - usual if now - starts[0] > OVERDUE * usual else None


def overview(database: Database, batch: str) -> Overview:
    """Only whole runs on the main line stand for a batch. Until it has one, its latest run is shown."""
    history = nightlies(database, batch, EVERYTHING, TREND_RUNS)
    latest = history[0] if history else runs.find_run(database, batch)
    starts = [
        row["started"]
        for row in (*runs.running(database), *history)
        if row["batch"] == batch and row["main_line"] and not row["filtered"]
    ]
    findings, count = open_regressions_of_batch(database, latest, READ_FINDINGS)
    groups = groups_of(findings)
    groups.sort(
        key=lambda one: all(latest["run"] not in (row["run"], row["found_in"]) for row in one.findings)
    )
    overdue = overdue_by(starts, datetime.now(UTC)) if starts and latest["origin"] != "import" else None
    trends = read_trends(database, Filter(since=history[-1]["started"], main_line=True)) if history else []
    return Overview(latest, overdue, count, groups, _chained(trends))


def _chained(trends: Sequence[Row]) -> list[Row]:
    totals: dict[tuple[str, str, str], float] = defaultdict(float)
    chained = []
    for row in trends:
        key = row["machine"], row["driver"], row["impl"]
        totals[key] += row["change"]
        chained.append(row | {"change": math.expm1(row["change"]), "total_change": math.expm1(totals[key])})
    return chained
