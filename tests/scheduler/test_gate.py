"""Ways in which a slow kernel might get past the gate, with real sweeps. Each CI job has a new host name."""

import itertools
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from support import PACED_PLUGIN, ROOT, commit, git, processes, wait_for, write

import opsweep
from opsweep.records import RunState
from opsweep.scheduler.planning.plan import Request, make_plan
from opsweep.scheduler.run_setup import RunSetup
from opsweep.storage import runs, schema
from opsweep.storage.database import open_database

# Its pace comes from a module outside its folder, which is on both sides of any pair. A case's first five
# rounds have a process each, so a sixth process is one that confirms.
PLUGIN = """
import os, pathlib, sys, time
import opsweep

HOME = pathlib.Path({home!r})
sys.path.append(str(HOME / "library"))
import pacer

@opsweep.implementation("reorder", name="paced")
def prepare(problem, tensors):
    (HOME / f"{{os.getpid()}}.pid").touch()
    fault = pacer.WHILE_CONFIRMING * (len(list(HOME.glob("*.pid"))) > 5)
    while fault == "hang" and not (HOME / "go on").exists():
        (HOME / "hanging").touch()
        time.sleep(0.05)

    def run():
        end = time.perf_counter() + (1 if fault == "recover" else pacer.PACE) * 2e-4
        tensors["dst"][...] = tensors["src"] + 1 if fault == "err" else tensors["src"]
        while time.perf_counter() < end:
            pass

    return run
"""
THRICE = """
def prepare(problem, tensors, prepare_once=prepare):
    run = prepare_once(problem, tensors)
    return lambda: (run(), run(), run())
"""
# It has four causes to be slow, none of which is in its snapshot.
INDIRECT = """
import importlib.util, os, pathlib, sys, time
import opsweep

sys.path.append({library!r})
spec = importlib.util.spec_from_file_location("by_path", {library!r} + "/by_path.py")
spec.loader.exec_module(by_path := importlib.util.module_from_spec(spec))
try:
    from optional import PACE
except ImportError:
    PACE = 3
table = pathlib.Path(__file__).with_name("table.txt")
PACES = [
    by_path.PACE, PACE, int(os.environ.get("MKL_PACE", 1)), int(table.read_text()) if table.exists() else 3
]

@opsweep.implementation("reorder", name="paced")
def prepare(problem, tensors):
    def run():
        end = time.perf_counter() + PACES[{cause}] * {pace} * 2e-4
        tensors["dst"][...] = tensors["src"]
        while time.perf_counter() < end:
            pass

    return run
"""
CASES = "impl: paced\nrounds: 5\ncases: [{driver: reorder, shapes: [20]}]\n"


@pytest.fixture
def job(cli, monkeypatch, tmp_path):
    numbers = itertools.count(1)

    def run(*arguments):
        for file in tmp_path.glob("*.pid"):
            file.unlink()
        monkeypatch.setenv("OPSWEEP_HOST", f"job-{next(numbers)}")
        return cli("run", *arguments, "--gate")

    return run


def findings(*fields):
    return [tuple(row) for row in opsweep.findings().sort_values("finding")[list(fields)].to_numpy()]


@pytest.mark.cluster
def test_a_slow_library_holds_the_gate_whatever_happens_to_the_runs(job, cli, tmp_path):
    def library(pace, fault=""):
        write("library/pacer.py", f"PACE, WHILE_CONFIRMING = {pace}, {fault!r}")

    write("plugin/paced.py", PLUGIN.format(home=str(tmp_path)))
    batch = write("b.yaml", f"plugins: plugin/paced.py\n{CASES}")
    library(1)
    assert job(batch).code == 4  # there is no baseline yet

    library(3, "hang")
    for file in tmp_path.glob("*.pid"):
        file.unlink()
    with processes(tmp_path) as start:
        start("run", batch, "--gate")
        wait_for((tmp_path / "hanging").exists)
    write("go on", "")
    assert job("--resume", 2).code == 3
    assert findings("kind", "evidence", "change") == [("slower", "environment", pytest.approx(2, abs=0.3))]
    assert "the environment (pacer" in opsweep.findings().also_changed[0]

    # An edit to the plugin gives a pair now, which must not acquit.
    assert cli("db", "remove-run", 2, "--yes").code == 0
    library(3)
    write("plugin/notes.py", "")
    assert job(batch).code == 3
    [result] = opsweep.results().itertuples()
    assert (result.evidence, result.ratio) == ("environment", pytest.approx(1, abs=0.1))


