"""No command destroys or doubles data, and exit code 1 is kept for wrong answers."""

import csv
import io
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support import ROOT, write
from support.nights import COPY, QUANTISE, Nights

import opsweep
from opsweep.analysis.detect.judge import analyse
from opsweep.errors import Unavailable
from opsweep.records import SOLVED, Case, Result, Retest, RetestVerdict, Revision, RunState, Status, Timing
from opsweep.storage import runs, upkeep
from opsweep.storage.catalogue import Catalogue
from opsweep.storage.database import open_database
from opsweep.storage.runs import run_column
from opsweep.storage.spool import Spool
from opsweep.storage.writes import Delivery, store

CASE, OTHER = (Case(problem, "numba", driver="reorder") for problem in (COPY, QUANTISE))


def begin(database, *keys):
    with database.write() as connection:
        run = runs.begin_run(connection, runs.NewRun("nightly", Revision("new", "main")))
        series = Catalogue().series_ids(connection, keys)
        runs.store_plan(connection, run, runs.StoredPlan({}, "", {}, series, {}))
    return run, series


def timed(case, machine, ms):
    return Result(case, machine, "zen5-a", Status.PASSED, timing=Timing(ms))


def counts(db):
    return opsweep.runs(db=db).sort_values("run").results.tolist()


@pytest.mark.parametrize("name", ["opsweep.db", "other.db", "link.md", "opsweep.db-wal", "other.db-shm"])
@pytest.mark.parametrize(
    "command",
    [
        "report -o",
        "export --format csv -o",
        "export --full -o",
        "db backup",
        "scheduler --port 0 --scheduler-file",
    ],
)
def test_no_output_replaces_a_database(cli, command, name):
    Nights("opsweep.db").add({COPY: 1.0})
    assert cli("db", "backup", "other.db").code == 0
    Path("link.md").symlink_to("opsweep.db")
    answer = cli(*command.split(), name)
    assert (answer.code, bool(re.search("a database|the database|never overwrites", answer.err))) == (2, True)
    assert counts("opsweep.db") == counts("other.db") == [1]


@pytest.mark.parametrize("name", ["opsweep.db-wal", "opsweep.db-journal"])
@pytest.mark.parametrize("command", ["db copy", "db migrate --db", "demo --no-dashboard --db"])
def test_no_database_is_made_in_a_file_of_another(cli, command, name):
    Nights("opsweep.db").add({COPY: 1.0})
    answer = cli(*command.split(), name)
    assert (answer.code, "part of the database" in answer.err, counts("opsweep.db")) == (2, True, [1])


def test_only_a_full_export_replaces_an_archive(cli):
    Nights("opsweep.db").add({COPY: 1.0})
    assert [cli("export", "--full", "-o", "all.zip").code for _ in range(2)] == [0, 0]
    Path("link.csv").symlink_to("all.zip")
    for command in ("report -o all.zip", "export -o link.csv"):
        answer = cli(*command.split())
        assert (answer.code, "is an archive" in answer.err) == (2, True)
    assert (cli("import", "all.zip", "--db", "new.db").code, counts("new.db")) == (0, [1])
    Path("cut.zip").write_bytes(Path("all.zip").read_bytes()[:900])
    assert "not a whole archive" in cli("import", "cut.zip").err


def test_no_output_replaces_its_input(cli):
    log = write("model.yaml", "a log")
    Path("link.yaml").symlink_to(log)
    for output in (log, "link.yaml"):
        assert "the input itself" in cli("capture", log, "-o", output).err
    with log.open() as piped:
        command = [sys.executable, "-m", "opsweep", "capture", "-", "-o", log]
        done = subprocess.run(
            command, stdin=piped, capture_output=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
        )
    assert (done.returncode, b"the input itself" in done.stderr, log.read_text()) == (2, True, "a log")


def spool_of(database, run, say):
    return Spool(database, run_column(database, run, "uuid"), run, say)


def leave_waiting(database, run):
    """What a sweep leaves when it ends during an outage."""
    spool = spool_of(database, run, print)
    spool.folder.mkdir(parents=True)
    spool.send(Delivery([timed(CASE, "zen5", 1.0)], ending=(RunState.FINISHED, "")))


