import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from support import ROOT, write

from opsweep.errors import InputError
from opsweep.records import Mode
from opsweep.scheduler.planning.batches.json_schema import schema_text
from opsweep.scheduler.planning.plan import Request, make_plan

READY = sorted((ROOT / "configs").glob("*.yaml"))


@pytest.fixture
def cases(tmp_path):
    def expand(text, **request):
        return make_plan(Request((str(write(tmp_path / "b.yaml", text)),), **request)).cases

    return expand


def entry(options):
    return f"cases:\n  - driver: reorder\n    shapes: 2x3x4x5\n    {options}\n"


def test_the_classic_table_has_1078_cases(cli):
    assert cli("list", ROOT / "configs/reorder.yaml", "--count").out == "1078\n"


def test_lists_are_axes_and_exclusions_know_aliases(cases):
    found = cases(entry("ddt: [s8, u8]\n    dtag: [nhwc, nChw16c]\n    exclude: [{ddt: u8, dtag: acdb}]"))
    assert [case.problem for case in found] == [
        "--reorder --ddt=s8 --dtag=axb 2x3x4x5",
        "--reorder --ddt=s8 --dtag=aBcd16b 2x3x4x5",
        "--reorder --ddt=u8 --dtag=aBcd16b 2x3x4x5",
    ]


def test_options_vary_together(cases):
    found = cases("""
        cases:
          - driver: reorder
            shapes: 2x3x4
            vary:
              layouts: [{stag: abx, dtag: axb}, {stag: axb, dtag: abx}]
              types: [{sdt: f32, ddt: s8}, {sdt: u8, ddt: [f32, s32]}]
    """)
    assert len(found) == 6
    assert "--reorder --sdt=u8 --ddt=s32 --stag=axb 2x3x4" in {case.problem for case in found}
    assert not any("--stag" in case.problem and "--dtag" in case.problem for case in found)


def test_an_exclusion_knows_the_aliases_of_each_tensor(cases):
    (case,) = cases("""
        cases:
          - driver: binary
            shapes: 2x3x4x5:2x3x4x5
            stag: ["abx:abx", "axb:axb"]
            exclude: [{stag: "nhwc:acdb"}]
    """)
    assert "axb" not in case.problem


def test_an_option_without_effect_drops_no_case(cases):
    rows = "[{bia_mask: 2, bia-dt: f32}, {dt: bf16}, {bia_mask: 3, dt: f16}]"
    found = cases(f"cases: [{{driver: matmul, shapes: '2x3:3x4', vary: {{rows: {rows}}}}}]")
    assert len(found) == 3


def test_duplicates_run_once_and_keep_their_labels(cases):
    (case,) = cases("""
        cases:
          - {driver: reorder, shapes: '2x3x4x5_n"net:a*3"', stag: nchw, mode: check}
          - {driver: reorder, shapes: 2x3x4x5, label: "net:b", stag: abcd, sdt: f32, mode: perf}
    """)
    assert (case.problem, case.labels, case.mode) == ("--reorder 2x3x4x5", ("net:a*3", "net:b"), Mode.BOTH)


def test_scalars_mean_what_their_writer_meant(cases):
    found = cases("""
        timeout: 1e-5
        cases:
          - {driver: reorder, shapes: [0x16, 010], both-dir-dt: no, attr-scales: "dst:common:1e-5"}
          - {driver: binary, shapes: [2:2]}
    """)
    assert [case.problem for case in found] == [
        "--reorder --attr-scales=dst:common:1e-05 0x16",
        "--reorder --attr-scales=dst:common:1e-05 10",
        "--binary 2:2",
    ]
    assert found[0].timeout == 1e-5


