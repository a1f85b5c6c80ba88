"""A model's total: the times of its layers, each weighted by the `*N` in its label."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..storage.database import Database, Row
from ..storage.read import queries
from ..storage.runs import recent_runs

HISTORY_RUNS = 120
UNNAMED = "all labelled cases"
SETUP = ("impl", "threads", "machine")


@dataclass(frozen=True)
class LayerLabel:
    model: str
    name: str
    weight: int


@lru_cache(maxsize=65536)
def layers(labels: str | None) -> tuple[LayerLabel, ...]:
    """`resnet_50:res2a*3` is the layer res2a of resnet_50, which has it three times."""
    found = []
    for label in labels.split("\n") if labels else ():
        match = re.fullmatch(r"(?:([^:]*):)?(.*?)(?:\*([0-9]{1,9}))?", label, re.DOTALL)
        assert match
        found.append(LayerLabel(match[1] or UNNAMED, match[2], int(match[3] or 1)))
    return tuple(found)


def model_names(database: Database) -> list[str]:
    return sorted(
        {layer.model for label in queries.known_values(database, "label") for layer in layers(label)}
        - {UNNAMED}
    )


def compare_models(pairs: Iterable[Row]) -> list[Row]:
    """Each model's total on both sides of a comparison, over the layers that both have timed."""
    members: dict[tuple[object, ...], list[tuple[LayerLabel, Row]]] = defaultdict(list)
    for pair in pairs:
        for layer in layers(pair["labels"]):
            members[layer.model, *(pair[key] for key in SETUP)].append((layer, pair))
    totals = []
    for key, own in members.items():
        if not (timed := [(layer, pair) for layer, pair in own if pair["change"] is not None]):
            continue
        before, after = (
            sum(layer.weight * pair[side] for layer, pair in timed) for side in ("before_ms", "after_ms")
        )
        if not before:
            continue
        shares = [
            {"layer": layer.name, "weight": layer.weight, "problem": pair["problem"]}
            | {"change": pair["change"]}
            | {"share_of_change": layer.weight * (pair["after_ms"] - pair["before_ms"]) / before}
            for layer, pair in timed
        ]
        shares.sort(key=lambda share: -abs(share["share_of_change"]))
        total: Row = dict(zip(("model", *SETUP), key, strict=True))
        total |= {"before_ms": before, "after_ms": after, "change": after / before - 1}
        totals.append(total | {"timed": len(timed), "of": len(own), "layers": shares})
    return sorted(totals, key=lambda total: -abs(total["change"]))


def model_totals(database: Database, model: str) -> list[Row]:
    """The model's total in each main-line run that timed all its layers: a partial sum would look like a
    speed-up.
    """
    weights = {
        id: weight
        for id, labels in queries.labels_with(database, f"{model}:").items()
        if (weight := sum(layer.weight for layer in layers(labels) if layer.model == model))
    }
    totals = queries.weighted_totals(database, weights, recent_runs(database, HISTORY_RUNS))
    # How many layers it has, as of the latest whole run.
    whole = {_setup(row): row["layers"] for row in totals if not row["filtered"]}
    return [row for row in totals if row["timed"] == row["layers"] == whole.get(_setup(row), row["layers"])]


def _setup(row: Row) -> tuple[Any, ...]:
    return tuple(row[key] for key in (*SETUP, "statistic"))
