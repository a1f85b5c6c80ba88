import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.judging import parse, status_of
from support.sums import ORDERS, F, in_f16, pairwise, tf32, unnoticed, without_last

from opsweep.records import Status

SHAPES = ("mb1ic1iw40kw4pw1", "ic16iw40kw4pw1", "ic8iw3000kw3000pw1")
STARTS = {"from 0": 0, "from -1e30": -1e30, "from the smallest positive": np.finfo(F).tiny}


def windows(x, problem, padding):
    padded = np.pad(x.astype(F), ((0, 0), (0, 0), (1, 1)), constant_values=padding)
    return sliding_window_view(padded, problem.shape.axes[0].kernel, 2)


def maximum(problem, fault):
    def compute(src, dst):
        taps = windows(tf32(src) if fault == "tf32" else src, problem, 0 if fault == "pads 0" else -np.inf)
        taps = taps[..., : -1 if fault == "misses the last" else None]
        taps = np.minimum(taps, np.finfo(F).max) if fault == "clamps infinity" else taps
        largest = np.fmax if fault == "ignores NaN" else np.maximum
        return {"dst": largest.reduce(taps, 3, initial=STARTS.get(fault, -np.inf))}

    return compute


def average(problem, fault, total=pairwise):
    add = {"f16 sum": in_f16, "misses the last": without_last}.get(fault, total)

    def compute(src, dst):
        x = tf32(src) if fault == "tf32" else src.view(np.int8) if fault == "signed" else src
        counts = windows(np.ones_like(src), problem, fault == "counts padding").sum(3, keepdims=True)
        y = add(windows(x, problem, 0)) * (tf32(1 / counts) if fault == "tf32 reciprocal" else 1 / counts)
        rounding = {"truncates": np.trunc, "ties go up": lambda y: np.floor(y + 0.5)}.get(fault, np.rint)
        return {"dst": rounding(y) if dst.dtype.kind in "iu" else y}

    return compute


def gradient(problem, fault):
    def compute(src, diff_dst, diff_src):
        taps = windows(tf32(src) if fault == "tf32 src" else src, problem, -np.inf)
        taps = np.where(taps > -np.inf, np.maximum(taps, STARTS.get(fault, -np.inf)), taps)
        winners = taps.shape[3] - 1 - taps[..., ::-1].argmax(3) if fault == "last wins" else taps.argmax(3)
        image, channel, output = np.indices(diff_dst.shape)
        dx, places = np.zeros((*src.shape[:2], src.shape[2] + 2), F), (image, channel, output + winners)
        if fault == "overwrites":
            dx[places] = diff_dst
        else:
            np.add.at(dx, places, tf32(diff_dst) if fault == "tf32" else diff_dst)
        return {"diff_src": dx[..., 1:-1]}

    return compute


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("options", "kernel", "faults"),
    [
        ("--alg=max", maximum, [*STARTS, "tf32", "pads 0", "clamps infinity"]),
        (
            "--alg=avg_np",
            average,
            ["f16 sum", "misses the last", "tf32", "tf32 reciprocal", "counts padding"],
        ),
        ("--alg=avg_np --dt=u8", average, ["signed", "truncates"]),
        ("--dir=BWD_D", gradient, ["overwrites", "tf32", "last wins"]),
    ],
)
def test_wrong_kernels_fail(options, kernel, faults, shape):
    line = f"--pool {options} {shape}"
    assert unnoticed(line, lambda fault: kernel(parse(line), fault), faults) == []


@pytest.mark.parametrize(
    ("options", "kernel", "fault"),
    [
        ("--alg=max", maximum, "misses the last"),
        ("--alg=avg_np --dt=u8", average, "ties go up"),
        ("--dir=BWD_D", gradient, "from -1e30"),
    ],
)
def test_faults_that_need_many_windows_to_show(options, kernel, fault):
    line = f"--pool {options} ic16iw40kw4pw1"
    assert unnoticed(line, lambda fault: kernel(parse(line), fault), [fault]) == []


def test_a_maximum_may_ignore_nan():
    line = "--pool ic16iw40kw4pw1"
    assert status_of(line, maximum(parse(line), "ignores NaN")) is Status.PASSED


@pytest.mark.parametrize("total", ORDERS)
@pytest.mark.parametrize("shape", SHAPES[1:])
def test_any_order_of_summation_passes(shape, total):
    line = f"--pool --alg=avg_np {shape}"
    assert status_of(line, average(parse(line), "", total)) is Status.PASSED


@pytest.mark.parametrize("alg", ["max", "avg_p", "avg_np"])
def test_the_gradient_is_autograds(alg, torch):
    import torch

    rng, functions = np.random.default_rng(0), torch.nn.functional
    x, dy = torch.tensor(rng.normal(size=(2, 3, 7, 7)), requires_grad=True), rng.normal(size=(2, 3, 4, 4))
    if alg == "max":
        y = functions.max_pool2d(x, 3, 2, 1)
    else:
        y = functions.avg_pool2d(x, 3, 2, 1, count_include_pad=alg == "avg_p")
    (wanted,) = torch.autograd.grad(y, x, torch.tensor(dy))
    problem = parse(f"--pool --dir=BWD_D --alg={alg} ic3ih7kh3sh2ph1")
    found = problem.reference({"src": x.detach().numpy(), "diff_dst": dy})["diff_src"]
    np.testing.assert_allclose(found.values, wanted, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_window_may_hold_only_the_lowest_integer(shape):
    line = f"--pool --dt=s8 {shape}"

    def kernel(start):
        return lambda src, dst: {"dst": windows(src, parse(line), start).max(3, initial=start)}

    assert [status_of(line, kernel(start)) for start in (-128, -127)] == [Status.PASSED, Status.FAILED]
