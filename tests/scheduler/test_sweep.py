"""Sweeps on this host."""

import signal
import subprocess
import sys

import pytest
from support import ROOT, is_gone, paced_batch, processes, wait_for, write

import opsweep
from opsweep.records import Host
from opsweep.scheduler.worker.cores import usable_cores


@pytest.mark.cluster
def test_the_smoke_batch_from_yaml_to_history(cli):
    swept = cli("run", "smoke")
    assert (swept.code, swept.out) == (
        0,
        f"Revision {opsweep.__version__}\nRun 1 (smoke) finished: 18 passed\n",
    )
    (run,) = cli("runs", "--format", "json").rows
    assert (run["run"], run["state"], run["revision"], run["dirty"]) == (
        1,
        "finished",
        opsweep.__version__,
        False,
    )
    results = cli("results", "--format", "json").rows
    assert len(results) == 18
    for row in results:
        assert 0 < row["fastest_ms"] <= row["low_ms"] <= row["time_ms"] <= row["high_ms"]
        assert row["setup_ms"] > 0
    assert results[0]["bytes"] == 2 * 4 * 2 * 64 * 13 * 13
    assert len(cli("history", "dtag=nChw16c", "ddt=s8", "--format", "json").rows) == 4
    (stored,) = cli(
        "sql",
        "SELECT versions, f32_gflops, length(rounds) AS size FROM environment, probe, result LIMIT 1",
        "--format",
        "json",
    ).rows
    assert '"numba"' in stored["versions"]
    assert stored["f32_gflops"] > 0
    assert stored["size"] == 5 * 16


@pytest.mark.cluster
def test_modes_threads_and_exit_codes(cli, tmp_path):
    batch = paced_batch(tmp_path, [20], "rounds: 1\nthreads: [1, all, 4000]", "WRONG = [20]")
    assert cli("run", batch, "--mode", "perf").code == 0
    rows = cli("results", "--format", "json").rows
    expected = dict.fromkeys({1, len(usable_cores())}, "unchecked") | {4000: "unsupported"}
    assert {row["threads"]: row["status"] for row in rows} == expected
    assert cli("run", batch, "--mode", "check", "--threads", "1").code == 1
    assert cli("run", batch, "--threads", "4000").code == 4  # nothing ran
    assert cli("run", batch, "--match", "absent").code == 4
    assert cli("run", batch, "--mode", "fast").code == 2
    assert [run["filtered"] for run in cli("runs", "--format", "json").rows] == [True] * 3


@pytest.mark.cluster
def test_each_round_has_a_process_of_its_own_and_an_explicit_environment(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "1")
    write(
        "spy.py",
        """
        import os, opsweep

        @opsweep.implementation("reorder", name="spy")
        def prepare(problem, tensors):
            leaked = {("PGPASSWORD", "secret"), ("MALLOC_TRIM_THRESHOLD_", "1")} & os.environ.items()
            assert int(os.environ["MALLOC_MMAP_THRESHOLD_"]) > 2**20
            with open("visits", "a") as file:
                print(problem.shape, os.getpid(), len(os.sched_getaffinity(0)), tensors.threads,
                len(leaked), file=file)
            return lambda: tensors["dst"].__setitem__(..., tensors["src"])
    """,
    )
    write("b.yaml", "plugins: spy.py\nimpl: spy\nrounds: 3\ncases: [{driver: reorder, shapes: [20, 30]}]")
    assert cli("run", "b.yaml").code == 0
    visits = [line.split() for line in (tmp_path / "visits").read_text().splitlines()]
    rounds = dict.fromkeys(tuple(visit[:2]) for visit in visits)  # a check prepares several times
    assert [size for size, _ in rounds] == ["20", "30"] * 3  # interleaved, and each in its own process
    assert {tuple(visit[2:]) for visit in visits} == {("1", "1", "0")}


@pytest.mark.cluster
def test_a_case_too_large_for_memory_is_refused(cli):
    write("b.yaml", "mode: check\ncases: [{driver: reorder, shapes: [100000x100000x100, 20]}]")
    assert cli("run", "b.yaml").code == 0
    assert "GB of memory" in cli("results", "--status", "unsupported").out


@pytest.mark.cluster
def test_a_missing_implementation_is_an_error_before_the_sweep(cli, monkeypatch):
    monkeypatch.setenv("OPSWEEP_ONEDNN", "/absent/libdnnl.so")
    answer = cli("run", "smoke", "--impl", "numba,onednn")
    assert answer.code == 2
    assert "conda-forge" in answer.err
    assert cli("runs", "--format", "json").rows == []


