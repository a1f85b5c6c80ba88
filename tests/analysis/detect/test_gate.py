"""The gate, where history cannot vouch for a time. Its other exits are tested with real sweeps."""

import pytest
from support.nights import COPY, Nights

from opsweep.analysis.detect.gate import judge_gate
from opsweep.analysis.detect.suspects import expectations
from opsweep.storage import runs


@pytest.mark.parametrize("has_baseline", [False, True])
@pytest.mark.parametrize(("time_ms", "doubts"), [(1.0, 0), (2.0, 1)])
def test_an_older_commit_swept_late_hides_no_slowdown(tmp_path, has_baseline, time_ms, doubts):
    nights = Nights(tmp_path / "lab.db")
    head = nights.add({COPY: 1.0}, day=5)
    nights.add({COPY: 3.0}, day=4)
    run = runs.find_run(nights.database, nights.add({COPY: time_ms}, day=6, judged=False))
    expected = expectations(nights.database, [1], head if has_baseline else None, run["ordered_at"])
    assert len(judge_gate(nights.database, run, expected, 0.05).doubts) == doubts
