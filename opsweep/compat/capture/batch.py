"""Merge a log's executions into layers, each with its calls and time, and write them as a batch."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import yaml

from ...errors import InputError, Invalid, Unsupported, at
from ...kernels.bindings.onednn.log import Execution, Tally, execution, tally
from ...kernels.spec.problem import Problem
from ...units import counted, duration, printable
from .problems import problem_of, unspoken

K = TypeVar("K")

SHOWN_REASONS = 20


@dataclass(frozen=True)
class Layer:
    name: str  # its driver, numbered in the order of the log
    problem: Problem
    tally: Tally


@dataclass(frozen=True)
class Capture:
    """Both sequences begin with what took the most time."""

    layers: Sequence[Layer]
    left_out: Sequence[tuple[str, Tally]]  # by reason

    @property
    def ms(self) -> float:
        return sum(layer.tally.ms for layer in self.layers) + sum(one.ms for _, one in self.left_out)

    def share(self, ms: float) -> str:
        return f"{ms / (self.ms or 1):.1%}"

    def top(self, percent: float) -> Sequence[Layer]:
        """The fewest layers that make up this much of all the layers' time."""
        wanted = percent / 100 * sum(layer.tally.ms for layer in self.layers)
        for count, layer in enumerate(self.layers, 1):
            wanted -= layer.tally.ms
            if wanted <= 0 and percent < 100:
                return self.layers[:count]
        return self.layers


def capture(lines: Iterable[str]) -> Capture:
    problems: dict[Problem, Tally] = {}
    reasons: dict[str, Tally] = {}
    firsts: dict[Problem, tuple[int, Mapping[str, object]]] = {}  # the line of each, and what else that says
    for record, spent in tally(lines).items():
        if record.component != "primitive":  # its time is that of its primitives, which have their own lines
            reason = f"a {record.component} call; only the primitives inside it are converted"
            _add(reasons, reason, Tally(spent.count, 0, spent.line))
            continue
        try:
            found = execution(record)
            problem, more = _problem(found), unspoken(found)
            line, first = firsts.setdefault(problem, (spent.line, more))
            if names := sorted(name for name in {*first, *more} if first.get(name) != more.get(name)):
                raise InputError(
                    f"{found.kind}: it differs from line {line} in {', '.join(names)}, "
                    "which the driver cannot describe"
                )
            _add(problems, problem, spent)
        except InputError as error:
            _add(reasons, str(error), spent)
    layers, seen = [], Counter[str]()
    for problem, spent in problems.items():
        seen[problem.driver] += 1
        layers.append(Layer(f"{problem.driver}_{seen[problem.driver]}", problem, spent))
    return Capture(
        sorted(layers, key=lambda layer: -layer.tally.ms),
        sorted(reasons.items(), key=lambda item: -item[1].ms),
    )


def _problem(found: Execution) -> Problem:
    with at(found.kind):
        try:
            return problem_of(found)
        except Invalid as error:
            raise InputError(str(error)) from None
        except Unsupported as error:
            raise InputError(f"unsupported: {error}") from None


def _add(totals: dict[K, Tally], key: K, more: Tally) -> None:
    totals[key] = totals[key] + more if key in totals else more


def model_name(text: str) -> str:
    """A name that can stand before the colon of a label."""
    return re.sub(r"[^\w.-]+", "_", text) or "model"


def summary(found: Capture, kept: Sequence[Layer]) -> str:
    calls, ms = sum(layer.tally.count for layer in kept), sum(layer.tally.ms for layer in kept)
    cases = f"{len(kept):,} of " * (len(kept) < len(found.layers)) + counted(len(found.layers), "problem")
    return (
        f"{cases}, from {counted(calls, 'call')}: {found.share(ms)} of the {duration(found.ms)} in the log."
    )


def omissions(found: Capture, limit: int | None = SHOWN_REASONS) -> list[str]:
    """A heading, and a line for each reason."""
    lines = [
        printable(f"  line {one.line}, {counted(one.count, 'call')}, {found.share(one.ms)}: {reason}")
        for reason, one in found.left_out[:limit]
    ]
    if more := len(found.left_out) - len(lines):
        lines.append(f"  and {counted(more, 'more reason')}")
    return ["Not converted:", *lines] if lines else []


def batch_text(found: Capture, kept: Sequence[Layer], model: str) -> str:
    notes = [f"Captured from an ONEDNN_VERBOSE log. {summary(found, kept)}", *omissions(found, None)]
    entries = (textwrap.indent(_entry(found, layer, model), "  ") for layer in kept)
    return "".join(f"# {note}\n" for note in notes) + "cases:\n" + "\n".join(entries)


def _entry(found: Capture, layer: Layer, model: str) -> str:
    problem, spent = layer.problem, layer.tally
    entry = {
        "driver": problem.driver,
        "label": f"{model}:{layer.name}*{spent.count}",
        "shapes": str(problem.shape),
        **dict(flag.removeprefix("--").split("=", 1) for flag in problem.flags()),
    }
    text = yaml.safe_dump([entry], sort_keys=False, allow_unicode=True)
    return f"# {found.share(spent.ms)}: {spent.count:,} x {duration(spent.ms / spent.count)}\n{text}"
