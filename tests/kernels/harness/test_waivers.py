"""Waivers and errors, from their declaration to every place that shows a result."""

import csv
import io
import shlex
from pathlib import Path

import pytest
from support import write

import opsweep

# The copy of 16 elements is right. That of 32 reads one more, and that of 48 is wrong too.
PLUGIN = """
import ctypes
import opsweep

def prepare(problem, tensors):
    src, dst = tensors["src"], tensors["dst"]

    def run():
        ctypes.string_at(src.ctypes.data, src.nbytes + 4 * (src.size > 16))
        dst[...] = src if src.size < 48 else -src

    return run

opsweep.implementation("reorder", name="plain")(prepare)
opsweep.implementation("reorder", name="declared", waives=["overread"])(prepare)
"""
BATCH = """
plugins: copies.py
implementations:
  listed: {base: plain, waives: [special-values, overread]}
  both: {base: declared, waives: int8-saturation}
impl: [plain, declared, listed, both]
rounds: 1
cases: [{driver: reorder, ddt: bf16, shapes: [32, 16, 48]}]
"""
WAIVERS = {
    "plain": None,
    "declared": "overread",
    "listed": "overread,special-values",
    "both": "int8-saturation,overread",
}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waivers")
    write(folder / "copies.py", PLUGIN)
    assert opsweep.sweep(write(folder / "b.yaml", BATCH), db=folder / "lab.db", quiet=True).exit_code == 1
    return folder / "lab.db"


def by_case(rows, *fields):
    return {(row["impl"], int(row["problem"].split()[-1])): tuple(map(row.get, fields)) for row in rows}


def stored(cli, database, *fields):
    return by_case(cli("results", "--db", database, "--format", "json").rows, *fields)


def test_a_waiver_covers_its_own_failure_and_the_sweep_goes_on(cli, database):
    results = stored(cli, database, "status", "waivers")
    for impl, waivers in WAIVERS.items():
        statuses = "passed", "passed" if waivers else "failed", "failed"
        assert [results[impl, size] for size in (16, 32, 48)] == [(status, waivers) for status in statuses]
    reasons = stored(cli, database, "reason")
    assert reasons["plain", 32] == ("read past the end of src; the waiver overread would cover this",)
    assert reasons["declared", 48][0].endswith("of dst are wrong")


def test_every_view_shows_the_waivers_and_the_error(cli, database):
    results = stored(cli, database, "error", "waivers")
    assert 0 < results["declared", 32][0] < 2**-8
    assert results["declared", 48][0] == pytest.approx(2, rel=1e-2)
    view = cli("sql", "SELECT * FROM results", "--db", database, "--format", "json").rows
    assert by_case(view, "error", "waivers") == results
    table = csv.DictReader(io.StringIO(cli("results", "--db", database, "--format", "csv").out))
    cells = by_case(table, "error", "waivers").items()
    assert {case: (float(error) if error else None, text or None) for case, (error, text) in cells} == results
    assert set(opsweep.results(db=database).waivers.dropna()) == set(WAIVERS.values()) - {None}
    text = cli("results", "--db", database).out
    assert "error" in text.splitlines()[0].lower()
    assert "overread,special-values" in text


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "zip"])
def test_they_survive_an_export_and_an_import(cli, database, suffix):
    assert cli("export", "--db", database, "-o", f"all.{suffix}").code == 0
    assert cli("import", f"all.{suffix}", "--db", "copy.db").code == 0
    fields = "status", "error", "waivers"
    assert stored(cli, "copy.db", *fields) == stored(cli, database, *fields)


def test_an_import_refuses_an_unknown_waiver_and_leaves_another_tools_error_alone(cli):
    header, row = "timestamp,problem,impl,machine,time_ms,error", "2024-11-01,--reorder 16,old,attic,2"
    answer = cli("import", write("bad.csv", f"{header},waivers\n{row},0,overreed\n"))
    assert (answer.code, "bad.csv:2: unknown waiver 'overreed'" in answer.err) == (2, True)
    assert cli("import", write("other.csv", f"{header}\n{row},none\n")).code == 0
    assert stored(cli, "opsweep.db", "error") == {("old", 16): (None,)}


@pytest.mark.parametrize("impl", ["declared", "listed"])
def test_a_reproducer_keeps_the_waivers(cli, database, impl):
    """Without them, this case would fail for its read, and not for its answer."""
    findings = cli("findings", "--db", database, "--format", "json").rows
    (finding,) = by_case(findings, "finding")[impl, 48]
    text = cli("triage", finding, "--db", database).out
    command = shlex.split(text.partition("Reproduce:")[2].strip().splitlines()[0])
    answer = cli(*command[1:])
    assert answer.code == 1
    assert "of dst are wrong" in answer.out
    assert "read past" not in answer.out


def test_a_batch_adds_waivers_to_a_plugin_under_its_own_name(cli):
    write("copies.py", PLUGIN)
    settings = "plugins: copies.py\nimpl: plain\nmode: check\nimplementations: {plain: {waives: [overread]}}"
    assert cli("run", write("b.yaml", settings + "\ncases: [{driver: reorder, shapes: 32}]")).code == 0
    assert stored(cli, "opsweep.db", "status", "waivers") == {("plain", 32): ("passed", "overread")}


@pytest.mark.parametrize(
    ("file", "right", "place"),
    [("copies.py", '["overread"]', "copies.py:14"), ("b.yaml", "int8-saturation", "b.yaml:4")],
)
@pytest.mark.parametrize(("wrong", "message"), [('["overreed"]', "did you mean 'overread'?"), ("[7]", "'7'")])
def test_a_bad_waiver_is_named_with_its_place(cli, file, right, place, wrong, message):
    write("copies.py", PLUGIN)
    write("b.yaml", BATCH)
    write(file, Path(file).read_text().replace(right, wrong))
    answer = cli("list", "b.yaml")
    assert answer.code == 2
    assert all(part in answer.err for part in (place, "unknown waiver", message)), answer.err