@pytest.mark.cluster
def test_what_confirmation_shows_counts(job, tmp_path):
    write("plugin/paced.py", PLUGIN.format(home=str(tmp_path)))
    batch = write("b.yaml", f"plugins: plugin/paced.py\n{CASES}")
    codes = []
    for settings in ("1, ''", "3, 'err'", "3, 'recover'"):
        write("library/pacer.py", f"PACE, WHILE_CONFIRMING = {settings}")
        codes.append(job(batch).code)
    assert codes == [4, 1, 0]
    assert findings("kind", "run") == [("newly failing", 2), ("recovered", 3)]


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("cause", "named"), [*enumerate(["by_path.py", "optional.py", "$MKL_PACE", "table.txt"])]
)
def test_a_control_that_is_slowed_too_does_not_acquit(job, tmp_path, monkeypatch, cause, named):
    def plugin(pace):
        write("plugin/paced.py", INDIRECT.format(library=str(tmp_path / "library"), cause=cause, pace=pace))

    plugin(1)
    write("library/by_path.py", "PACE = 1")
    write("library/optional.py", "PACE = 1")
    batch = write("b.yaml", f"plugins: plugin/paced.py\n{CASES}")
    if named == "table.txt":
        write("plugin/table.txt", "1")
    job(batch)

    plugin(3 if named == "table.txt" else 1.0)  # there, only the control lacks its table
    if named == "by_path.py":
        write("library/by_path.py", "PACE = 3.0")
    elif named == "optional.py":
        (tmp_path / "library/optional.py").unlink()
    elif named == "$MKL_PACE":
        monkeypatch.setenv("MKL_PACE", "3")
    assert job(batch).code == 3
    assert findings("kind", "change") == [("slower", pytest.approx(2, abs=0.3))]
    assert named in f"{opsweep.findings().also_changed[0]} {opsweep.results().unpaired[0]}"


@pytest.mark.cluster
def test_a_pair_tells_a_slow_build_from_a_slow_host(job, tmp_path, monkeypatch):
    commit(tmp_path / "repo", paced_py=PACED_PLUGIN)

    def batch(pace, shapes):
        source = f"source: {{repo: repo, build: \"echo 'SLOW = dict([(20, {pace})])' > pace.py\"}}"
        return write("b.yaml", f"{source}\nplugins: paced.py\n{CASES.replace('20', shapes)}")

    assert job(batch(1, "20")).code == 4
    with open_database() as database, database.write() as connection:  # that job's clock was wrong
        next_year = datetime.now(UTC) + timedelta(days=365)
        connection.execute(schema.run.update().values(started=next_year, ordered_at=next_year))

    monkeypatch.setenv("XDG_TEST_PACE", "4")
    commit(tmp_path / "repo")
    answer = job(batch(1, "20, 21"))
    assert answer.code == 0, answer.out  # neither the host nor the new case counts
    assert "Run 1 is dated in the future" in answer.err
    assert opsweep.runs().run.tolist() == [2, 1]

    monkeypatch.setenv("XDG_TEST_PACE", "2")
    assert job(batch(2, "20, 21")).code == 3
    assert findings("kind", "evidence", "problem", "change") == [
        ("slower", "paired", "--reorder 20", pytest.approx(1, abs=0.15))
    ]


@pytest.mark.cluster
def test_a_control_that_no_longer_builds_leaves_a_branch_to_history(job, tmp_path):
    repo, compiler = tmp_path / "repo", write("old-compiler", "")
    commit(repo, paced_py=PACED_PLUGIN, pace_py="", build_sh=f"test -e {compiler.absolute()}")
    batch = write("b.yaml", f"source: {{repo: repo, build: sh build.sh}}\nplugins: paced.py\n{CASES}")
    job(batch)
    compiler.unlink()
    shutil.rmtree(make_plan(Request((str(batch),))).package.code.checkout.home)  # as on a new host
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, pace_py="SLOW = {20: 3}", build_sh="true")
    assert job(batch, "--revision", "topic").code == 3
    assert findings("kind", "evidence") == [("slower", "history")]
    assert "sh build.sh" in opsweep.results().unpaired[0]


