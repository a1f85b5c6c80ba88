"""Absurd problems and batches end at once, with their cause."""

import re
import string

import pytest
from support import write

from opsweep import patterns

MEMORY, SPAN = "GB of memory", "windows that span"
PROBLEMS = {
    "reorder 999999999999x999999999999": MEMORY,
    "reorder 0x999999999999999999x999999999999999999": MEMORY,
    "reorder 2x2, dtag: AB999999a999999b": MEMORY,
    "reorder 2x4, strides: '999999999999x1:'": MEMORY,
    "matmul '9999999x9999999:9999999x9999999'": MEMORY,
    "rnn t2mb0sic999999999": MEMORY,
    "rnn t30000000mb1sic1": "layers times steps are 30,000,000",
    "rnn l30000000mb1sic1": "layers times steps are 30,000,000",
    "conv ic1oc1ih4oh3kh3sh100000ph0": SPAN,
    "conv ic1oc1ih4oh4kh3dh100000": SPAN,
    "conv ic1oc1ih4oh4kh3ph999999999999": "a pad of 999,999,999,999",
    "conv ic1oc1ih4kh1, attr-post-ops: 'dw:k3s999999999p1'": "a stride of 999,999,999",
    "conv ic8oc8ih4kh3, dt: 'u8:s8:u8', attr-zero-points: 'src:common:-2147483648'": "overflow s32",
    "pool ic1ih4oh1kh1000000000ph9": SPAN,
    "pool ic1iw4ow999999999999kw999999999999dw4pw0, alg: avg_np": "wholly in the padding",
    f"eltwise 8, attr-post-ops: '{'add:f32+' * 2000}relu'": "2,002 tensors",
    "eltwise 8, threads: 4096": "4096 threads on",
}


@pytest.mark.cluster
def test_absurd_problems_are_turned_down_and_the_rest_are_stored(cli):
    entries = ["{{driver: {}, shapes: {}}}".format(*line.split(" ", 1)) for line in [*PROBLEMS, "reorder 8"]]
    entries = [entry.replace("{", f"{{label: '{number}', ") for number, entry in enumerate(entries)]
    assert cli("run", write("b.yaml", f"mode: check\ntimeout: 10\ncases: [{', '.join(entries)}]")).code == 0
    *refused, sane = sorted(cli("results", "--format", "json").rows, key=lambda row: int(row["labels"]))
    assert sane["status"] == "passed"
    for row, reason in zip(refused, PROBLEMS.values(), strict=True):
        assert row["status"] in ("unsupported", "invalid")
        assert reason in row["reason"], row["problem"]


def axes(*names):
    return "".join(f"    {name}: {list(range(1, 1001))}\n" for name in names)


