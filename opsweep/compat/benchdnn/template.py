"""benchdnn's `--perf-template`."""

import re
from collections.abc import Mapping

from ...errors import InputError, unknown
from ...kernels.spec.problem import Problem
from ...perf_template import FIELD, MEASURED, UNITS, standard, titles
from ...scheduler.worker.runner.messages import Outcome

TEXT = (
    *("engine", "driver", "impl", "idx", "name", "prb", "desc", "DESC", "attr", "dir", "prop", "cfg", "dt"),
    *("sdt", "ddt", "tag", "stag", "wtag", "dtag", "stat_tag", "alg", "activation", "direction", "axis"),
    *("group", "flags", "mb", "ctx-init", "ctx-exe"),
)


def resolve(template: str, driver: type[Problem]) -> str:
    """Spell out `def` and `csv`, and refuse a field that does not exist."""
    fields = "".join(f"%{name}%," for name in driver.csv_fields)
    named = {"def": standard(), "csv": standard(f"{fields}%attr%,%desc%")}
    if template in named:
        return named[template]
    for _, _, name in FIELD.findall(template):
        if name not in (*MEASURED, *TEXT, *driver.csv_fields):
            raise InputError(unknown("perf-template field", name, (*MEASURED, *TEXT)))
    return template


def headers(template: str) -> list[str]:
    return [f"Template entries: {template}", titles(template)]


def text_fields(problem: Problem, label: str) -> dict[str, str]:
    attributes = "".join(f"{flag} " for flag in problem.flags() if flag.startswith("--attr-"))
    common = {
        "driver": problem.driver,
        "name": label,
        "desc": problem.descriptor(label),
        "DESC": str(problem.shape),
        "attr": attributes,
    }
    return common | problem.report_fields()


def render(template: str, outcome: Outcome, texts: Mapping[str, str], hertz: float) -> str:
    def field(match: re.Match[str]) -> str:
        statistic, unit, name = match.groups()
        if name not in MEASURED:
            return texts.get(name, "")
        return f"{_measured(outcome, statistic, hertz)[name] / UNITS[unit]:g}"

    return FIELD.sub(field, template)


def _measured(outcome: Outcome, statistic: str, hertz: float) -> dict[str, float]:
    ms = 0.0
    if outcome.round:
        ms = {"0": outcome.round.mean_ms, "+": outcome.slowest_ms}.get(statistic, outcome.round.fastest_ms)
    per_second = 1e3 / ms if ms else 0.0
    moved = outcome.read_bytes + outcome.written_bytes
    return {
        "time": ms,
        "ops": outcome.operations,
        "flops": outcome.operations * per_second,
        "ibytes": outcome.read_bytes,
        "obytes": outcome.written_bytes,
        "iobytes": moved,
        "bw": moved * per_second,
        "clocks": ms / 1e3 * hertz,  # at the nominal frequency, as a time-stamp counter counts
        "freq": hertz if ms else 0.0,
        "ctime": outcome.setup_ms or 0.0,
        "cptime": outcome.setup_ms or 0.0,
        "cpdtime": 0.0,  # creating the descriptor is not timed apart from the primitive
    }
