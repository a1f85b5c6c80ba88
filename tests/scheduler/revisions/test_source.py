"""Code under test in a git repository: revisions, builds, the main line, comparing and bisecting."""

from types import SimpleNamespace

import pytest
from support import PACED_PLUGIN, commit, git, write

from opsweep.analysis.verdict import speed_verdict
from opsweep.errors import Unavailable
from opsweep.records import Case, Kind, Pair, Result, Status
from opsweep.scheduler.planning.plan import Request, make_plan
from opsweep.scheduler.revisions.bisect import bisect, search
from opsweep.scheduler.worker import code

CASES = "impl: paced\nrounds: 5\ncases: [{driver: reorder, shapes: [20]}]\n"


@pytest.fixture
def repo(tmp_path):
    commit(
        tmp_path / "repo",
        "first",
        paced_py=PACED_PLUGIN,
        pace_py="",
        build_sh=f"echo built >> {tmp_path}/builds",
    )
    write(tmp_path / "source.yaml", "source: {repo: repo, build: sh build.sh}\nplugins: paced.py\n" + CASES)
    write(tmp_path / "folder.yaml", "plugins: repo/paced.py\n" + CASES)
    return tmp_path / "repo"


def revision(repo, batch="folder.yaml", **request):
    return make_plan(Request((str(repo.parent / batch),), **request)).revision


def test_what_is_on_the_main_line(repo):
    first, second = git(repo, "rev-parse", "HEAD"), commit(repo)
    write(repo / "untracked.txt", "")
    assert (revision(repo).name, revision(repo).main_line, revision(repo).replaced_at) == (second, True, None)
    assert revision(repo, revision="label").name == "label"
    git(repo, "checkout", "--quiet", first)
    assert revision(repo).main_line
    assert revision(repo).replaced_at
    write(repo / "pace.py", "# edited")
    assert (revision(repo).dirty, revision(repo).main_line, revision(repo).ancestors) == (
        True,
        False,
        (first,),
    )
    git(repo, "switch", "--quiet", "--create", "topic")
    topic = commit(repo, pace_py="# committed")
    assert (revision(repo).branch, revision(repo).main_line, revision(repo).dirty) == ("topic", False, False)
    assert revision(repo, "source.yaml").name == second  # not what is checked out
    assert revision(repo, "source.yaml", revision="topic").name == topic


def test_a_remote_source_is_fetched_anew(repo):
    write(repo.parent / "remote.yaml", f"source: {{repo: 'file://{repo}'}}\nplugins: paced.py\n{CASES}")
    before = revision(repo, "remote.yaml").name
    assert commit(repo) == revision(repo, "remote.yaml").name != before


@pytest.mark.cluster
def test_a_commit_is_built_once_and_a_failed_build_fails_the_run(repo, cli, tmp_path):
    assert [cli("run", "source.yaml", "--mode", "check").code for _ in range(2)] == [0, 0]
    assert (tmp_path / "builds").read_text() == "built\n"
    broken = commit(repo, build_sh="echo 'no such header'; exit 2")
    assert cli("run", "source.yaml").code == 4
    run = cli("runs", "--format", "json").rows[0]
    assert (run["state"], run["revision"]) == ("failed", broken)
    assert "no such header" in run["message"]
    commit(repo, build_sh="true", paced_py="import not_built")
    assert cli("run", "source.yaml").code == 4
    assert "No module named 'not_built'" in cli("runs", "--format", "json").rows[0]["message"]
    assert "has no revision 'absent'" in cli("run", "source.yaml", "--revision", "absent").err


def test_the_cache_of_built_commits_is_bounded(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(code, "KEPT_BUILDS", 2)
    for _ in range(4):
        commit(repo)
        revision(repo, "source.yaml")
    assert len(list((tmp_path / "cache/code").iterdir())) == 2


@pytest.mark.cluster
def test_a_branch_is_judged_against_its_merge_base(repo, cli):
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, pace_py="SLOW = {20: 2}")
    assert "no baseline" in cli("run", "source.yaml", "--revision", "topic", "--gate").out
    assert cli("run", "source.yaml").code == 0
    git(repo, "switch", "--quiet", "main")
    commit(repo, pace_py="SLOW = {20: 2}  # the main line has moved on")
    assert cli("run", "source.yaml", "--revision", "topic", "--gate").code == 3
    (finding,) = cli("findings", "--format", "json").rows
    assert (finding["kind"], finding["run"], finding["last_good_run"], finding["main_line"]) == (
        "slower",
        3,
        2,
        False,
    )
    assert "opsweep run " in cli("triage", finding["finding"]).out


@pytest.mark.cluster
def test_uncommitted_edits_are_told_apart_from_history(repo, cli):
    cli("run", "folder.yaml", "--mode", "check")
    assert "fewer than two runs" in cli("compare").err
    write(repo / "pace.py", "WRONG = [20]")
    assert "uncommitted edits" in cli("run", "folder.yaml", "--mode", "check").err
    assert "off main" in cli("findings").out
    assert "with uncommitted edits" in cli("triage", 1).out
    assert "commit them and sweep again" in cli("bisect", 1).err
    assert "--good and --bad" in cli("bisect", "HEAD").err
    assert "--batch FILE" in cli("compare", "HEAD~1", "HEAD").err
    assert "with --batch FILE" in cli("compare", 1, 2, "--build", "make").err
    assert "run 2 is the latest" in cli("compare", 2).err


