import random
from dataclasses import replace

import numpy as np
import pytest

from opsweep.errors import InputError, Invalid, Unsupported
from opsweep.kernels.binary import kernel
from opsweep.kernels.binary.problem import Binary
from opsweep.kernels.elementwise import binary_algorithm
from opsweep.kernels.problem import checked_tensors
from opsweep.kernels.quantisation import Quantities
from opsweep.kernels.registry import Registry
from opsweep.kernels.trial import PASSED, Trial, check
from opsweep.records import Status

TAGS = ("abx", "axb", "aBx8b", "aBx16b", "xba")
ATTRIBUTES = (
    *("", "", "", "--inplace=true", "--attr-scales=src:common:0.5+src1:common:3"),
    *("--attr-post-ops=sum:2+relu:0.5", "--attr-post-ops=add:f32:per_oc+prelu:per_oc"),
)


def binary(text):
    return Registry().parse(f"--binary {text}")


def random_problem(rng, tags=TAGS, types=("f32", "f32", "f32", "s8")):
    dims = [rng.choice((1, 2, 3, 7, 16, 32)) for _ in range(rng.randint(2, 4))]
    shapes = ("x".join(str(size if rng.random() < kept else 1) for size in dims) for kept in (0.95, 0.6))
    return binary(
        f"--sdt={rng.choice(types)}:{rng.choice(types)} --ddt={rng.choice(types)} {rng.choice(ATTRIBUTES)}"
        f" --stag={rng.choice(tags)}:{rng.choice(('any', rng.choice(tags)))}"
        f" --dtag={rng.choice(('any', 'any', 'any', rng.choice(tags)))}"
        f" --alg={rng.choice(('add', 'sub', 'div', rng.choice(binary_algorithm.words)))} {':'.join(shapes)}"
    )


def count_solved(impl, problems):
    solved, prepare = 0, Registry().implementation("binary", impl).prepare
    for problem in problems:
        try:
            verdict = check(problem, prepare, threads=1 + solved % 2)
        except (Unsupported, Invalid):
            continue
        assert verdict.status in (Status.PASSED, Status.MISTRUSTED), (problem.text, verdict)
        solved += verdict == PASSED
    return solved


def test_random_problems_agree_with_the_reference():
    rng = random.Random(0)
    assert count_solved("numba", (random_problem(rng) for _ in range(300))) > 250


def test_onednn_agrees_with_the_reference(onednn):
    rng = random.Random(1)
    problems = (random_problem(rng, TAGS[:2]) for _ in range(200))
    # oneDNN 3.13 writes an 8-bit dst in the layout of src, whatever its own is.
    assert count_solved("onednn", (p for p in problems if p.ddt == "f32" or p.dtag == "any")) > 130


def test_torch_agrees_with_the_reference(torch):
    rng = random.Random(2)
    assert count_solved("torch", (random_problem(rng, TAGS[:2], ("f32",)) for _ in range(100))) > 60


def test_strides_and_an_empty_result():
    problems = [binary("--strides=9x1:1x5:20x2 4x7:4x7"), binary("0x3:1x3")]
    assert count_solved("numba", problems) == 2


@pytest.mark.parametrize("algorithm", binary_algorithm.words)
def test_every_pair_of_special_values_is_right(algorithm, monkeypatch):
    values, usual = np.array([np.nan, np.inf, -np.inf, 0, 3e38, -3e38, 1, -2]), Binary.fill
    monkeypatch.setattr(
        Binary,
        "fill",
        lambda self, name, *rest: values if name.startswith("src") else usual(self, name, *rest),
    )
    assert check(binary(f"--alg={algorithm} 8x1:1x8"), kernel.prepare) == PASSED


def test_a_later_shape_is_padded_on_the_right_and_results_saturate():
    trial = Trial(binary("--sdt=u8:s8 --ddt=u8 --alg=sub 2x2:2"), kernel.prepare)
    trial.tensors["src"][...], trial.tensors["src1"][...] = [[1, 250], [1, 250]], [[-10], [10]]
    trial.run()
    assert trial.tensors["dst"].tolist() == [[11, 255], [0, 240]]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("--alg=ge", {"alg": "gt"}),
        ("--alg=max --sdt=u8:u8 --ddt=u8", {"alg": "min"}),
        ("--alg=select", {"alg": "max"}),
        ("--attr-post-ops=sum", {"post_ops": binary("1:1").post_ops}),
        ("--attr-scales=src1:common:0.5", {"scales": Quantities()}),
    ],
)
def test_planted_faults_are_caught(text, fault):
    def prepare(problem, tensors):
        return kernel.prepare(replace(problem, **fault), tensors)

    assert check(binary(f"{text} 4x16x5:1x16x1"), prepare).status is Status.FAILED


def test_a_broadcast_along_the_wrong_dim_is_caught():
    def prepare(problem, tensors):
        return lambda: np.add(tensors["src"], tensors["src1"].T, out=tensors["dst"])

    assert check(binary("8x8:8x1"), prepare).status is Status.FAILED


@pytest.mark.parametrize(
    "text",
    [
        "4x3",
        "4x3:4x2",
        "--sdt=f32 4:4",
        "--stag=abx 4:4",
        "--inplace=true 1x3:4x3",
        "--attr-scales=src:per_oc 4x3:4x3",
    ],
)
def test_meaningless_problems_are_refused(text):
    with pytest.raises((InputError, Invalid)):
        checked_tensors(binary(text))
