"""Controls, kinds of evidence and the gate, over many simulated nights."""

import pytest
from pytest import approx
from support.nights import COPY
from support.sweeps import Sweeps

import opsweep
from opsweep.analysis.detect.judge import reanalyse
from opsweep.analysis.detect.series import WINDOW
from opsweep.records import CodeVersion, Launch, Revision, RunState, Thresholds
from opsweep.storage.derived.controls import read_snapshot, store_code, store_snapshot


@pytest.fixture
def lab(tmp_path, cli):
    """Whatever a test has found night by night, an analysis of all of history must find too."""
    lab = Sweeps(tmp_path / "opsweep.db")
    yield lab
    fields = "finding", "kind", "evidence", "run", "last_good_run", "state", "fixed_in"
    found = lab.findings(*fields)
    reanalyse(lab.database)
    assert lab.findings(*fields) == found


def controls():
    return opsweep.history().control_run.tolist()[1:]


def test_a_pair_finds_a_slowdown_through_a_busy_host_and_blames_no_code_for_the_host(db, cli):
    lab = Sweeps(db)
    hosts = [1, 1, 1.6, 1, *[2.0] * 12]
    assert [lab.sweep(10, host=host) for host in hosts] == [4] + [0] * 15
    assert lab.sweep(10.8, host=0.7) == 3
    assert lab.findings("kind", "evidence", "run", "last_good_run", "change") == [
        ("slower", "paired", 17, 16, approx(0.08, abs=0.006))
    ]
    assert "paired: timed beside the older code (run 1)" in cli("triage", 1).out
    frame = opsweep.normalised(COPY)
    assert frame.normalised_ms.tolist() == approx([10] * 16 + [10.8], rel=0.01)
    assert (frame.normalised_low_ms < frame.normalised_high_ms)[1:].all()
    assert [opsweep.compare(run, 17).change[0] for run in (1, 16)] == approx([0.08, 0.08], abs=0.01)
    assert [lab.sweep(10.8), lab.sweep(10, host=3)] == [3, 0]
    assert lab.findings("kind", "state") == [("slower", "fixed"), ("faster", "fixed")]


def test_an_archive_keeps_the_controls(lab, cli):
    for ms in (10, 20):
        lab.sweep(ms)
    cli("export", "--full", "-o", "all.zip")
    other = Sweeps("other.db")
    other.add({"--reorder 7": 1.0}, day=-1)  # so that all numbers differ
    assert cli("import", "all.zip", "--db", "other.db").code == 0
    other.code, other.count = {run + 1: code for run, code in lab.code.items()}, 2
    assert other.sweep(20) == 3
    assert opsweep.history(COPY, db="other.db").control_run.tolist()[1:] == [2, 3]
    assert opsweep.results(db="other.db").evidence[0] == "paired"


def test_one_percent_a_night_adds_up(lab):
    codes = [lab.sweep(10 * 1.011**night, noise=0.0005) for night in range(11)]
    assert codes == [4, 0, 0, 0, 0] + [3] * 6
    assert lab.findings("last_good_run", "run") == [(1, 6), (6, 11)]
    assert controls() == [1] * 5 + [6] * 5


def test_creep_adds_up_for_longer_than_a_night_s_analysis_reads(lab):
    for night in range(WINDOW + 15):
        lab.sweep(10 * 1.001**night, noise=0.00001)
    assert lab.findings("kind", "last_good_run", "run") == [("slower", 1, 50)]


def test_a_small_gain_hides_no_slowdown(lab):
    assert [lab.sweep(ms) for ms in (10, 9.6, 9.6 * 1.08)] == [4, 0, 3]
    assert lab.findings("last_good_run", "change") == [(2, approx(0.08, abs=0.01))]


@pytest.mark.parametrize("how", [{"filtered": True}, {"state": RunState.INTERRUPTED}])
@pytest.mark.parametrize("slow", [{"ms": 20}, {"ms": 10, "library": 2}])
def test_a_partial_run_convicts_once_and_moves_no_control(lab, how, slow):
    lab.sweep(10)
    assert [lab.sweep(**slow, **how), lab.sweep(**slow, **how), lab.sweep(**slow), lab.sweep(**slow)] == [
        3
    ] * 4
    assert controls() == [1, 1, 1, 4]
    assert lab.findings("run", "change") == [(2, approx(1, abs=0.02))]


