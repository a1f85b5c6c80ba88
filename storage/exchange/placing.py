"""Decide which imported runs are on the main line, and where each stands in history."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from .. import schema
from ..database import Database, Row
from ..derived.findings import IS_TRIAGED
from ..runs import TICK
from .readers.reading import ImportedRun

MAIN_NAMES = {"main", "master"}
OTHER_MAIN_NAMES = ("trunk", "default", "develop", "dev")  # where neither of those is seen
ABBREVIATED = 7


class Place(NamedTuple):
    ordered_at: datetime
    main_line: bool


class Commit(NamedTuple):
    position: int  # on the main line, where the oldest has the lowest
    committed: datetime


@dataclass(frozen=True)
class Commits:
    """What a repository knows, by whole hash or by its first few digits. None is for off the main line."""

    by_name: Mapping[str, Commit | None] = field(default_factory=dict)

    @staticmethod
    def of(every: Collection[str], main_line: Sequence[tuple[str, datetime]]) -> "Commits":
        """`main_line` begins with its oldest commit."""
        commits: dict[str, Commit | None] = dict.fromkeys(every)
        commits |= {name: Commit(position, time) for position, (name, time) in enumerate(main_line)}
        lengths = range(ABBREVIATED, 13)
        return Commits({name[:length]: commits[name] for name in commits for length in (*lengths, None)})

    def on_main_line(self, revision: str | None) -> Commit | None:
        return self.by_name.get(revision or "")

    def is_off_main_line(self, revision: str | None) -> bool:
        return revision in self.by_name and not self.on_main_line(revision)


def stored_history(database: Database, batch: str) -> list[Row]:
    run = schema.run.c
    query = sa.select(run.uuid, run.revision, run.branch, run.ordered_at)
    return database.rows(query.where(run.main_line, run.batch == batch))


def _short(branch: str) -> str:
    return re.sub("^(refs/heads/|(refs/)?(remotes/)?origin/)", "", branch)


def _main_branches(runs: Collection[ImportedRun], stored: Sequence[Row]) -> set[str]:
    earlier = Counter(_short(row["branch"]) for row in stored if row["branch"])
    seen = {*earlier, *(_short(run.branch) for run in runs if run.branch)}
    if seen & MAIN_NAMES:
        return MAIN_NAMES
    usual = [name for name, _ in earlier.most_common(1)] + [name for name in OTHER_MAIN_NAMES if name in seen]
    return set(usual[:1])


def places(
    runs: Collection[ImportedRun], stored: Sequence[Row], main: str | None, commits: Commits
) -> dict[ImportedRun, Place]:
    """A run stands at its date, unless that would put it on the wrong side of another commit's run.

    `stored` are the runs of the main line that stay where they are.
    """
    mains = {_short(main)} if main else _main_branches(runs, stored)

    def is_on_main_line(run: ImportedRun) -> bool:
        if run.dirty or commits.is_off_main_line(run.revision):
            return False
        return (not run.branch or _short(run.branch) in mains) if run.main_line is None else run.main_line

    found = {run: Place(run.started, is_on_main_line(run)) for run in runs}
    ranked: list[tuple[float, datetime, ImportedRun | None]] = []
    for run in (run for run in runs if found[run].main_line):
        if commit := commits.on_main_line(run.revision):
            ranked.append((commit.position, max(run.started, commit.committed), run))
        elif run.committed and not commits.by_name:
            ranked.append((run.committed.timestamp(), run.started, run))
    for row in stored:
        if commit := commits.on_main_line(row["revision"]):
            ranked.append((commit.position, row["ordered_at"], None))
    ranked.sort(key=lambda one: one[:2])
    return found | {
        run: Place(moment, True) for run, moment in _in_order([one[1:] for one in ranked]).items()
    }


def _in_order(wishes: Sequence[tuple[datetime, ImportedRun | None]]) -> dict[ImportedRun, datetime]:
    """Dates that rise, each as near to its wish as it can be. One without a run is fixed."""
    raised, floor = [], datetime.min.replace(tzinfo=UTC)
    for moment, run in wishes:
        raised.append(max(moment, floor) if run else moment)
        if not run or moment <= floor:
            floor = max(floor, raised[-1] + TICK)
    moments: dict[ImportedRun, datetime] = {}
    ceiling = None
    for moment, (_, run) in zip(reversed(raised), reversed(wishes), strict=True):
        ceiling = min(moment, ceiling - TICK) if ceiling else moment
        if run:
            moments[run] = ceiling
    return moments


def move_run(connection: Connection, id: int, place: Place) -> bool:
    """Returns whether it stood elsewhere. A run that leaves history loses its untriaged findings."""
    run = schema.run.c
    differs = (run.ordered_at != place.ordered_at) | (run.main_line != place.main_line)
    moved = connection.execute(schema.run.update().where(run.id == id, differs).values(place._asdict()))
    if moved.rowcount and not place.main_line:
        connection.execute(schema.finding.delete().where(schema.finding.c.run_id == id, ~IS_TRIAGED))
    return bool(moved.rowcount)
