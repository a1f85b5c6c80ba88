"""Each parser reads back what opsweep prints, and refuses other text with nothing but an `InputError`."""

import os
from contextlib import chdir, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.parsers import PARSERS, PROBLEMS, REGISTRY, edited, problem_line

from opsweep.errors import InputError
from opsweep.kernels.spec.options import Choice
from opsweep.kernels.spec.problem import checked_tensors, option_table, parse_setting
from opsweep.units import duration, parse_seconds

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")
# For a longer search: OPSWEEP_TEST_EXAMPLES=5000 pytest tests/test_parsers.py
EXAMPLES = int(os.environ.get("OPSWEEP_TEST_EXAMPLES", 25))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=EXAMPLES)


@pytest.fixture(scope="module", autouse=True)
def _scratch(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("parsers")):
        yield


@pytest.mark.parametrize("name", PARSERS)
def test_the_samples_are_read(name):
    check, samples = PARSERS[name]
    for sample in samples:
        check(sample)


def test_every_driver_has_a_valid_sample():
    problems = list(map(REGISTRY.parse, PROBLEMS))
    assert all(map(checked_tensors, problems))
    assert {problem.driver for problem in problems} == set(REGISTRY.driver_names)


@pytest.mark.parametrize("name", PARSERS)
@seeded
@given(rng=st.randoms(use_true_random=True), noise=st.text(max_size=20))
def test_other_text_is_read_back_or_refused_with_a_message(name, rng, noise):
    check, samples = PARSERS[name]
    once = edited(name, rng.choice(samples), rng.choice)
    for text in (once, edited(name, once, rng.choice), noise):
        with suppress(InputError):
            check(text)


def flags_of(driver):
    """For each option, the values that it knows by name, and those of any sample that it can read."""
    written = sorted({word.partition("=")[2] for line in PROBLEMS for word in line.split()})
    for name, known in option_table(driver).items():
        flags = []
        for value in known.parse.words if isinstance(known.parse, Choice) else written:
            with suppress(InputError):
                parse_setting(driver, name, value)
                flags.append(f"--{name}={value}")
        yield st.sampled_from(flags)


@pytest.mark.parametrize("name", REGISTRY.driver_names)
def test_any_options_give_a_canonical_text_that_means_the_same(name):
    shapes = [line.split()[-1] for line in PROBLEMS if line.startswith(f"--{name} ")]

    @seeded
    @given(st.lists(st.one_of(*flags_of(REGISTRY.driver(name))), max_size=5), st.sampled_from(shapes))
    def check(flags, shape):
        try:
            problem_line(" ".join([f"--{name}", *flags, shape]))
        except InputError as error:
            assert "problems, not one" in str(error)  # an older option for several at once

    check()


@seeded
@given(st.floats(1e-6, 1e8), st.integers(0, 10**6))
def test_times_read_back(ms, minutes):
    value, unit = duration(ms).split()
    assert float(value) * {"ns": 1e-6, "µs": 1e-3, "ms": 1, "s": 1e3}[unit] == pytest.approx(ms, rel=0.006)
    assert parse_seconds(f"{minutes}m") == parse_seconds(f"{minutes * 60} s") == minutes * 60


HEADER = "timestamp,problem,impl,machine,time_ms,revision\n"
ENTRY = "cases: {driver: reorder, shapes: 2, %s}"
# Text that once ended in a traceback, hung, or was misread; with part of today's message.
FINDS = [
    ("problem", "--ip --dt=u8:s8:u8 --attr-scales=dst:common:1e-200 ic8oc4", "beyond the range of f32"),
    ("problem", "--conv --cfg=u8s8u8 --attr-oscale=per_oc:1e200 ic4oc4ih8kh1", "beyond the range of f32"),
    ("problem", f"--reorder --attr-zero-points=src:common:{'9' * 18} 2", "does not fit in s32"),
    ("problem", f"--pool ic1iw{'9' * 18}kw1pw7", "over 18 digits"),
    ("problem", "--reorder --skip-impl=\udcff 2", "cannot be printed"),
    ("problem", "--reorder 2_n\0", "cannot be printed"),
    ("problem", "--reorder --attr-oscale=common:0 --def-scales=0 4x8", "cannot be in it"),
    ("address", "~\0", "holds a NUL"),
    ("address", "postgresql://me:\udcf7@127.0.0.1/lab", "URL is not like"),
    ("cores", "9" * 5000, "is not a core set"),
    ("sql", "SELECT time FROM results", "did you mean 'time_ms'"),
    ("date", "1/13/27 13:00 +99:1", "is not a date"),
    ("date", f"2027-01-02T11:{'9' * 50}:56", "is not a date"),
    ("date", "02:00 01/02/2027", "its day or its month first"),
    ("date", "01 02 2027", "its day or its month first"),
    ("number", "1 5", "is not a number"),
    ("number", "1_5", "is not a number"),
    ("filter", "match \udcff", "is not UTF-8 text"),
    ("benchdnn-file", "--match=[[:xdigit:]]", "is not a regular expression"),
    ("benchdnn-file", "--match=" + r"\(" * 2000, "is not a regular expression"),
    ("yaml", ENTRY % "exclude: {shapes: []}", "an empty exclusion"),
    ("yaml", ENTRY % r'label: "\0"', "holds a NUL"),
    ("yaml", "implementations: {a: {env: {A=1: }}}", "cannot name an environment variable"),
    (
        "csv",
        HEADER + '2027-01-01,a,b,c,1,"abc\n2027-01-02,a,b,c,2,def\n',
        "a.csv:2: the file ends inside a cell",
    ),
    ("json", f'[{{"time_ms": {"9" * 5000}}}]', "thousands of digits"),
]


@pytest.mark.parametrize(("name", "text", "message"), FINDS, ids=range(len(FINDS)))
def test_a_find_is_refused_with_its_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        PARSERS[name][0](text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("problem", "--rnn --attr-post-ops=add:f32:per_oc --attr-oscale=per_oc sic8"),
        ("problem", "--bnorm ic8eps1e20"),
        ("address", "~nobody-here/a.db"),
        ("filter", "match [[:digit:]]"),
        ("filter", "match " + "(" * 2000),
        ("filter", "match (?a)(?u)"),
        ("yaml", ENTRY % "label: '[[('"),
        ("benchdnn-log", "0:PASSED" + " ()" * 50 + "\n0:PASSED __REPRO: --reorder 2"),
    ],
    ids=lambda text: text[:20],
)
def test_a_find_is_read(name, text):
    PARSERS[name][0](text)
