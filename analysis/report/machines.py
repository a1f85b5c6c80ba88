"""How steady hosts are, and where a run's cases stand against their peaks."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from ...storage.database import Database, Row
from ...storage.filters import Filter
from ...storage.read import queries

RECENT_PROBES = 30
MAX_POINTS = 2000


def host_summaries(probes: Sequence[Row]) -> list[Row]:
    """Each host's latest probe, with the `scatter` of its recent ones. `probes` come newest first."""
    by_host = defaultdict(list)
    for row in probes:
        by_host[row["machine"], row["host"]].append(row)
    summaries = []
    for _, rows in sorted(by_host.items()):
        speeds = [row["f32_gflops"] for row in rows[:RECENT_PROBES]]
        summaries.append(
            rows[0]
            | {"scatter": statistics.stdev(speeds) / statistics.fmean(speeds) if len(speeds) > 1 else None}
        )
    return summaries


def roofline_points(database: Database, run: int, machine: str, threads: int) -> list[Row]:
    """The cases that count operations, thinned evenly if there are very many."""
    columns = ("driver", "problem", "impl", "time_ms", "bytes", "operations")
    rows = queries.results_of(database, run, columns, Filter(machine=[machine], threads=[threads]))
    points = [
        row
        | {"intensity": row["operations"] / row["bytes"], "gops": row["operations"] / row["time_ms"] / 1e6}
        for row in rows
        if row["operations"] and row["bytes"] and row["time_ms"]
    ]
    return points[:: 1 + len(points) // MAX_POINTS]