def test_a_backup_leaves_the_real_databases_waiting_results_alone(cli, db, caplog):
    database = Nights(db).database
    run, _ = begin(database, (CASE, "zen5"))
    assert cli("db", "backup", "backup.db").code == 0
    leave_waiting(database, run)
    assert cli("db", "flush", "--db", "backup.db").code == 0
    assert "wait for another copy" in caplog.text
    with open_database("backup.db") as backup, spool_of(backup, run, print) as resumed:
        assert resumed.flush(5, lambda: False)
    assert counts("backup.db") == [0]
    assert cli("db", "flush").code == 0
    assert counts(db) == [1]


@pytest.mark.parametrize(("move", "options"), [(shutil.move, []), (shutil.copy, ["--adopt"])])
def test_waiting_results_follow_a_database_that_has_moved(cli, move, options):
    with Nights("old.db").database as database:
        leave_waiting(database, begin(database, (CASE, "zen5"))[0])
    move("old.db", "new.db")
    assert cli("db", "flush", "--db", "new.db", *options).code == 0
    assert counts("new.db") == [1]


@pytest.fixture
def swept(cli):
    """A night, and a sweep that began within a second, was interrupted and has results of every status."""
    nights = Nights("opsweep.db")
    nights.add({COPY: 1.0, QUANTISE: 2.0})
    started = datetime.now(UTC).replace(microsecond=123456)
    results = [
        Result(
            CASE,
            status.value,
            "a",
            status,
            timing=Timing(1 / 3) if status in SOLVED else None,
        )
        for status in Status
    ]
    with nights.database.write() as connection:
        run = runs.begin_run(connection, runs.NewRun("nightly", None, started=started))
        store(connection, Catalogue(), run, Delivery(results, ending=(RunState.INTERRUPTED, "")))
    return [2, len(Status)]


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_importing_a_databases_own_rows_adds_nothing(cli, swept, suffix):
    assert cli("export", "-o", f"rows.{suffix}").code == 0
    assert "Added 0 results in 0 runs" in cli("import", f"rows.{suffix}").err
    assert counts("opsweep.db") == swept


@pytest.mark.parametrize("fraction", ["", ".123"])
def test_nor_does_it_once_their_times_have_been_cut(cli, swept, fraction):
    assert ".123456" in (rows := cli("export").out)
    assert cli("import", write("rows.csv", rows.replace(".123456", fraction))).code == 0
    assert counts("opsweep.db") == swept


def test_a_sweep_and_the_import_of_its_rows_are_one_run_in_a_copy(cli, swept):
    cli("export", "--status", "passed", "-o", "some.csv")
    assert cli("import", "some.csv", "--db", "rows.db").code == 0
    for source, target in (("rows.db", "opsweep.db"), ("opsweep.db", "rows.db")):
        assert "Added 0 runs" in cli("db", "copy", source, target).err
        assert counts(target) == swept
    assert opsweep.runs().state.tolist() == ["interrupted", "finished"]


def test_a_merge_of_machines_during_a_sweep_loses_no_finding(cli, db):
    nights, said = Nights(db), []
    nights.steady(6, {COPY: 1.0, QUANTISE: 1.0, "--reorder 1": 1.0})
    nights.add({COPY: 1.0, QUANTISE: 1.0}, day=-1, machines=["lab"])
    first = Case("--reorder 1", "numba", driver="reorder")
    run, series = begin(nights.database, *((case, "zen5") for case in (CASE, OTHER, first)))
    with spool_of(nights.database, run, said.append) as spool:
        spool.send(Delivery([timed(first, "zen5", 1.0)]))
        assert spool.flush(5, lambda: False)
        assert cli("db", "rename-machine", "zen5", "lab", "--yes").code == 0
        retest = Retest(series[0], RetestVerdict.CONFIRMED, 1.0, 2.0, (CASE, "zen5"))
        keyless = Retest(series[1], RetestVerdict.REFUTED, 1.0, 1.0)  # as version 0.1.0 spooled them
        ending = RunState.INCOMPLETE, ""
        spool.send(Delivery([timed(CASE, "zen5", 2.0)], retests=[retest, keyless], ending=ending))
        assert spool.flush(5, lambda: False)
    analyse(nights.database)
    found = nights.findings("kind", "problem", "machine", "run")
    assert (sorted(found), said) == ([("missing", QUANTISE, "lab", run), ("slower", COPY, "lab", run)], [])
    assert cli("db", "flush").code == 0