RNN = "cases:\n  - driver: rnn\n    shapes: sic8\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
LONG_SCALAR = f"cases: [{{driver: reorder, shapes: [&a '{'1 ' * 10_000}', {'*a, ' * 10_000}]}}]"
ALIAS_TOWER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
FROM_FILE = "cases: [{driver: reorder, batch: f0}]"
BATCHES = {
    "threads": ({"b.yaml": "threads: 99999999999999999999"}, "b.yaml:1: threads:"),
    "rank": ({"b.yaml": f"cases: [{{driver: reorder, shapes: {'2x' * 99}2}}]"}, "100 dims; the limit is 12"),
    "digits": ({"b.yaml": f"cases: [{{driver: reorder, shapes: {'9' * 9999}}}]"}, "is not a shape"),
    "axes": ({"b.yaml": RNN + axes("mb", "l", "t")}, "1,000,000,000 cases; the limit is 5,000,000"),
    "vary": (
        {"b.yaml": RNN + "    vary:\n     all:\n" + axes("  mb", "  l", "  t")},
        "1,000,000,000 cases; the limit is 5,000,000",
    ),
    "nesting": ({"b.yaml": "[" * 500}, "b.yaml:1: nested more than 30 deep"),
    "nesting by aliases": ({"b.yaml": ALIAS_TOWER}, "b.yaml:30: nested more than 30 deep"),
    "aliases of lists": ({"b.yaml": LAUGHS}, "b.yaml:8: its aliases add over 5,000,000 characters"),
    "aliases of a scalar": ({"b.yaml": LONG_SCALAR}, "b.yaml:1: its aliases add over"),
    "an alias of itself": ({"b.yaml": "cases: &a [*a]"}, "no finished anchor &a"),
    "a cycle": (
        {"b.yaml": "include: c.yaml", "c.yaml": "include: ./b.yaml"},
        "c.yaml:1: include cycle: b.yaml > c.yaml > b.yaml",
    ),
    "a chain": (
        {"b.yaml": "include: 0.yaml"} | {f"{n}.yaml": f"include: {n + 1}.yaml" for n in range(60)},
        "nested more than 50 deep",
    ),
    "a benchdnn cycle": (
        {"b.yaml": FROM_FILE, "f0": "2 --batch=f1", "f1": "3\n--batch=./f0"},
        "f1:2: include cycle: f0 > f1 > f0",
    ),
    "a benchdnn flood": (
        {"b.yaml": FROM_FILE, "f0": "--batch=f1 " * 99, "f1": "--batch=f2 " * 99, "f2": "2 " * 9999},
        "f0: with its includes spelt out, it has over 5,000,000 words",
    ),
    "a file without end": (
        {"b.yaml": FROM_FILE.replace("f0", "/dev/zero")},
        "larger than the limit of 50 MB",
    ),
    "a long name": ({"b.yaml": f"include: {'a' * 9999}/b.yaml"}, "b.yaml:1: unknown batch"),
}


@pytest.mark.parametrize("name", BATCHES)
def test_an_absurd_batch_is_refused_before_anything_is_stored(cli, tmp_path, name):
    files, message = BATCHES[name]
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    answer = cli("run", "b.yaml")
    assert (answer.code, answer.out) == (2, "")
    assert message in answer.err
    assert not list(tmp_path.glob("*.db"))


def test_a_regular_expression_that_backtracks_for_ever_is_given_up(cli, monkeypatch):
    monkeypatch.setattr(patterns, "SEARCH_SECONDS", 0.05)
    problem = "--reorder --ddt=s8 --dtag=acdb 2x64x13x13"
    write("a.csv", f"timestamp,problem,impl,machine,time_ms\n2027-01-01,{problem},numba,m,1")
    assert cli("import", "a.csv").code == 0
    for code, command in (
        (2, ["list", "smoke", "--match=(.*)*!"]),
        (2, ["history", "--match=(.*)*!"]),
        (1, ["benchdnn", "--reorder", r"--match=\(.*\)*!", *problem.split()]),
    ):
        answer = cli(*command)
        assert (answer.code, "a repeat inside a repeat" in answer.err) == (code, True), answer.err
    assert len(cli("history", "--match=(.*)*3$", "--format", "json").rows) == 1


def test_an_expression_can_be_made_of_any_text():
    assert re.fullmatch(patterns.literally(string.printable), string.printable)
    assert patterns.literally("--ddt=s8 2x3") == "--ddt=s8 2x3"


def test_a_link_to_itself_is_no_batch(cli, tmp_path):
    (tmp_path / "f0").symlink_to("f0")
    assert "f0: Too many levels of symbolic links" in cli("list", write("b.yaml", FROM_FILE)).err


def test_includes_that_meet_again_are_read_once(cli):
    for n in range(40):
        for name in "ab":
            write(f"{name}{n}.yaml", f"include: [a{n + 1}.yaml, b{n + 1}.yaml]")
    write("a40.yaml", "cases: [{driver: reorder, shapes: 2}]")
    write("b40.yaml", "cases: [{driver: reorder, shapes: 3}]")
    assert cli("list", "a0.yaml", "--count").out == "2\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--threads=999999999 2", "--threads must be from 1 to"),
        ("--repeats-per-prb=999999999999 2", "999,999,999,999 cases; the limit is"),
    ],
)
def test_an_absurd_benchdnn_command_is_refused(cli, arguments, message):
    answer = cli("benchdnn", "--reorder", *arguments.split())
    assert (answer.code, answer.out, message in answer.err) == (1, "", True)
