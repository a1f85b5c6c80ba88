"""Expand a batch's entries to cases without duplicates, and filter them."""

import itertools
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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


def without_duplicates(cases: Iterable[Case], name: str = "the batch") -> Iterable[Case]:
    """Equal cases become one, with all of their labels and modes and the longest of their timeouts."""
    unique: dict[Case, Case] = {}
    for case in cases:
        if (first := unique.setdefault(case, case)) is not case:
            labels = tuple(dict.fromkeys(first.labels + case.labels))
            mode = first.mode if first.mode == case.mode else Mode.BOTH
            unique[case] = replace(first, labels=labels, mode=mode, timeout=max(first.timeout, case.timeout))
        refuse_too_many(len(unique), name)  # an older option may stand for several problems
    return unique.values()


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
    return list(without_duplicates(itertools.chain.from_iterable(map(_cases_of, entries, chosen)), name))


def _cases_of(entry: Entry, settings: CaseSettings) -> Iterator[Case]:
    ways = list(itertools.product(map(str, settings.impl), settings.threads, settings.cold_cache))
    # A runner answers `unsupported` to a problem that begins so.
    engine = "" if entry.engine == "cpu" else f"--engine={entry.engine} "
    for grid in entry.grids:
        labels = (str(grid.label).strip('"'),) if grid.label else ()
        case = partial(Case, labels=labels, mode=settings.mode, timeout=settings.timeout)
        for problem in grid.problems():
            text = sys.intern(engine + problem.text)  # the analysis reads the same texts from the database
            yield from (case(text, *way, driver=problem.driver) for way in ways)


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
