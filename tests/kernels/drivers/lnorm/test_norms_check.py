"""lnorm and bnorm share their data and their reference, so one set of kernels serves both."""

import numpy as np
import pytest
from support.judging import parse, status_of
from support.sums import ORDERS, F, in_f16, pairwise, tf32, unnoticed, without_last

from opsweep.records import Status

SHAPES = (
    *("--lnorm 1x7", "--lnorm 1x768", "--lnorm 40x100", "--lnorm 6x9000"),
    *("--bnorm mb3ic1iw5", "--bnorm mb4ic16ih8eps0.00001", "--bnorm mb4ic6ih56"),
)
SUMS = {"sum misses the last": without_last, "f16 sum": in_f16}


def line_of(shape, options):
    return shape.replace(" ", f" {options} ")


def rows(x, problem):
    """A row for each group."""
    return (np.moveaxis(x, 1, 0).reshape(x.shape[1], -1) if problem.driver == "bnorm" else x).astype(F)


def unrows(y, like, problem):
    return np.moveaxis(y.reshape(np.moveaxis(like, 1, 0).shape), 0, 1) if problem.driver == "bnorm" else y


def by_channel(values, problem):
    return values[:, None] if problem.driver == "bnorm" else values


def welford(x):
    mean, squares = np.zeros((2, len(x), 1), F)
    for count, column in enumerate(x.T[..., None], 1):
        before = column - mean
        mean += before / F(count)
        squares += before * (column - mean)
    return mean, squares / F(x.shape[1])