def test_a_rename_does_not_become_a_merge_that_nobody_was_asked_about(cli):
    nights = Nights("opsweep.db")
    nights.add({COPY: 1.0})
    change = upkeep.rename_machine(nights.database, "zen5", "lab")
    nights.add({COPY: 1.0}, machines=["lab"])
    with pytest.raises(Unavailable, match="nothing was done"):
        change.apply()


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
def test_no_line_end_in_a_cell_starts_a_row(cli, end):
    Nights("opsweep.db").add({COPY: 1.0})
    cli("export", "--sql", f"SELECT 'a{end}=1+1' AS reason, 'b{end}' AS more", "-o", "a.csv")
    text = Path("a.csv").read_bytes().decode()
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["reason", "more"], [f"a{end}=1+1", f"b{end}"]]
    assert text.startswith("reason,more\n")


@pytest.mark.parametrize("error", [KeyError, EOFError, SystemExit])
def test_an_unforeseen_error_is_no_wrong_answer(cli, monkeypatch, error):
    message = "https://me:hunter2@localhost"

    def fail(*_, **__):
        raise error(message)

    monkeypatch.setattr("opsweep.storage.database.open_database", fail)
    answer = cli("runs")
    assert (answer.code, "Traceback" in answer.err, "hunter2" in answer.err) == (4, True, False)


def test_nor_is_a_closed_pipe(cli):
    Nights("opsweep.db").add({f"--reorder {size}": 1.0 for size in range(1, 200)})
    reading, writing = os.pipe()
    os.close(reading)
    command, env = [sys.executable, "-m", "opsweep", "export"], os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=env)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_read_only_server_can_be_read_and_says_why_it_cannot_be_written(cli, postgres):
    Nights(url := postgres.create("standby")).add({COPY: 1.0})
    url += "?options=-cdefault_transaction_read_only%3Don"
    assert [cli(command, "--db", url).code for command in ("results", "report", "export")] == [0] * 3
    rows = write("a.csv", "timestamp,problem,impl,machine,time_ms\n2027-01-01,p,a,m,1")
    for command in (["import", rows], ["db", "remove-run", 1, "--yes"], ["run", "smoke"]):
        answer = cli(*command, "--db", url)
        assert (answer.code, "is read-only" in answer.err, "Traceback" in answer.err) == (4, True, False)


@pytest.fixture
def read_only(tmp_path):
    """A folder, and a read-only view of it. Permissions would not stop root."""
    folder, view = tmp_path / "writable", tmp_path / "read only?"
    folder.mkdir()
    view.mkdir()
    if subprocess.run(["mount", "--bind", "-o", "ro", folder, view]).returncode:
        pytest.skip("needs the right to mount")
    yield folder, view
    subprocess.run(["umount", "--lazy", view], check=True)


@pytest.mark.parametrize("beside", [[], ["-wal"], ["-wal", "-shm"]])
def test_sqlite_can_be_read_in_a_read_only_folder(cli, read_only, beside):
    folder, view = read_only
    nights = Nights("opsweep.db")
    nights.add({COPY: 1.0})  # this is still in the write-ahead log
    if not beside:
        nights.database.engine.dispose()
    for suffix in ("", *beside):
        subprocess.run(["cp", f"opsweep.db{suffix}", folder], check=True)
    db = view / "opsweep.db"
    assert counts(db) == [1]
    for command in (["results"], ["report"], ["sql", "SELECT * FROM runs"], ["db", "backup", "copy.db"]):
        assert cli(*command, "--db", db).code == 0
    assert counts("copy.db") == [1]
    answer = cli("db", "prune", "--before", "1d", "--yes", "--db", db)
    assert (answer.code, "readonly" in answer.err) == (4, True)


def test_a_reader_without_locks_notices_a_writer(read_only):
    folder, view = read_only
    Nights(folder / "a.db").database.engine.dispose()
    os.utime(folder / "a.db", (1, 1))
    with open_database(view / "a.db") as database:
        with (
            pytest.raises(Unavailable, match="written while"),
            database.read(),
            closing(sqlite3.connect(folder / "a.db", isolation_level=None)) as writer,
        ):
            writer.execute("INSERT INTO host (name) VALUES ('new')")
        Nights(folder / "a.db").add({COPY: 1.0})
        assert len(runs.list_runs(database)) == 1
