"""Match what an analysis has found with what is stored, so that one regression is one finding for good."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from ...records import Basis, Finding, Kind, Triage
from ...storage.derived.findings import StoredFinding

NEAR = 3  # with more data a step may move by this many results, and still be the same finding
FROM_THE_SERIES = (Basis.HISTORY, Basis.CONTROL)  # findings that follow from a series' results alone


@dataclass
class FindingChanges:
    new: list[tuple[Finding, Triage]] = field(default_factory=list)
    revised: list[tuple[StoredFinding, Finding]] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)

    def add(self, finding: Finding, stored: Sequence[StoredFinding], *, state: Triage | None = None) -> None:
        """`stored` are the series' other findings."""
        if finding.fixed_in or finding.kind is Kind.RECOVERED:
            state = Triage.FIXED
        elif not state and any(
            old.state is Triage.MUTED and old.finding.kind is finding.kind for old in stored
        ):
            state = Triage.MUTED
        self.new.append((finding, state or Triage.OPEN))

    def revise(self, old: StoredFinding, finding: Finding) -> None:
        if finding != old.finding or (old.state is Triage.FIXED and not finding.fixed_in):
            self.revised.append((old, finding))

    def merge(
        self, found: Sequence[Finding], stored: Sequence[StoredFinding], places: Mapping[int, int]
    ) -> list[StoredFinding]:
        """Take in one series' findings, and return the stored ones that none of them matched.

        `places` gives each run's position in the series.
        """
        unmatched = list(stored)
        ends = {one.fixed_in for one in found if one.kind is Kind.SLOWER}
        for one in found:
            twins = [
                (_distance(old.finding, one, places), old.finding.basis is not one.basis, old.id, old)
                for old in unmatched
                if old.finding.kind is one.kind
            ]
            distance, _, _, twin = min(twins, default=(NEAR + 1, False, 0, None))
            is_taken = twin and any(_has_more_claim(other, one, twin.finding) for other in found)
            if twin and distance <= NEAR and not is_taken:
                unmatched.remove(twin)
                is_same = twin.finding.basis is one.basis
                self.revise(twin, one if is_same else replace(twin.finding, fixed_in=one.fixed_in))
            else:
                self.add(
                    one, stored, state=Triage.FIXED if one.kind is Kind.FASTER and one.run in ends else None
                )
        return unmatched

    def supersede(
        self,
        found: Sequence[Finding],
        stored: Sequence[StoredFinding],
        runs: Sequence[int],
        settled: Set[int],
    ) -> None:
        """As `merge`, where `found` is all that the series' `runs` show after the `settled` ones."""
        unmoved = {old.finding.run for old in stored} & settled
        places = {run: place for place, run in enumerate(runs) if run not in unmoved} if found else {}
        self.removed += [
            old.id
            for old in self.merge(found, stored, places)
            if old.finding.basis in FROM_THE_SERIES and old.finding.run not in settled and not old.by_hand
        ]


def _has_more_claim(rival: Finding, new: Finding, old: Finding) -> bool:
    """Whether `rival`, rather than `new`, continues the stored finding `old`."""
    if rival is new or (rival.kind, rival.run) != (old.kind, old.run):
        return False
    if new.run == old.run:
        return rival.basis is old.basis and new.basis is not old.basis
    # Where a late result splits a change in two, the triage goes with the larger part.
    return new.last_good_run != old.last_good_run or abs(rival.change or 0) >= abs(new.change or 0)


def _distance(old: Finding, new: Finding, places: Mapping[int, int]) -> int:
    if old.run == new.run:
        return 0
    if old.run not in places or new.run not in places:
        return NEAR + 1
    was, now = places[old.run], places[new.run]
    # Late results may narrow the range between a finding's last good and first bad run by any amount.
    is_narrowed = places.get(old.last_good_run or 0, was) < now < was
    return min(was - now, NEAR) if is_narrowed else abs(was - now)