@pytest.mark.cluster
def test_a_merged_branch_and_a_force_push_leave_a_regression_open(job, tmp_path):
    repo, batch = tmp_path / "repo", write("b.yaml", f"source: {{repo: repo}}\nplugins: paced.py\n{CASES}")
    first = commit(repo, paced_py=PACED_PLUGIN, pace_py="")
    job(batch)
    git(repo, "switch", "--quiet", "--create", "topic")
    inside = commit(repo, notes_txt="")
    git(repo, "switch", "--quiet", "main")
    commit(repo, pace_py="SLOW = {20: 3}")
    git(repo, "merge", "--quiet", "--no-edit", "topic")
    assert job(batch).code == 3
    assert job(batch, "--revision", inside).code == 0

    git(repo, "reset", "--quiet", "--hard", first)
    commit(repo, "rewritten", pace_py="SLOW = {20: 3.0}")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--quiet", "--prune=now")
    answer = job(batch)
    assert answer.code == 3
    assert "force-push" in opsweep.runs().message[0]  # and so in its report
    assert "Judging 1 case from history" in answer.err
    assert findings("kind", "run", "state")[0] == ("slower", 2, "open")


@pytest.mark.cluster
def test_a_slow_built_in_kernel_is_paired_with_its_snapshot(cli, tmp_path):
    copy = shutil.copytree(
        ROOT / "opsweep", tmp_path / "copy/opsweep", ignore=shutil.ignore_patterns("__pycache__")
    )
    batch = write("b.yaml", "rounds: 5\ncases: [{driver: reorder, shapes: [256x256]}]")
    with processes(tmp_path) as start:

        def job(host):
            return start("run", batch, "--gate", env={"PYTHONPATH": str(copy.parent), "OPSWEEP_HOST": host})

        assert job("job-1").wait(300) == 4
        with (copy / "kernels/drivers/reorder/kernel.py").open("a") as file:
            file.write(THRICE)
        assert job("job-2").wait(300) == 3
    assert findings("kind", "evidence") == [("slower", "paired")]


def begun(plan, database):
    setup = RunSetup(plan, database, None, None)
    return setup.begin(setup.beginning({})).run


@pytest.mark.parametrize("date", ["2001-01-01T00:00Z", "2099-01-01T00:00Z"])
def test_history_follows_ancestry_whatever_the_dates_of_the_commits(cli, tmp_path, monkeypatch, date):
    repo, batch = tmp_path / "repo", write("b.yaml", f"source: {{repo: repo}}\nplugins: paced.py\n{CASES}")
    monkeypatch.setenv("GIT_COMMITTER_DATE", date)

    def sweep(revision):
        plan = make_plan(Request((str(batch),), revision=revision))
        run = begun(plan, database)
        with database.write() as connection:
            runs.end_run(connection, run, RunState.FINISHED)

    with open_database(create=True) as database:
        commits = [commit(repo, paced_py=PACED_PLUGIN, pace_py=""), commit(repo)]
        sweep(commits[1])
        commits += [commit(repo) for _ in range(3)]
        for index in (4, 2, 0, 3):
            sweep(commits[index])
    assert opsweep.runs().sort_values("ordered_at").revision.tolist() == commits


def test_a_slow_clock_moves_no_history(cli, tmp_path):
    commit(tmp_path / "repo", paced_py=PACED_PLUGIN, pace_py="")
    plan = make_plan(Request((str(write("b.yaml", f"source: {{repo: repo}}\nplugins: paced.py\n{CASES}")),)))
    with open_database(create=True) as database:
        with database.write() as connection:
            for days in (100, 101, 102):
                runs.begin_run(
                    connection, runs.NewRun("b", None, started=datetime.now(UTC) + timedelta(days))
                )
        places = runs.run_places(database)
        assert runs.pull_back_future(database) == []
        begun(plan, database)
        assert runs.run_places(database) == {**places, 4: places[3] + runs.TICK}