def test_a_case_that_is_only_ever_swept_in_filtered_runs_is_judged_too(lab, cli):
    assert [lab.sweep(ms, filtered=True) for ms in (10, 20)] == [4, 3]
    cli("triage", 1, "expected")
    assert {lab.sweep(20, filtered=True) for _ in range(WINDOW + 2)} == {0}
    assert lab.sweep(22, filtered=True) == 3


@pytest.mark.parametrize("later_nights", [0, 2])
@pytest.mark.parametrize(
    "slow",
    [
        {"ms": 20},
        {"ms": 20, "code": "slow"},
        {"ms": 10, "library": 2, "code": "a"},
        {"ms": 20, "pairs": False},
    ],
)
def test_removing_the_first_slow_run_opens_no_way_past_the_gate(lab, cli, slow, later_nights):
    lab.sweep(10, code="a")
    for _ in range(1 + later_nights):
        lab.sweep(**slow)
    assert cli("db", "remove-run", 2, "--yes").code == 0
    assert len(lab.findings()) == bool(later_nights)
    assert [lab.sweep(**slow), lab.sweep(**slow)] == [3, 3]
    assert lab.findings("run", "last_good_run", "state") == [(3, 1, "open")]


def test_removing_the_control_loses_no_slowdown(lab, cli):
    for ms in (10, 10, 10.4):
        lab.sweep(ms)
    cli("db", "remove-run", 1, "--yes")
    assert lab.sweep(10.8) == 3


@pytest.mark.parametrize("code", ["a", None])
def test_a_library_on_both_sides_is_judged_from_history_and_named(lab, cli, code):
    lab.sweep(10, code="a")
    assert lab.sweep(10, library=2, code=code) == 3
    [(evidence, also)] = lab.findings("evidence", "also_changed")
    assert (evidence, also) == ("environment", "the environment (libm.so); host job-1 -> job-2")
    assert "from a change of the environment" in cli("report").out
    assert lab.sweep(10, library=2, host=0.5) == 3
    assert opsweep.results().evidence[0] == "paired"
    assert lab.sweep(10, code=code) == 0
    assert lab.findings("kind", "state")[0] == ("slower", "fixed")


def test_a_gain_in_the_code_and_a_loss_in_a_library_are_both_reported(lab):
    lab.sweep(10)
    assert lab.sweep(5, library=2) == 3
    assert sorted(lab.findings("kind", "evidence", "change")) == [
        ("faster", "paired", approx(-0.5, abs=0.01)),
        ("slower", "environment", approx(1, abs=0.02)),
    ]


def test_a_harmless_upgrade_lets_pairs_acquit_again(lab):
    assert [lab.sweep(10), lab.sweep(10, library=1.01), lab.sweep(10, library=1.01, host=2)] == [4, 0, 0]
    assert controls() == [1, 2]


def test_unchanged_code_is_not_blamed_for_its_host(lab):
    assert [lab.sweep(10, code="a", host=host) for host in (1, *[1] * 6, *[1.3] * 8)] == [4] + [0] * 14
    assert lab.findings() == []


def test_a_gross_slowdown_with_no_known_cause_holds_the_gate_until_it_is_a_finding(lab):
    lab.sweep(10, code="a")
    assert [lab.sweep(10, code="a", host=2) for _ in range(6)] == [4, 4, 4, 4, 3, 3]
    assert lab.findings("evidence", "run", "change") == [("environment", 2, approx(1))]


def test_a_pair_without_a_verdict_holds_the_gate_and_moves_nothing(lab):
    lab.sweep(10)
    assert [lab.sweep(20, margin=1.5), lab.sweep(20)] == [4, 3]
    assert controls() == [1, 1]


def test_imported_history_is_the_evidence_until_there_is_a_control(lab):
    lab.steady(3, {COPY: 10}, origin="import")
    assert lab.sweep(20) == 3
    lab.sweep(22)
    assert lab.findings("evidence", "run") == [("history", 4), ("paired", 5)]


