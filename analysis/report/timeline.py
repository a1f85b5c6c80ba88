"""Series laid out for drawing: their results, levels and changes of environment."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from ...records import Level
from ...storage.database import Database, Row
from ...storage.derived.levels import read_levels
from ...storage.filters import Filter
from ...storage.read import hosts, queries
from ..detect.context import circumstances, differences

BAND_DEVIATIONS = 2


def timeline(database: Database, series: Sequence[int], with_run: int | None = None) -> list[Row]:
    """The main line's results, and those of `with_run` even if it is off it.

    Each has its level (`level_run`, `level_ms`, `band_low_ms`, `band_high_ms`), the size of any `step`
    that it opens, and what has `changed` in its environment since the result before.
    """
    every = list(queries.history(database, Filter(series=series)))
    rows = [row for row in every if row["main_line"] or row["run"] == with_run] or every
    levels = read_levels(database, series)
    environments = hosts.environments(database, {row["run"] for row in rows}, {row["host"] for row in rows})
    points = []
    for id, group in groupby(rows, itemgetter("series")):
        starts, before = {level.run: level for level in levels[id]}, None
        level: Level | None = None
        for row in group:
            step = starts[row["run"]].time_ms / level.time_ms - 1 if level and row["run"] in starts else None
            level, now = starts.get(row["run"], level), circumstances(row, environments)
            width = math.exp(BAND_DEVIATIONS * level.noise) if level else 1
            row |= {"level_run": level and level.run, "level_ms": level and level.time_ms, "step": step}
            row["band_low_ms"] = level and level.time_ms / width
            row["band_high_ms"] = level and level.time_ms * width
            points.append(row | {"changed": "; ".join(differences(before, now)) if before else ""})
            before = now if row["main_line"] else before
    return points
