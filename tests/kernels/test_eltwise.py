import random
from dataclasses import replace

import numpy as np
import pytest

from opsweep.errors import Invalid, Unsupported
from opsweep.kernels.dtypes import convert
from opsweep.kernels.elementwise import eltwise_algorithm
from opsweep.kernels.eltwise import kernel
from opsweep.kernels.eltwise.problem import Eltwise
from opsweep.kernels.epilogue import whole
from opsweep.kernels.problem import checked_tensors
from opsweep.kernels.registry import Registry
from opsweep.kernels.trial import Trial, check
from opsweep.records import Status

PARAMETERS = {
    "relu": [(0, 0), (-0.3, 0)],
    "soft_relu": [(1, 0), (-2.3, 0)],
    "swish": [(1, 0), (-1.7, 0)],
    "pow": [(1, 2), (2, 0.5), (1, 1.5), (-1, -1), (1, 0), (1.3, 2.3), (1, -5)],
    "clip": [(-1.5, 3)],
    "hardsigmoid": [(1 / 6, 0.5), (-2, 3)],
    "hardswish": [(1 / 6, 0.5)],
}
TAGS = ("abx", "axb", "aBx8b", "ABx4a16b")
EDGES = [0, 1e-30, 1e-10, 17, 44.5, 87, 88.5, 89, 104, 1e4, 1e13, 1e20, 3.4e38, np.inf, np.nan]


def eltwise(text):
    return Registry().parse(f"--eltwise {text}")


def every_function(shape):
    for name in eltwise_algorithm.words:
        for alpha, beta in PARAMETERS.get(name, [(0.4, 1.25)]):
            for direction in ("FWD_D", "BWD_D")[: 1 + (name != "round" and (name, beta) != ("pow", 0))]:
                yield eltwise(f"--dir={direction} --alg={name} --alpha={alpha} --beta={beta} {shape}")


def count_solved(impl, problems):
    solved, prepare = 0, Registry().implementation("eltwise", impl).prepare
    for problem in problems:
        try:
            verdict = check(problem, prepare, threads=1 + solved % 2)
        except (Unsupported, Invalid):
            continue
        assert verdict.status is Status.PASSED, (problem.text, verdict.detail[:200])
        solved += 1
    return solved


def test_every_function_and_derivative_agrees_with_the_reference():
    assert count_solved("numba", every_function("3x333")) == len(list(every_function("1")))


def test_onednn_agrees_with_the_reference(onednn):
    assert count_solved("onednn", every_function("3x333")) > 70


def test_torch_agrees_with_the_reference(torch):
    assert count_solved("torch", every_function("3x333")) > 40


def test_nan_infinities_huge_values_and_all_between_are_right(monkeypatch):
    magnitudes = np.concatenate([EDGES, np.geomspace(1e-30, 1e38, 2000), np.linspace(0, 30, 3000)])
    values, usual = np.concatenate([magnitudes, -magnitudes]), Eltwise.fill
    monkeypatch.setattr(
        Eltwise, "fill", lambda self, name, *rest: values if name == self.saved else usual(self, name, *rest)
    )
    for problem in every_function(len(values)):
        verdict = check(problem, kernel.prepare)
        assert verdict.status in (Status.PASSED, Status.MISTRUSTED), (problem.text, verdict.detail)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--alg=relu", [np.nan, 0, 0, 1e30, np.inf]),
        ("--alg=tanh", [np.nan, -1, -1, 1, 1]),
        ("--alg=logistic", [np.nan, 0, 0, 1, 1]),
        ("--alg=exp", [np.nan, 0, 0, np.inf, np.inf]),
        ("--alg=soft_relu --alpha=1", [np.nan, 0, 0, 1e30, np.inf]),
        ("--alg=gelu_erf", [np.nan, np.nan, 0, 1e30, np.inf]),  # x * gate(x) is -inf * 0
        ("--alg=gelu_tanh --dir=BWD_D", [np.nan, 0, 0, 1, 1]),
        ("--alg=mish --dir=BWD_D", [np.nan, 0, 0, 1, 1]),
    ],
)
def test_limits(options, wanted):
    problem = eltwise(f"{options} 5")
    trial = Trial(problem, kernel.prepare)
    trial.tensors["src"][:] = [np.nan, -np.inf, -1e30, 1e30, np.inf]
    if not problem.is_forward:
        trial.tensors["diff_dst"][:] = 1
    trial.run()
    np.testing.assert_array_equal(
        trial.tensors["dst" if problem.is_forward else "diff_src"], convert(wanted, "f32")
    )


def test_random_types_layouts_and_post_ops_agree_with_the_reference():
    rng = random.Random(0)

    def problem():
        chain = rng.choice(
            ("", "", "mul:f32:per_oc", "sum+add:f32:per_tensor", "prelu:per_oc", "binarization")
        )
        shape = "x".join(str(rng.choice((1, 3, 16, 37))) for _ in range(rng.randint(2, 4)))
        return eltwise(
            f"--dt={rng.choice(('f32', 'bf16', 's8'))} --tag={rng.choice(TAGS)}"
            f" --alg=linear --alpha=2 --beta=5 --inplace={rng.random() < 0.3}"
            f" --attr-post-ops={chain} {shape}"
        )

    assert count_solved("numba", (problem() for _ in range(150))) > 130


def test_stores_past_the_caches_and_an_empty_tensor_are_right(monkeypatch):
    monkeypatch.setattr(whole, "STREAMED_BYTES", 0)
    assert count_solved("numba", [eltwise("0x7"), eltwise("100003"), eltwise("--dt=bf16 100003")]) == 3


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("--alg=gelu_erf", {"alg": "gelu_tanh"}),
        ("--alg=gelu_erf --dir=BWD_D", {"alg": "gelu_tanh"}),
        ("--alg=clip --alpha=-1 --beta=2 --dir=BWD_D", {"alg": "clip_v2"}),  # they differ only at beta
        ("--alg=swish --alpha=1", {"alpha": 1.0001}),
        ("--alg=relu --alpha=0.01 --dt=bf16", {"alpha": 0.0}),
        ("--alg=hardswish --alpha=0.25 --beta=0.5 --dir=BWD_D", {"alg": "hardsigmoid"}),
    ],
)
def test_planted_faults_are_caught(text, fault):
    verdict = check(eltwise(f"{text} 8x100"), lambda p, tensors: kernel.prepare(replace(p, **fault), tensors))
    assert verdict.status is Status.FAILED


def test_unused_parameters_are_not_part_of_the_text():
    assert eltwise("--alg=eltwise_tanh --alpha=3 --tag=nc --mb=5 2x3").text == "--eltwise --alg=tanh 5x3"


@pytest.mark.parametrize(
    "text", ["--dir=BWD_D --alg=round", "--dir=BWD_D --dt=s8", "--dir=BWD_W", "--alg=soft_relu"]
)
def test_meaningless_problems_are_invalid(text):
    with pytest.raises(Invalid):
        checked_tensors(eltwise(f"{text} 4x4"))
