"""Entries become cases, each once."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opsweep.errors import InputError, unknown
from opsweep.patterns import finds, regular_expression
from opsweep.records import ALL_THREADS, Case, Mode

from .entry import Entry
from .grid import refuse_too_many
from .settings import CaseSettings


def case_line(case: Case) -> str:
    """A case on one line, as `opsweep list` prints it and `--match` sees it."""
    threads = "all" if case.threads == ALL_THREADS else case.threads
    cache = f" cold-cache={case.cache}" if case.cache != "none" else ""
    labels = "".join(f' n"{label}"' for label in case.labels)
    return f"{case.problem}  impl={case.impl} threads={threads}{cache}{labels}"


def merged(first: Case, second: Case) -> Case:
    """One case that does all that two equal ones ask for."""
    return replace(
        first,
        labels=tuple(dict.fromkeys(first.labels + second.labels)),
        mode=first.mode if first.mode == second.mode else Mode.BOTH,
        timeout=max(first.timeout, second.timeout),
    )


def expand(
    entries: Sequence[Entry], overrides: Mapping[str, Any], implementations: Collection[str], name: str
) -> list[Case]:
    chosen = [CaseSettings.model_construct(**entry.settings | dict(overrides)) for entry in entries]
    count = 0
    for entry, settings in zip(entries, chosen, strict=True):
        for impl in settings.impl:
            if impl not in implementations:
                place = "--impl" if "impl" in overrides else entry.impl_place
                raise InputError(
                    f"{place}: {unknown('implementation', impl, implementations)}\n"
                    "Your own needs @opsweep.implementation, in a file named under `plugins` or --plugin."
                )
        each = len(settings.impl) * len(settings.threads) * len(settings.cold_cache)
        count += each * sum(grid.size for grid in entry.grids)
    refuse_too_many(count, name)

    cases: dict[Case, Case] = {}
    for entry, settings in zip(entries, chosen, strict=True):
        ways = list(itertools.product(map(str, settings.impl), settings.threads, settings.cold_cache))
        for grid in entry.grids:
            labels = (str(grid.label).strip('"'),) if grid.label else ()
            for problem in grid.problems():
                for impl, threads, cache in ways:
                    case = Case(
                        problem.text,
                        impl,
                        threads,
                        cache,
                        driver=problem.driver,
                        labels=labels,
                        mode=settings.mode,
                        timeout=settings.timeout,
                    )
                    cases[case] = merged(cases[case], case) if case in cases else case
                refuse_too_many(len(cases), name)  # an older option may stand for several problems
    return list(cases.values())


def matching(cases: list[Case], pattern: str | None) -> list[Case]:
    if not pattern:
        return cases
    try:
        expression = regular_expression(pattern)
    except InputError as error:
        if not (holding := [case for case in cases if pattern in case_line(case)]):
            raise InputError(f"--match: {error}") from None
        return holding
    # A problem's text as it was printed also matches, though `+` means something else in an expression.
    return [case for case in cases if pattern in (line := case_line(case)) or finds(expression, line)]