@pytest.mark.cluster
def test_ctrl_c_keeps_what_has_finished_and_resume_does_the_rest(cli, tmp_path):
    batch = paced_batch(tmp_path, range(20, 60), "mode: check", "PREPARE_SECONDS = 0.1")
    with processes(tmp_path) as start:
        sweep = start("run", batch)
        wait_for(lambda: "Run 1:" in sweep.output and cli("results", "--format", "json").rows)
        runners = sweep.children(recursive=True)
        assert sweep.listening() <= {"127.0.0.1"}
        assert cli("run", "--resume", "1").err == "Error: run 1 is still running\n"
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait(30) == 4
    assert runners
    wait_for(lambda: all(map(is_gone, runners)))
    (run,) = cli("runs", "--format", "json").rows
    assert run["state"] == "interrupted"
    assert 0 < run["passed"] == 40 - run["unanswered"] < 40
    assert "Traceback" not in sweep.output

    write("pace.py", "")
    assert "have changed since run 1" in cli("run", "--resume", "1").err
    write("pace.py", "PREPARE_SECONDS = 0.1")
    resumed = cli("run", "--resume", "1")
    assert resumed.code == 0
    assert f"Run 1: {run['unanswered']} case" in resumed.err
    assert len(cli("results", "--format", "json").rows) == 40
    assert cli("findings", "--format", "json").rows == []


@pytest.mark.cluster
def test_a_budget_ends_a_sweep_cleanly(cli, tmp_path):
    answer = cli("run", paced_batch(tmp_path, [20, 21], "mode: check\nbudget: 1s", "PREPARE_SECONDS = 100"))
    assert answer.code == 4
    assert "incomplete" in answer.out


@pytest.mark.cluster
def test_two_sweeps_never_time_at_once(cli, tmp_path):
    write(
        "spans.py",
        """
        import time, opsweep

        @opsweep.implementation("reorder", name="spans")
        def prepare(problem, tensors):
            start = time.monotonic()
            time.sleep(0.2)
            with open("spans", "a") as file:
                print(start, time.monotonic(), file=file)
            return lambda: None
    """,
    )
    write(
        "b.yaml",
        (
            "plugins: spans.py\nimpl: spans\nmode: perf\nrounds: "
            "2\ncases: [{driver: reorder, shapes: [2, 3, 4, 5]}]"
        ),
    )
    with processes(tmp_path) as start:
        sweeps = [start("run", "b.yaml", "--workers", workers) for workers in (1, 2)]
        assert [sweep.wait(120) for sweep in sweeps] == [0, 0], sweeps[0].output + sweeps[1].output
    moments = [
        float(moment)
        for span in sorted(
            (tmp_path / "spans").read_text().splitlines(), key=lambda span: float(span.split()[0])
        )
        for moment in span.split()
    ]
    assert len(moments) == 32
    assert moments == sorted(moments)


@pytest.mark.cluster
def test_a_slowdown_is_found_on_its_first_night_beside_a_snapshot_of_the_old_plugin(cli, tmp_path):
    batch = paced_batch(tmp_path, [20, 21], "rounds: 5")
    assert cli("run", batch, "--gate").code == 4  # no baseline yet
    write("pace.py", "SLOW = {20: 2}")
    answer = cli("run", batch, "--gate")
    assert answer.code == 3, answer.out
    (finding,) = cli("findings", "--format", "json").rows
    assert (finding["kind"], finding["problem"], finding["run"], finding["last_good_run"]) == (
        "slower",
        "--reorder 20",
        2,
        1,
    )
    assert finding["change"] == pytest.approx(1, abs=0.1)
    assert finding["also_changed"].startswith("plugins ")
    assert finding["evidence"] == "paired"
    ratios = cli("sql", "SELECT ratio FROM results WHERE run = 2 ORDER BY problem", "--format", "json").rows
    assert [row["ratio"] for row in ratios] == pytest.approx([2, 1], abs=0.1)
    assert cli("run", batch, "--gate").code == 3  # a rerun does not get past
    cli("triage", finding["finding"], "expected")
    assert cli("run", batch, "--gate").code == 0
    assert len(cli("findings", "--format", "json").rows) == 1


def test_reading_imports_neither_numba_nor_dask(cli, tmp_path):
    from support.nights import COPY, Nights

    Nights(tmp_path / "opsweep.db").add({COPY: 1.0})
    script = """if True:
        import sys, opsweep
        from opsweep.cli.app import app
        for words in (["history", "ddt=f32"], ["results"], ["findings"], ["report"], ["compare", "1", "1"]):
            app(words, standalone_mode=False)
        assert len(opsweep.history(sdt="f32")) == 1
        assert not {"numba", "dask", "distributed"} & set(sys.modules)
    """
    subprocess.run(
        [sys.executable, "-c", script], env={"PYTHONPATH": str(ROOT)}, check=True, capture_output=True
    )


def test_doctor_examines_this_host(cli):
    checks = {row["check"]: row for row in cli("doctor", "--format", "json").rows}
    assert {"governor", "turbo", "load", "steal time", "other processes", "numba"} <= checks.keys()
    assert "GFLOP/s" in checks["peak, one core"]["found"]


def test_doctor_says_how_to_fix_a_noisy_host():
    from opsweep.records import Peaks, Probe
    from opsweep.scheduler.worker.doctor import _noise

    peaks = Peaks(100, 100, 100, 10, noise=0.001)
    checks = _noise(
        Host("a", "m", "cpu", "isa", usable_cores()), Probe(peaks, peaks, "powersave", True, 0.0, 0.2)
    )
    fixes = {check.check: check.fix for check in checks if check.fix}
    assert "performance" in fixes["governor"]
    assert {"turbo", "steal time"} <= fixes.keys()
    assert "repeats" not in fixes