@pytest.mark.parametrize("pairs", [True, False])
def test_a_release_that_is_swept_late_narrows_the_finding(lab, cli, pairs):
    lab.sweep(99, day=0, code="v1.0")
    lab.sweep(197, day=2, code="v1.2", pairs=pairs)
    cli("triage", 1, "acknowledged")
    lab.sweep(184, day=1, code="v1.1", pairs=pairs)
    first, *rest = lab.findings("last_good_revision", "revision", "before_ms", "after_ms", "state")
    assert first == ("v1.0", "v1.1", approx(99), approx(184, rel=0.01 if pairs else 0.04), "acknowledged")
    assert rest == [("v1.1", "v1.2", approx(184, rel=0.01), approx(197, rel=0.01), "open")] * pairs


def test_a_release_before_all_others_is_paired_with_a_later_one(lab):
    lab.sweep(20, day=5)
    lab.sweep(10, day=1, host=3)
    assert lab.findings("kind", "evidence", "revision") == [("slower", "paired", "r5")]


@pytest.mark.parametrize("pairs", [True, False])
@pytest.mark.parametrize(("ms", "passes"), [(10, True), (17, False)])
def test_a_slow_old_commit_that_is_swept_late_hides_no_slowdown(lab, pairs, ms, passes):
    lab.sweep(10, day=5)
    lab.sweep(30, day=4, pairs=pairs)
    assert (lab.sweep(ms, day=6, pairs=pairs) == 0) == passes


def test_a_slow_commit_does_not_pass_because_its_revert_was_swept_first(lab):
    lab.sweep(10, day=0)
    lab.sweep(10, day=4)
    assert [lab.sweep(20, day=2), lab.sweep(20, day=3), lab.sweep(10, day=1), lab.sweep(10, day=5)] == [
        3,
        3,
        0,
        0,
    ]
    assert lab.findings("kind", "state")[0] == ("slower", "fixed")


@pytest.mark.parametrize("code", ["b", None])
def test_quiet_nights_clear_an_upgrade_that_a_busy_host_made_look_slow(lab, code):
    for _ in range(6):
        lab.sweep(10, code="a")
    assert [lab.sweep(10, library=1.001, code=code, host=host) for host in (1.3, 1, 1)] == [3, 3, 0]
    assert lab.findings("evidence", "state") == [("environment", "fixed")]


def test_a_branch_is_paired_with_its_baseline_and_moves_nothing(lab):
    lab.sweep(10)
    branch = {"revision": Revision("x", "topic", main_line=False), "baseline": 1}
    assert [lab.sweep(20, host=0.5, **branch), lab.sweep(10, host=2, **branch), lab.sweep(10)] == [3, 0, 0]
    assert lab.findings("basis", "evidence", "last_good_run") == [("baseline", "paired", 1)]


def test_a_baseline_that_did_not_time_a_case_does_not_make_it_new(lab):
    lab.sweep(10)
    checked = lab.add({COPY: "unsupported"})
    assert lab.sweep(20, revision=Revision("x", "topic", main_line=False), baseline=checked) == 3


def test_creep_against_a_pinned_run_leaves_out_the_host(tmp_path):
    for name, drift in (("host", {"host": 1.2, "ms": 10}), ("code", {"ms": 12})):
        lab = Sweeps(tmp_path / f"{name}.db")
        lab.sweep(10)
        for _ in range(8):
            lab.sweep(**drift, thresholds=Thresholds(step=0.3, pinned=1))
        assert lab.findings("basis", "evidence") == [("pinned", "paired")] * (name == "code")


def test_pruning_keeps_the_snapshots_of_controls_and_of_recent_runs(db, cli):
    lab = Sweeps(db)
    for run, day in enumerate((0, 1, 99), 1):
        lab.sweep(10, day=day)
        with lab.database.write() as connection:
            store_code(connection, run, {"numba": CodeVersion(Launch("numba", "numba"), kernels=f"k{run}")})
            store_snapshot(connection, f"k{run}", b"archive")
    assert "1 snapshot of old code" in cli("db", "prune", "--before", "30d", "--yes").err
    assert [read_snapshot(lab.database, f"k{run}") for run in (1, 2, 3)] == [b"archive", None, b"archive"]
