import shutil

import pytest
from support import ROOT

import opsweep
from opsweep.scheduler.worker.host import build_id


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