def test_a_batch_as_people_type_it(cases):
    typed = (
        "\ufeff# A title\r\n\r\nThreads: 1, ALL\r\nCases:\r\n- Driver: Reorder\r\n  Shapes: "
        "2X3X4X5, 4x4x4x4\r\n  DDT: S8\r\n  dtag: NHWC\r\n  attr_round:\r\n"
    )
    assert cases(typed) == cases(
        "threads: [1, all]\n" + entry("ddt: s8\n    dtag: nhwc").replace("2x3x4x5", "[2x3x4x5, 4x4x4x4]")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("ddt: [s8, f33]"), "b.yaml:4: ddt: unknown data type 'f33'; did you mean 'f32'?"),
        (entry("dtag: nhwx"), "b.yaml:4: dtag: unknown layout tag 'nhwx'; did you mean 'nhwc'?"),
        (
            entry("attr-scale: none"),
            "b.yaml:4: unknown reorder option 'attr-scale'; did you mean 'attr-scales'?",
        ),
        (
            entry("attr-scales: dst:comon:2"),
            "b.yaml:4: attr-scales: unknown policy 'comon'; did you mean 'common'?",
        ),
        (entry("ddt: s8\n    ddt: u8"), "b.yaml:5: duplicate key 'ddt'; the first is on line 4"),
        (entry("ddt: s8\n    DDT: u8"), "b.yaml:5: duplicate key 'ddt'"),
        (entry("ddt: []"), "b.yaml:4: ddt: an empty list leaves no case"),
        (entry("ddt: s8\n    vary: {a: [{ddt: u8}]}"), "b.yaml:5: ddt is set twice"),
        (entry("exclude: [{dtd: u8}]"), "b.yaml:4: unknown reorder option 'dtd'"),
        (entry("exclude: [{impl: onednn}]"), "b.yaml:4: impl is not an option of the driver"),
        (entry("vary: {a: [{impl: onednn}]}"), "b.yaml:4: impl is not an option of the driver"),
        (entry("vary: {a: [{threads: 2}]}"), "b.yaml:4: threads is not an option of the driver"),
        ("cases: [{driver: reorder, shapes: [2, ~]}]", "b.yaml:1: '' is not a shape"),
        ("cases: [{driver: reorder, batch: /dev/null}]", "b.yaml:1: /dev/null holds no shape"),
        ("cases:\n  - driver: reoder\n", "b.yaml:2: unknown driver 'reoder'; did you mean 'reorder'?"),
        ("cases:\n  - driver: reorder\n    shapes: 2x\n", "b.yaml:3: '2x' is not a shape"),
        ("cases:\n  - driver: reorder\n", "b.yaml:2: this entry has no `shapes`"),
        ("name: a\ntreads: 2\n", "b.yaml:2: unknown key 'treads'; did you mean 'threads'?"),
        ("threads: [1, 0]\n", "b.yaml:1: threads: '0' is not a thread count"),
        ("mode: chek\n", "b.yaml:1: mode: unknown mode 'chek'; did you mean 'check'?"),
        ("source:\n  rep: x\n", "b.yaml:2: unknown key 'rep'; did you mean 'repo'?"),
        ("findings: {threshold: 5}\n", "b.yaml:1: findings.threshold: '5' would mean 500%"),
        (
            "name: a\nimpl: nunba\n" + entry(""),
            "b.yaml:2: unknown implementation 'nunba'; did you mean 'numba'?",
        ),
        ("plugins: [absent.py]\n", "b.yaml:1: unknown plugin 'absent.py'"),
        ("cases:\n\t- driver: x\n", "never tabs"),
        ("", "b.yaml: the file is empty"),
    ],
)
def test_a_mistake_names_its_place_and_cause(cases, text, message):
    with pytest.raises(InputError) as error:
        cases(text)
    assert message in str(error.value)


def test_too_many_cases_are_refused_with_their_count(cases):
    scales = [f"dst:common:{n}" for n in range(1, 1001)]
    with pytest.raises(InputError, match="6,000,000 cases; the limit is 5,000,000"):
        cases(
            entry(
                f"attr-scales: {scales}\n    runtime-dim-mask: "
                f"{list(range(1000))}\n    threads: [1, 2, 3, 4, 5, 6]"
            )
        )


def test_an_include_gives_cases_and_defaults(cases, tmp_path):
    write(tmp_path / "parts/common.yaml", "threads: 2\ntimeout: 10m\ninclude: more.yaml")
    write(tmp_path / "parts/more.yaml", "mode: check\ncases: [{driver: reorder, shapes: 7}]")
    found = cases(
        "include: [parts/common.yaml]\ntimeout: 5\ncases: [{driver: reorder, shapes: 8, threads: 3}]"
    )
    assert [(case.problem, case.threads, case.timeout) for case in found] == [
        ("--reorder 7", 2, 5),
        ("--reorder 8", 3, 5),
    ]


