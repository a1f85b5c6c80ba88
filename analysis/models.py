"""A model's total: the times of its layers, each weighted by the `*N` in its label."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from ..storage.database import Row

UNNAMED = "all labelled cases"
SETUP = ("impl", "threads", "machine")


@dataclass(frozen=True)
class Layer:
    model: str
    name: str
    weight: int


@lru_cache(maxsize=65536)
def layers(labels: str | None) -> tuple[Layer, ...]:
    """`resnet_50:res2a*3` is the layer res2a of resnet_50, which has it three times."""
    found = []
    for label in labels.split("\n") if labels else ():
        match = re.fullmatch(r"(?:([^:]*):)?(.*?)(?:\*([0-9]{1,9}))?", label, re.DOTALL)
        assert match
        found.append(Layer(match[1] or UNNAMED, match[2], int(match[3] or 1)))
    return tuple(found)


def compare_models(pairs: Iterable[Row]) -> list[Row]:
    """Each model's total on both sides of a comparison, over the layers that both have timed."""
    members: dict[tuple[object, ...], list[tuple[Layer, Row]]] = defaultdict(list)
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
            {
                "layer": layer.name,
                "weight": layer.weight,
                "problem": pair["problem"],
                "change": pair["change"],
            }
            | {"share_of_change": layer.weight * (pair["after_ms"] - pair["before_ms"]) / before}
            for layer, pair in timed
        ]
        totals.append(
            dict(zip(("model", *SETUP), key, strict=True))
            | {
                "before_ms": before,
                "after_ms": after,
                "change": after / before - 1,
                "timed": len(timed),
                "of": len(own),
            }
            | {"layers": sorted(shares, key=lambda share: -abs(share["share_of_change"]))}
        )
    return sorted(totals, key=lambda total: -abs(total["change"]))


def model_history(results: Iterable[Row], model: str) -> list[Row]:
    """A model's total in each run that timed all of its layers. A partial sum would pass for a speed-up."""
    members: dict[tuple[object, ...], list[tuple[Layer, Row]]] = defaultdict(list)
    for row in results:
        for layer in layers(row["labels"]):
            if layer.model == model:
                members[row["run"], row["ordered_at"], *(row[key] for key in (*SETUP, "statistic"))].append(
                    (layer, row)
                )
    whole = {
        key[2:]: len(own) for key, own in sorted(members.items(), key=lambda item: item[0][1])
    }  # as of late
    return [
        dict(zip(("run", "ordered_at", *SETUP, "statistic"), key, strict=True))
        | {"total_ms": sum(layer.weight * row["time_ms"] for layer, row in own), "layers": len(own)}
        for key, own in members.items()
        if len(own) == whole[key[2:]] and all(row["time_ms"] for _, row in own)
    ]
