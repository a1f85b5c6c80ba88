"""Compare two runs, implementations, machines or revisions, case by case."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

from ..errors import InputError, quoted, unknown
from ..records import Evidence, SpeedVerdict, Thresholds
from ..storage import runs
from ..storage.database import Database, Row
from ..storage.filters import EVERYTHING, Filter, option_values
from ..storage.read import hosts, queries
from .models import compare_models
from .verdict import speed_verdict

SIDES = ("run", "impl", "machine")
VERDICTS = ("slower", "faster", "same", "inconclusive")
CASE = ("driver", "problem", "impl", "threads", "cache", "statistic", "machine")
DESCRIPTION = (*CASE, "series", "labels")
OUTCOME = ("status", "time_ms", "low_ms", "high_ms")
PAIR = ("run", "evidence", "control_run", "ratio", "ratio_low", "ratio_high")
MIN_MARGIN = 0.005  # of a result whose rounds happen to agree closely
UNKNOWN_MARGIN = 0.02  # of a result with no interval, or of a single round


@dataclass(frozen=True)
class Comparison:
    before: str  # what each side is
    after: str
    pairs: list[Row]  # the cases on both sides, the most slowed first
    only_before: int
    only_after: int
    notices: Sequence[str] = ()  # about hosts that were unusually slow or fast in either run

    @cached_property
    def changes(self) -> list[float]:
        return [pair["change"] for pair in self.pairs if pair["change"] is not None]

    @property
    def mean_change(self) -> float | None:
        """From the geometric mean of the ratios."""
        return mean_change(self.changes)

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(pair["verdict"] for pair in self.pairs)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def coverage(self) -> float:
        """The share of all cases that both sides have timed."""
        return len(self.changes) / max(len(self.pairs) + self.only_before + self.only_after, 1)

    @cached_property
    def models(self) -> list[Row]:
        return compare_models(self.pairs)


def mean_change(changes: Sequence[float]) -> float | None:
    return math.expm1(statistics.fmean(map(math.log1p, changes))) if changes else None


def _margin(row: Row) -> float:
    """Half the width of a result's interval, in logs."""
    low, high = row["low_ms"], row["high_ms"]
    return max(math.log(high / low) / 2, MIN_MARGIN) if low and high > low else UNKNOWN_MARGIN


def _ratio_from_pairs(before: Row, after: Row) -> tuple[float, float, float] | None:
    """With its interval, if `before` was the control of `after`, or if the two had the same control."""
    if after.get("evidence") != Evidence.PAIRED:
        return None
    ratio, low, high = after["ratio"], after["ratio_low"], after["ratio_high"]
    if after["control_run"] == before["run"]:
        return ratio, low, high
    if (before["evidence"], before["control_run"]) != (Evidence.PAIRED, after["control_run"]):
        return None
    margin = math.exp(
        math.hypot(math.log(high / low), math.log(before["ratio_high"] / before["ratio_low"])) / 2
    )
    ratio /= before["ratio"]
    return ratio, ratio / margin, ratio * margin


def _ratio_from_times(before: Row, after: Row) -> tuple[float, float, float]:
    ratio, margin = (
        after["time_ms"] / before["time_ms"],
        math.exp(math.hypot(_margin(before), _margin(after))),
    )
    return ratio, ratio / margin, ratio * margin


def _judge(before: Row, after: Row, threshold: float) -> tuple[str, float | None, float | None, float | None]:
    """The verdict, the change and its interval."""
    if not (before["time_ms"] and after["time_ms"]):
        return SpeedVerdict.INCONCLUSIVE.value, None, None, None
    ratio, low, high = _ratio_from_pairs(before, after) or _ratio_from_times(before, after)
    return speed_verdict(ratio, low, high, threshold).value, ratio - 1, low - 1, high - 1


def _paired(
    names: tuple[str, str], before: Iterable[Row], after: Iterable[Row], key: Sequence[str], threshold: float
) -> Comparison:
    """Rows `before` need only the `key` and `OUTCOME`."""
    key_of = itemgetter(*key)
    earlier, later = ({key_of(row): row for row in rows} for rows in (before, after))
    describe, pairs = itemgetter(*DESCRIPTION), []
    for key, new in later.items():
        if old := earlier.get(key):
            verdict, change, low, high = _judge(old, new, threshold)
            pairs.append(
                {
                    "verdict": verdict,
                    "change": change,
                    "change_low": low,
                    "change_high": high,
                    "before_ms": old["time_ms"],
                    "after_ms": new["time_ms"],
                    "before_status": old["status"],
                    "after_status": new["status"],
                    **dict(zip(DESCRIPTION, describe(new), strict=True)),
                }
            )
    return Comparison(*names, most_slowed_first(pairs), len(earlier) - len(pairs), len(later) - len(pairs))


def most_slowed_first(pairs: Iterable[Row]) -> list[Row]:
    """Cases that were timed before but not after come first of all."""
    return sorted(
        pairs,
        key=lambda pair: (
            -pair["change"] if pair["change"] is not None else -math.inf if pair["before_ms"] else math.inf
        ),
    )


def side_named(database: Database, before: str, after: str) -> str:
    """Whether two names are of implementations, of machines, or else of runs."""
    if before.isdecimal() and after.isdecimal():
        return "run"
    return next(
        (side for side in SIDES[1:] if {before, after} & set(queries.known_values(database, side))), "run"
    )


def compare(
    database: Database,
    before: str,
    after: str,
    side: str | None = None,
    where: Filter = EVERYTHING,
    threshold: float = Thresholds.step,
) -> Comparison:
    """An implementation or a machine stands for its results in the latest run with any that fit `where`."""
    side = side or side_named(database, before, after)
    if side not in SIDES:
        raise InputError(unknown("thing to compare", side, SIDES))
    key = ["series"] if side == "run" else [name for name in CASE if name != side]
    names, rows, run_ids = [], [], []
    for name, columns in ((before, key), (after, DESCRIPTION)):
        if side == "run":
            run, own = runs.find_run(database, name)["run"], where
        elif name not in (known := queries.known_values(database, side)):
            raise InputError(unknown(side, name, known))
        else:
            own = replace(where, impl=[name]) if side == "impl" else replace(where, machine=[name])
            if (run := queries.latest_run_with(database, own)) is None:
                raise InputError(f"no result of {side} {quoted(name)} fits the filters")
        names.append(f"run {run}" if side == "run" else f"{name} (run {run})")
        run_ids.append(run)
        rows.append(queries.results_of(database, run, (*columns, *OUTCOME, *PAIR * (side == "run")), own))
    comparison = _paired((names[0], names[1]), rows[0], rows[1], key, threshold)
    return replace(comparison, notices=hosts.notices(database, Filter(run=run_ids)))


def breakdown(pairs: Iterable[Row], key: str, defaults: Mapping[str, Mapping[str, str]]) -> list[Row]:
    """The mean change for each value of an option, or of a case's own field such as `driver`."""
    known = [*CASE, *sorted({name for options in defaults.values() for name in options})]
    if key not in known:
        raise InputError(unknown("key to group by", key, known))
    changes = defaultdict(list)
    for pair in pairs:
        value = (
            pair[key]
            if key in CASE
            else option_values(pair["problem"], defaults.get(pair["driver"], {})).get(key)
        )
        if pair["change"] is not None and value is not None:
            changes[str(value) or "none"].append(pair["change"])
    rows: list[Row] = [
        {key: value, "cases": len(own), "change": mean_change(own)} for value, own in changes.items()
    ]
    return sorted(rows, key=lambda row: -row["change"])