def test_a_folder_does_not_hide_a_ready_batch(cli, tmp_path):
    ready = cli("list", "smoke").out
    (tmp_path / "smoke").mkdir()
    assert cli("list", "smoke").out == cli("list", write("b.yaml", "include: smoke")).out == ready != ""


def test_a_name_means_the_users_own_batch_before_a_ready_one(cli):
    write("conv.yaml", "cases: [{driver: reorder, shapes: 7}]")
    assert cli("list", "conv").out.startswith("--reorder 7 ")
    assert "is a plugin" in cli("list", write("conv.py", "")).err


def test_an_include_above_a_linked_folder(cli, tmp_path):
    write("real/common.yaml", "cases: [{driver: reorder, shapes: 7}]")
    write("common.yaml", "cases: [{driver: reorder, shapes: 8}]")
    write("real/batches/b.yaml", "include: ../common.yaml")
    (tmp_path / "link").symlink_to("real/batches")
    assert cli("list", "link/b.yaml").out.startswith("--reorder 7 ")


def test_an_entry_wins_over_its_benchdnn_file(cases, tmp_path):
    write(tmp_path / "shapes", "--reset --ddt=s8,u8 --sdt=s8 3x4\n--cold-cache=wei --ddt= 5")
    found = cases("cases: [{driver: reorder, batch: shapes, sdt: bf16}]")
    assert [(case.problem, case.cache) for case in found] == [
        ("--reorder --sdt=bf16 --ddt=s8 3x4", "none"),
        ("--reorder --sdt=bf16 --ddt=u8 3x4", "none"),
        ("--reorder --sdt=bf16 5", "wei"),
    ]


def test_the_command_line_overrides_and_filters(cases):
    found = cases(
        "threads: [1, 2]\n" + entry("ddt: [s8, u8]"), threads=("4",), impl=("onednn",), match="ddt=u8"
    )
    assert [(case.problem, case.impl, case.threads) for case in found] == [
        ("--reorder --ddt=u8 2x3x4x5", "onednn", 4)
    ]


def test_a_benchdnn_file_needs_its_driver(cli):
    write("shapes", "2x3 4x5")
    assert "--driver NAME" in cli("list", "shapes").err
    for command in (["list"], ["run"], ["compare", "HEAD", "--batch"]):
        assert "--driver is for benchdnn files" in cli(*command, "smoke", "--driver", "conv").err
    assert cli("list", "shapes", "--driver", "reorder", "--count").out == "2\n"
    assert "empty holds no shape" in cli("list", "shapes", write("empty", ""), "--driver", "reorder").err


def test_the_shipped_schema_is_current_and_tells_good_from_bad():
    shipped = (ROOT / "configs/batch.schema.json").read_text()
    assert shipped == schema_text(), "run: opsweep schema > configs/batch.schema.json"
    validator = jsonschema.Draft202012Validator(json.loads(shipped))
    for path in [*READY, *(ROOT / "examples").glob("*.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
    for bad in ("treads: 1", "mode: fast", entry("dtd: s8"), "cases: [{shapes: 2}]"):
        assert not validator.is_valid(yaml.safe_load(bad))


@pytest.mark.parametrize("path", READY, ids=lambda path: path.stem)
def test_every_ready_batch_holds_valid_problems_whose_text_reads_back(path):
    from opsweep.kernels.spec.problem import checked_tensors

    plan = make_plan(Request((path.stem,)))
    assert plan.cases
    for text in {case.problem for case in plan.cases}:
        problem = plan.registry.parse(text)
        assert problem.text == text
        assert checked_tensors(problem)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cases:\n  - driver:\u00a0reorder\n    shapes: 4\n", "b.yaml:2: U+00A0, no-break space"),
        ("cases:\n\u3000- driver: reorder\n", "b.yaml:2: U+3000"),
        ("```\ncases: {driver: reorder, shapes: 4}\n```\n", "remove the backticks"),
    ],
)
def test_what_pasting_leaves_in_a_batch_is_named(cli, text, message):
    Path("b.yaml").write_text(text, encoding="utf-8")
    assert message in cli("list", "b.yaml").err