@pytest.mark.cluster
def test_two_revisions_are_compared_live(repo, cli, tmp_path):
    commit(repo, pace_py="SLOW = {20: 1.5}")
    (pair,) = cli("compare", "HEAD~1", "HEAD", "--batch", "folder.yaml", "--format", "json").rows
    assert (pair["verdict"], pair["change"]) == ("slower", pytest.approx(0.5, abs=0.05))
    assert not list(tmp_path.glob("*.db"))


@pytest.mark.cluster
def test_bisect_finds_a_wrong_answer_and_skips_commits_that_do_not_build(repo, cli):
    """The tutorial's test bisects a slowdown."""
    cli("run", "source.yaml", "--mode", "check")
    commit(repo)
    commit(repo, "break the build", build_sh="exit 1")
    commit(repo, "mend the build", build_sh="true")
    culprit = commit(repo, "the culprit", pace_py="WRONG = [20]")
    commit(repo)
    cli("run", "source.yaml", "--mode", "check")
    state = git(repo, "status", "--branch", "--porcelain"), git(repo, "worktree", "list")
    answer = cli("bisect", 1)
    assert answer.out == f"First commit with the change:\n{culprit} the culprit\n"
    assert state == (git(repo, "status", "--branch", "--porcelain"), git(repo, "worktree", "list"))
    assert f"bisected to {culprit[:10]}" in cli("triage", 1).out
    assert "does not show here" in cli("bisect", 1, "--good", culprit).err
    skipping = cli("bisect", 1, "--good", "HEAD~5", "--bad", "HEAD~1")
    assert "skipped: crashed cannot run: the build" in skipping.err


@pytest.mark.cluster
def test_bisect_finds_a_fault_and_its_cure_in_a_plugin_of_the_command_line(repo, cli):
    sweep = "run", write("bare.yaml", CASES), "--plugin", "repo/paced.py", "--mode", "check"
    cli(*sweep)
    culprit = commit(repo, "the culprit", pace_py="WRONG = [20]")
    cli(*sweep)
    assert cli("bisect", 1).out == f"First commit with the change:\n{culprit} the culprit\n"
    assert "differs in its baseline" in cli("run", "--resume", 2, "--baseline", 1).err
    assert "differs in its revision" in cli("run", "--resume", 2, "--revision", "another").err
    cure = commit(repo, "the cure", pace_py="")
    cli(*sweep)
    assert cure in cli("bisect", 2).out


@pytest.mark.cluster
def test_bisect_begins_inside_a_merged_branch(repo, cli):
    cli("run", "source.yaml", "--mode", "check")
    git(repo, "switch", "--quiet", "--create", "topic")
    inside, culprit = commit(repo, "inside"), commit(repo, "the culprit", pace_py="WRONG = [20]")
    git(repo, "switch", "--quiet", "main")
    git(repo, "merge", "--quiet", "--no-ff", "--no-edit", "topic")
    cli("run", "source.yaml", "--mode", "check")
    assert cli("run", "source.yaml", "--mode", "check", "--revision", inside).code == 0
    assert [row["state"] for row in cli("findings", "--format", "json").rows] == ["open"]
    assert culprit in cli("bisect", 1, "--good", inside).out


@pytest.mark.cluster
def test_a_run_is_not_resumed_at_another_commit(repo, cli):
    cli("run", "folder.yaml", "--mode", "check")
    commit(repo, table_txt="no snapshot holds this")
    assert "have changed since run 1" in cli("run", "--resume", 1).err
    git(repo, "checkout", "--quiet", "HEAD~1")
    assert cli("run", "--resume", 1).code == 0


def bisect_simulated(times, kind, change):
    """Among commits with these times, which pairs measure to within 1%."""

    def measure(cases, commit, control, threshold):
        pair = None
        if times[commit]:
            interval = [times[commit] / times[control] * error for error in (1, 0.99, 1.01)]
            pair = Pair(speed_verdict(*interval, threshold), *interval, times[control])
        return [Result(cases[0], "zen5", "a", Status.PASSED if pair else Status.CRASHED, pair=pair)]

    bench = SimpleNamespace(
        measure=measure,
        repository=SimpleNamespace(commit=str, between=lambda *_: list(times)[1:]),
        commit="bad",
        cases=[],
        observer=SimpleNamespace(say=print),
    )
    return bisect(bench, Case("--reorder 20", "paced"), kind, "good", change)


@pytest.mark.parametrize(("kind", "after"), [(Kind.SLOWER, 1.2), (Kind.FASTER, 0.8)])
def test_bisect_by_time_skips_what_has_no_time(kind, after):
    times = {"good": 1.0, "a": 1.03, "b": 0.97, "broken": None, "c": after, "bad": after}
    assert bisect_simulated(times, kind, after - 1) == ["broken", "c"]


@pytest.mark.parametrize(
    ("bad", "told"), [(197, r"\+7.1% .* the finding has \+45.9%"), (90, "-51"), (None, "crashed")]
)
def test_bisect_says_so_when_its_ends_do_not_reproduce_the_finding(bad, told):
    with pytest.raises(Unavailable, match=f"does not show here: beside good, bad gives {told}"):
        bisect_simulated({"good": 184, "a": 184, "bad": bad}, Kind.SLOWER, 197 / 135 - 1)


@pytest.mark.parametrize("first_bad", range(32))
def test_the_search_gives_every_commit_that_it_cannot_rule_out(first_bad):
    broken, asked = {9, 10, 16}, []

    def shows_change(index):
        asked.append(index)
        return None if index in broken else index >= first_bad

    found = search(range(32), shows_change)
    assert first_bad in found
    assert set(found[:-1]) <= broken
    assert len(asked) <= 5 + len(broken)
