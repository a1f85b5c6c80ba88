"""Gates in CI, and backfills."""

import shlex
import subprocess

import pytest
import yaml
from support import PACED_PLUGIN, ROOT, commit, git

WORKFLOW = ROOT / "examples/github-workflow.yml"
BATCH = "source: {repo: .}\nplugins: [paced.py]\nimpl: [paced]\ncases: [{driver: reorder, shapes: [20]}]\n"
COMPARE = "compare", "HEAD~1", "HEAD", "--batch", "repo/batch.yaml", "--gate", "--format", "markdown"


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", paced_py=PACED_PLUGIN, pace_py="", batch_yaml=BATCH)
    return tmp_path / "repo"


def test_the_workflow_is_valid(actionlint):
    linted = subprocess.run([actionlint, WORKFLOW], capture_output=True, text=True, check=False)
    assert (linted.returncode, linted.stdout) == (0, "")


@pytest.mark.cluster
def test_the_workflow_stops_a_slow_pull_request_in_a_shallow_checkout(repo, cli, tmp_path):
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, pace_py="SLOW = {20: 3}")
    git(repo, "switch", "--quiet", "--detach", "main")
    git(repo, "merge", "--quiet", "--no-ff", "--no-edit", "topic")
    git(repo, "update-ref", "refs/pull/1/merge", "HEAD")
    git(tmp_path, "init", "--quiet", clone := tmp_path / "clone")
    git(clone, "remote", "add", "origin", f"file://{repo}")
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["compare"]["steps"]
    git(
        clone, "fetch", "--quiet", f"--depth={steps[0]['with']['fetch-depth']}", "origin", "refs/pull/1/merge"
    )
    git(clone, "checkout", "--quiet", "FETCH_HEAD")
    (line,) = (step["run"] for step in steps if step.get("name") == "Compare")
    answer = cli(*shlex.split(line.replace("$BATCH", "clone/batch.yaml").partition(">")[0])[1:])
    assert answer.code == 3
    assert answer.out.startswith(
        f"### opsweep: 1 regression\n\n{git(clone, 'rev-parse', 'HEAD')[:10]} against "
    )
    assert "\n| slower | --reorder 20 | paced, 1 thread" in answer.out
    assert not list(tmp_path.glob("*.db"))


@pytest.mark.cluster
def test_a_new_case_passes_a_gate_and_a_wrong_or_lost_one_does_not(repo, cli):
    plugin = "import newer\n" + PACED_PLUGIN.replace('"paced"', '"added"')
    commit(
        repo,
        added_py=plugin,
        newer_py="",
        batch_yaml=BATCH.replace("[paced.py]", "[paced.py, added.py]").replace("[paced]", "[added]"),
    )
    answer = cli(*COMPARE)
    assert (answer.code, answer.out.splitlines()[0]) == (0, "### opsweep: passed")
    assert "| new | --reorder 20 | added" in answer.out
    commit(repo, added_py=plugin.replace("    def run", "    raise opsweep.Unsupported('no')\n    def run"))
    answer = cli(*COMPARE)
    assert (answer.code, "| no longer solved |" in answer.out) == (3, True)
    commit(repo, added_py=plugin, pace_py="WRONG = [20]")
    answer = cli(*COMPARE)
    assert (answer.code, "| failing |" in answer.out) == (1, True)


@pytest.mark.cluster
@pytest.mark.parametrize("change", ["build", "env", "renamed plugin"])
def test_the_base_of_a_pull_request_is_made_as_its_own_batch_says(repo, cli, change):
    if change == "build":
        build = "echo 'SLOW = dict([(20, 3)])' > pace.py"
        commit(repo, batch_yaml=BATCH.replace("repo: .", f'repo: ., build: "{build}"'))
    elif change == "env":
        commit(repo, batch_yaml=BATCH + "implementations: {paced: {env: {XDG_TEST_PACE: 3}}}")
    else:
        git(repo, "rm", "--quiet", "paced.py")
        commit(
            repo,
            moved_py=PACED_PLUGIN.replace("2e-4", "6e-4"),
            batch_yaml=BATCH.replace("paced.py", "moved.py"),
        )
    answer = cli(*COMPARE)
    assert (answer.code, "| slower |" in answer.out) == (3, True)


@pytest.mark.cluster
def test_a_pull_request_does_not_pass_if_both_sides_import_an_installed_copy(repo, cli):
    # As `pip install -e .` would have it.
    plugin = f"import sys; sys.path.insert(0, {str(repo)!r}); import mine\n{PACED_PLUGIN}PACE = vars(mine)"
    commit(repo, paced_py=plugin, **{"mine/__init___py": ""})
    commit(repo, **{"mine/__init___py": "SLOW = {20: 3}"})
    answer = cli(*COMPARE)
    assert (answer.code, "ran the later one's mine" in answer.out) == (4, True), answer.out


@pytest.mark.cluster
def test_a_gate_does_not_measure_main_for_a_checkout_of_a_branch(repo, cli):
    main = git(repo, "rev-parse", "HEAD")
    git(repo, "switch", "--quiet", "--create", "topic")
    topic = commit(repo, pace_py="SLOW = {20: 2}")
    answer = cli("run", "repo/batch.yaml", "--gate")
    assert (answer.code, "--revision HEAD" in answer.err, topic[:10] in answer.err) == (2, True, True)
    assert cli("compare", "main", "--batch", "repo/batch.yaml", "--gate").code == 2
    answer = cli("run", "repo/batch.yaml", "--mode", "check")
    assert f"Warning: the checkout is at {topic[:10]}" in answer.err
    assert f"Measuring revision {main[:10]} (main)" in answer.err
    assert main[:10] in answer.out


@pytest.mark.cluster
def test_a_backfill_sweeps_oldest_first_and_a_force_push_is_explained(repo, cli):
    first, wrong = git(repo, "rev-parse", "HEAD"), commit(repo, pace_py="WRONG = [20]")
    unfit = commit(repo, paced_py="")
    last = commit(repo, paced_py=PACED_PLUGIN, pace_py="")
    check = "run", "repo/batch.yaml", "--mode", "check"
    answer = cli(*check, "--revision", f"{first}..main", "--revision", first)
    assert (answer.code, f"Revision {unfit[:10]} was not swept" in answer.out) == (1, True)
    assert [row["revision"] for row in cli("runs", "--format", "json").rows] == [last, wrong, first]
    git(repo, "commit", "--quiet", "--amend", "--message", "rewritten")
    assert f"no longer holds {last[:10]}" in cli(*check).err
    assert "from a `source`" in cli("run", "smoke", "--revision", "a..b").err
