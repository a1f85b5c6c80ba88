"""The check of eltwise refuses wrong kernels, passes right ones, and agrees with autograd."""

import numpy as np
import pytest
from scipy.special import erf, expit
from support.judging import parse, status_of

from opsweep.kernels.spec.attributes.algorithms import eltwise_algorithm
from opsweep.kernels.spec.dtypes import convert
from opsweep.records import Status

SHAPES = ("1x7", "1x1000", "3x50000")
K = np.float32(np.sqrt(2 / np.pi))


def logistic_by_its_tail(x):
    return np.exp(x) / (1 + np.exp(x))


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(K * (x + 0.044715 * x * x * x)))


def mish_by_squares(x):
    square = (1 + np.exp(x)) ** 2
    return x * ((square - 1) / (square + 1))


# Options, a right kernel and a wrong one.
FORWARD = {
    "NaN lost in a maximum": ("--alg=relu", lambda x: np.maximum(x, 0), lambda x: np.fmax(x, 0)),
    "minus infinity times 0": ("--alg=relu", lambda x: np.where(x < 0, 0, x), lambda x: x * (x > 0)),
    "NaN lost in a clip": ("--alg=clip --beta=6", lambda x: x.clip(0, 6), lambda x: np.fmin(x.clip(0), 6)),
    "inputs in bf16": ("--alg=abs", np.abs, lambda x: np.abs(convert(x, "bf16"))),
    "abs keeps -0": ("--alg=abs", np.abs, lambda x: np.where(x < 0, -x, x)),
    "exp clamped at 88": ("--alg=exp", np.exp, lambda x: np.exp(x.clip(None, 88))),
    "exp clamped below": ("--alg=exp", np.exp, lambda x: np.exp(x.clip(-80))),
    "logistic overflows": ("--alg=logistic", lambda x: 1 / (1 + np.exp(-x)), logistic_by_its_tail),
    "logistic by tanh cancels": ("--alg=logistic", expit, lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
    "tanh cancels near 0": ("--alg=tanh", np.tanh, lambda x: 1 - 2 / (np.exp(2 * x) + 1)),
    "soft_relu overflows": (
        "--alg=soft_relu --alpha=1",
        lambda x: np.logaddexp(x, 0),
        lambda x: np.log1p(np.exp(x)),
    ),
    "mish overflows": ("--alg=mish", lambda x: x * np.tanh(np.log1p(np.exp(x))), mish_by_squares),
    "the other gelu": ("--alg=gelu_erf", lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5)), gelu_tanh),
    "a gate that never closes": (
        "--alg=swish --alpha=1",
        lambda x: x / (1 + np.exp(-x)),
        lambda x: x * expit(x.clip(-87)),
    ),
    "a root by its reciprocal": ("--alg=sqrt", np.sqrt, lambda x: x * (1 / np.sqrt(x))),
    "log ignores the sign": ("--alg=log", np.log, lambda x: np.log(np.abs(x))),
    "round through an integer": (
        "--alg=round",
        np.rint,
        lambda x: x.astype(np.int32) + np.rint(x - np.trunc(x)),
    ),
    "no saturation": ("--dt=s8 --alg=abs", lambda x: np.abs(x.astype(int)).clip(0, 127), np.abs),
}
BACKWARD = {
    "slope 1 at 0": ("--alg=relu", lambda x, g: np.where(x > 0, g, 0), lambda x, g: np.where(x >= 0, g, 0)),
    "gradients in f16": ("--alg=relu", lambda x, g: g * (x > 0), lambda x, g: convert(g, "f16") * (x > 0)),
    "overflow in both tails": (
        "--alg=logistic",
        lambda x, g: g * expit(x) * (1 - expit(x)),
        lambda x, g: g * np.exp(-x) / (1 + np.exp(-x)) ** 2,
    ),
    "exp of the other branch": (
        "--alg=elu --alpha=1",
        lambda x, g: np.where(x > 0, g, g * np.exp(x)),
        lambda x, g: g * ((x > 0) + (x <= 0) * np.exp(x)),
    ),
    "exp clamped": (
        "--alg=exp",
        lambda x, g: g * np.exp(x.astype(float)),
        lambda x, g: g * np.exp(x.clip(-60, 60)),
    ),
}


@pytest.mark.parametrize("fault", FORWARD)
def test_wrong_functions_fail_and_right_ones_pass(fault):
    options, *kernels = FORWARD[fault]
    for shape in SHAPES:
        line = f"--eltwise {options} {shape}"
        found = [status_of(line, lambda src, dst, f=f: {"dst": f(src)}) for f in kernels]
        assert found == [Status.PASSED, Status.FAILED], line


@pytest.mark.parametrize("fault", BACKWARD)
def test_wrong_gradients_fail_and_right_ones_pass(fault):
    options, *kernels = BACKWARD[fault]
    for shape in SHAPES:
        line = f"--eltwise --dir=BWD_D {options} {shape}"
        found = [
            status_of(line, lambda src, diff_dst, diff_src, f=f: {"diff_src": f(src, diff_dst)})
            for f in kernels
        ]
        assert found == [Status.PASSED, Status.FAILED], line


def test_a_post_op_is_checked_over_its_domain():
    line = "--eltwise --alg=linear --alpha=1 --attr-post-ops=logistic 1x1000"
    found = [status_of(line, lambda src, dst, f=f: {"dst": f(src)}) for f in (expit, logistic_by_its_tail)]
    assert found == [Status.PASSED, Status.FAILED]


def test_one_wrong_element_after_the_first_period_fails():
    def compute(src, dst):
        result = np.tanh(src)
        result[-1, -1] *= 1.0001
        return {"dst": result}

    assert status_of("--eltwise --alg=tanh 3x50000", compute) is Status.FAILED


def test_every_backward_reference_agrees_with_autograd(torch):
    import torch
    from torch.nn import functional

    a, b = 0.25, 0.75
    functions = {
        **{name: getattr(torch, name) for name in ("tanh", "exp", "log", "sqrt", "square", "abs")},
        **dict.fromkeys(("clip", "clip_v2"), lambda x: x.clamp(a, b)),
        "relu": lambda x: functional.leaky_relu(x, a),
        "elu": lambda x: functional.elu(x, a),
        "logistic": torch.sigmoid,
        "linear": lambda x: a * x + b,
        "pow": lambda x: a * x**b,
        "soft_relu": lambda x: functional.softplus(x, a),
        "swish": lambda x: x * torch.sigmoid(a * x),
        "mish": functional.mish,
        "gelu_erf": functional.gelu,
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "hardsigmoid": lambda x: (a * x + b).clamp(0, 1),
        "hardswish": lambda x: x * (a * x + b).clamp(0, 1),
    }
    src, diff_dst = np.random.default_rng(0).normal(0, 3, (2, 500))
    for algorithm in set(eltwise_algorithm.words) - {"round"}:
        name = algorithm.removesuffix("_dst")
        x = torch.tensor(np.abs(src) if name in ("log", "sqrt", "pow") else src, requires_grad=True)
        y = functions[name](x)
        y.backward(torch.tensor(diff_dst))
        problem = parse(f"--eltwise --dir=BWD_D --alg={algorithm} --alpha={a} --beta={b} 500")
        inputs = {"src": x.detach().numpy(), "dst": y.detach().numpy(), "diff_dst": diff_dst}
        found = problem.reference(inputs)["diff_src"].values
        np.testing.assert_allclose(found, x.grad, rtol=1e-9, atol=1e-12, err_msg=algorithm)
