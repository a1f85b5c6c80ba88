"""The defaults of each query, which the commands and the Python functions share."""

from dataclasses import replace

from ..analysis.selection import known_words
from ..records import Kind, Triage
from ..storage.database import Database
from ..storage.filters import Filter
from ..storage.runs import find_run
from ..units import Words, words


def for_results(database: Database, where: Filter) -> Filter:
    """The latest run, unless the filter says which runs."""
    return where if where.on_run() else replace(where, run=[find_run(database)["run"]])


def for_history(where: Filter, all_runs: bool) -> Filter:
    """The main line, unless the filter names runs that may be off it."""
    is_open = all_runs or where.branch or where.revision or where.run or where.main_line is not None
    return where if is_open else replace(where, main_line=True)


def finding_conditions(kind: Words, state: Words) -> tuple[list[str], list[str]]:
    aliases = dict.fromkeys(("failing", "newly-failing", "newly_failing"), Kind.FAILING)
    kinds = [aliases.get(word.lower(), word) for word in words(kind)]
    return known_words("kind", kinds, list(Kind)), known_words("state", words(state), list(Triage))
