import shutil

import pytest
from support import ROOT, paced_batch, write

import opsweep
from opsweep.scheduler.worker.cores import usable_cores
from opsweep.scheduler.worker.host import build_id, measure_peaks


@pytest.mark.parametrize("file", ["records.py", "kernels/tuning.py", "scheduler/worker/runner/timing.py"])
def test_the_build_id_follows_the_sources_and_not_their_folder(file, tmp_path, monkeypatch):
    original = build_id()
    copy = shutil.copytree(
        ROOT / "opsweep", tmp_path / "opsweep", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(opsweep, "__file__", str(copy / "__init__.py"))
    assert build_id() == original
    (copy / file).write_text((copy / file).read_text() + "# edited")
    assert build_id() != original


def test_peaks_are_rates_that_a_processor_can_have():
    peaks = measure_peaks(usable_cores()[-1:])
    # At most two FMAs of 16 lanes in each cycle at 6 GHz. A busy host only lowers a rate.
    assert 0 < peaks.f32_gflops < 384
    assert 0 < peaks.bf16_gflops < 2 * 384
    assert 0 < peaks.int8_gops < 4 * 384
    assert 0 < peaks.memory_gbs < 300
    assert peaks.noise >= 0


@pytest.mark.parametrize(("broken", "probes"), [("numba", 1), ("llvmlite", 0)])
def test_a_broken_compiler_stops_no_sweep_of_other_implementations(
    broken, probes, cli, tmp_path, monkeypatch
):
    write(tmp_path / f"site/{broken}/__init__.py", "raise ImportError('broken')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}:{ROOT}")
    answer = cli("run", paced_batch(tmp_path / "batch", [16], "rounds: 1"))
    assert answer.code == 0
    assert ("the host's probe failed: ImportError: broken" in answer.err) == (not probes)
    assert len(cli("sql", "SELECT * FROM probe", "--format", "json").rows) == probes
