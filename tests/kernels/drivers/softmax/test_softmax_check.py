import numpy as np
import pytest
from support.judging import parse, status_of
from support.sums import ORDERS, F, in_f16, pairwise, tf32, unnoticed, without_last

from opsweep.records import Status, Waiver

SHAPES = ("1x7", "1x1000", "64x100", "8x9000")
FAULTS = (
    *("no maximum", "first as maximum", "maximum from 0", "maximum from -1e4", "maximum from -1e30"),
    *("maximum misses the last", "sum misses the last", "f16 sum", "tf32 input", "tf32 exp"),
    *("exp clamped at -30", "drops NaN", "eps in the sum", "online, NaN after -inf"),
)


def forward(fault, total=pairwise, log=False):
    add = {"sum misses the last": without_last, "f16 sum": in_f16}.get(fault, total)
    start = float(fault.removeprefix("maximum from")) if fault.startswith("maximum from") else -np.inf

    def compute(src, dst):
        x = tf32(src) if fault == "tf32 input" else src.astype(F)
        x = np.fmax(x, -np.inf) if fault == "drops NaN" else x
        seen = {"first as maximum": x[:, :1], "maximum misses the last": x[:, :-1], "no maximum": F([[0]])}
        u = x - seen.get(fault, x).max(1, keepdims=True, initial=start)
        u = np.maximum(u, -30) if fault == "exp clamped at -30" else u
        powers = np.exp(u)
        powers = tf32(powers) if fault == "tf32 exp" else powers
        sums = add(powers) + F(1e-4 * (fault == "eps in the sum"))
        if fault == "online, NaN after -inf":  # it rescales by exp(-inf - -inf)
            sums[x[:, 0] == -np.inf] = np.nan
        if not log:
            return {"dst": powers * (1 / sums)}
        return {"dst": np.log(powers / sums) if fault == "log of softmax" else u - np.log(sums)}

    return compute


def backward(fault, total=pairwise, log=False):
    add = {"sum misses the last": without_last, "f16 sum": in_f16}.get(fault, total)

    def compute(dst, diff_dst, diff_src):
        y = tf32(dst) if fault == "tf32 dst" else dst
        dy = tf32(diff_dst) if fault == "tf32 diff_dst" else diff_dst
        return {"diff_src": dy - np.exp(y) * add(dy) if log else y * (dy - add(dy * y))}

    return compute


@pytest.mark.parametrize("shape", SHAPES)
def test_wrong_kernels_fail(shape):
    assert unnoticed(f"--softmax {shape}", forward, FAULTS) == []
    faults = ("log of softmax", "first as maximum", "tf32 input", "f16 sum")
    assert unnoticed(f"--softmax --alg=logsoftmax {shape}", lambda f: forward(f, log=True), faults) == []
    faults = ("sum misses the last", "f16 sum", "tf32 dst", "tf32 diff_dst")
    assert unnoticed(f"--softmax --dir=BWD_D {shape}", backward, faults) == []


@pytest.mark.parametrize("total", ORDERS)
@pytest.mark.parametrize("shape", ["500x5", "64x100", "8x20000"])
def test_any_order_of_summation_passes(shape, total):
    for alg, log in (("softmax", False), ("logsoftmax", True)):
        for options, kernel in (("", forward), ("--sdt=bf16", forward), ("--dir=BWD_D", backward)):
            line = f"--softmax --alg={alg} {options} {shape}"
            assert status_of(line, kernel("", total, log)) is Status.PASSED, line


def test_the_accumulation_mode_admits_what_it_names():
    assert status_of("--softmax --attr-acc-mode=f16 64x100", forward("f16 sum")) is Status.PASSED
    assert status_of("--softmax --attr-acc-mode=relaxed 64x100", forward("f16 sum")) is Status.FAILED


@pytest.mark.parametrize("alg", ["softmax", "logsoftmax"])
def test_the_gradient_is_autograds(alg, torch):
    import torch

    x, dy = torch.randn((2, 3, 5, 4), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = (torch.softmax if alg == "softmax" else torch.log_softmax)(x.requires_grad_(), 1)
    (wanted,) = torch.autograd.grad(y, x, dy)
    inputs = {"dst": y.detach().numpy(), "diff_dst": dy.numpy()}
    found = parse(f"--softmax --dir=BWD_D --alg={alg} 3x5x4").reference(inputs)["diff_src"]
    np.testing.assert_allclose(found.values, wanted, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_waiving_special_values_hides_no_wrong_maximum(shape):
    faults = "drops NaN", "maximum misses the last"
    found = [status_of(f"--softmax {shape}", forward(fault), [Waiver.SPECIAL_VALUES]) for fault in faults]
    assert found == [Status.PASSED, Status.FAILED]