def statistics(x, fault, add):
    size = F(x.shape[1])
    if fault == "welford":
        return welford(x)
    mean = add(x) / size
    if fault == "one pass":
        return mean, np.maximum(add(x * x) / size - mean * mean, 0)
    if fault == "half the data":
        return mean, np.square(x - mean)[:, : x.shape[1] // 2].mean(1, keepdims=True)
    return mean, add(np.square(x - mean)) / (size - F(fault == "unbiased"))


def forward(problem, fault, total=pairwise):
    def compute(src, scale, shift, **outputs):
        x, epsilon = rows(src, problem), F(problem.epsilon)
        x = tf32(x) if fault == "tf32 input" else x
        mean, variance = statistics(x, fault, SUMS.get(fault, total))
        r = 1 / (np.sqrt(variance) + epsilon if fault == "eps outside" else np.sqrt(variance + epsilon))
        r = tf32(r) if fault == "estimated rsqrt" else r
        scale, shift = (by_channel(tf32(c) if fault == "tf32 scale" else c, problem) for c in (scale, shift))
        y = ((x - mean) * r + shift) * scale if fault == "shift first" else (x - mean) * r * scale + shift
        y = x * (r * scale) + (shift - mean * r * scale) if fault == "folded" else y
        y = np.nan_to_num(y) if fault == "drops NaN" else y
        saved = {"mean": mean, "variance": variance} if "mean" in outputs else {}
        return {"dst": unrows(y, src, problem), **saved}

    return compute


def backward(problem, fault, total=pairwise):
    add = SUMS.get(fault, total)

    def over_channels(terms):
        return (
            add(terms if problem.driver == "bnorm" else terms.T)
            if len(terms) > 1
            else (pairwise(terms if problem.driver == "bnorm" else terms.T))
        )

    def compute(src, diff_dst, variance, scale, mean=None, **_):
        x, dy = rows(src, problem), rows(diff_dst, problem)
        x, dy = tf32(x) if fault == "tf32 src" else x, tf32(dy) if fault == "tf32 diff_dst" else dy
        r, size = 1 / np.sqrt(variance[:, None] + F(problem.epsilon)), F(x.shape[1])
        h, g = (x if mean is None else x - mean[:, None]) * r, dy * by_channel(scale, problem)
        level = 0 if mean is None and fault != "level in RMS" else add(dy if fault == "unscaled level" else g)
        slope = 0 if fault == "constant variance" else add(g * h)
        return {
            "diff_src": unrows(r * (g - level / size - h * (slope / size)), src, problem),
            "diff_scale": over_channels(dy * h),
            "diff_shift": over_channels(g if fault == "scaled shift" else dy),
        }

    return compute


@pytest.mark.parametrize("shape", SHAPES)
def test_wrong_kernels_fail(shape):
    line = line_of(shape, "--dir=FWD_I --flags=CH")
    faults = (
        *("one pass", "half the data", "unbiased", "eps outside", "shift first", "drops NaN"),
        *("tf32 input", "tf32 scale", "estimated rsqrt", *SUMS),
    )
    assert unnoticed(line, lambda fault: forward(parse(line), fault), faults) == []
    line = line_of(shape, "--dir=BWD_DW --flags=CH")
    faults = ("tf32 src", "tf32 diff_dst", "unscaled level", "constant variance", "scaled shift", *SUMS)
    assert unnoticed(line, lambda fault: backward(parse(line), fault), faults) == []


def test_the_gradient_of_an_rms_norm_subtracts_no_mean():
    line = "--lnorm --dir=BWD_DW --flags=CHM 8x100"
    assert unnoticed(line, lambda fault: backward(parse(line), fault), ["level in RMS"]) == []


@pytest.mark.parametrize("total", ORDERS)
@pytest.mark.parametrize("shape", ["--lnorm 500x3", "--lnorm 60x100", "--bnorm mb8ic7ih56eps0.00001"])
def test_any_order_of_summation_passes(shape, total):
    for options, kernel in (("", forward), ("--dt=bf16", forward), ("--dir=BWD_DW", backward)):
        line = line_of(shape, f"--flags=CH {options}")
        assert status_of(line, kernel(parse(line), "", total)) is Status.PASSED, line


@pytest.mark.parametrize("formula", ["welford", "folded"])
@pytest.mark.parametrize("shape", ["--lnorm 500x3", "--lnorm 200x100", "--bnorm mb4ic14ih28eps0.00001"])
def test_other_right_formulas_pass(shape, formula):
    line = line_of(shape, "--flags=CH")
    assert status_of(line, forward(parse(line), formula)) is Status.PASSED


@pytest.mark.parametrize(
    "line",
    [
        *(f"--lnorm --dir=BWD_DW --flags={flags} 3x4x5" for flags in ("CH", "CHM", "GCH", "GCHM")),
        *(f"--bnorm --dir=BWD_DW --flags={flags} mb3ic4iw5" for flags in ("CH", "GCH", "CHR", "CHA")),
    ],
)
def test_the_gradients_are_autograds(line, torch):
    import torch

    problem, rng = parse(line), np.random.default_rng(0)
    channels = (4, 1) if problem.driver == "bnorm" else (5,)
    x, addend, dy, scale, shift = (
        torch.tensor(rng.normal(size=dims), requires_grad=True) for dims in [(3, 4, 5)] * 3 + [channels] * 2
    )
    mean = x.mean(problem.axes, keepdim=True) * (not problem.has("M"))
    variance = ((x - mean) ** 2).mean(problem.axes, keepdim=True)
    if problem.has("G"):
        mean, variance = mean.detach(), variance.detach()
    y = (x - mean) / torch.sqrt(variance + problem.epsilon) * scale + shift + addend * problem.has("A")
    y = y.relu() if problem.has("RA") else y
    given = {"src": x, "dst": y, "diff_dst": dy, "mean": mean, "variance": variance, "scale": scale}
    found = problem.reference({name: tensor.detach().numpy() for name, tensor in given.items()})
    sources = {"diff_src": x, "diff_scale": scale, "diff_shift": shift, "diff_src_1": addend}
    for name, wanted in zip(sources, torch.autograd.grad(y, list(sources.values()), dy), strict=True):
        if name in problem.tensors():
            np.testing.assert_allclose(found[name].values.ravel(), wanted.ravel(), atol=1e-5, err_msg=name)
