from support import ROOT, write


def test_a_file_that_the_released_version_left_in_the_spool_is_stored(cli, tmp_path, monkeypatch):
    def rows(query):
        return [tuple(row.values()) for row in cli("sql", query, "--format", "json").rows]

    monkeypatch.setenv("OPSWEEP_STATE", str(tmp_path))
    cli("import", write("a.csv", "timestamp,problem,impl,machine,time_ms\n2027-01-01,p,a,m,1"))
    [(uuid,)] = rows("SELECT uuid FROM run")
    file = write(f"spool/{uuid}/1.json", (ROOT / "tests/data/spool-0.1.0.json").read_text())
    assert cli("db", "flush").code == 0
    assert not file.exists()
    assert rows("SELECT problem, time_ms, low_ms FROM results WHERE impl = 'numba'") == [
        ("--reorder 20", 2, 1.9)
    ]
    assert rows("SELECT f32_gflops, shift, pulse_ms FROM probe") == [(100, 0.08, 0.03)]
    assert rows("SELECT verdict FROM retest") == [("refuted",)]
    assert rows("SELECT impl FROM environment") == [("numba",)]
