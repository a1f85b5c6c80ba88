"""The check of resampling refuses wrong kernels, passes right ones, and agrees with autograd."""

import numpy as np
import pytest
from support.judging import parse, status_of

from opsweep.kernels.spec.dtypes import convert
from opsweep.records import Status

F32 = np.float32
SHAPES = ("mb1ic2iw7ow30", "mb2ic70iw500ow1100")


def same(values):
    return values


def through(dtype):
    return lambda values: convert(values, dtype).astype(F32)


def taps(inputs, outputs):
    """The left and right input of each output, and the weight of the right one."""
    x = ((np.arange(outputs, dtype=F32) + 0.5) * F32(inputs) / F32(outputs) - 0.5).clip(0, inputs - 1)
    left = x.astype(int)
    return left, np.minimum(left + 1, inputs - 1), x % 1


def weighted(a, b, w):
    return a * (1 - w) + b * w


def linear(blend=weighted, read=same, weigh=same, write=same):
    def compute(src, dst):
        left, right, weight = taps(src.shape[-1], dst.shape[-1])
        values = read(src).astype(F32)
        return {"dst": write(blend(values[..., left], values[..., right], weigh(weight)))}

    return compute


def linear_backward(read=same, accumulator=F32, ordered=False):
    def compute(diff_dst, diff_src):
        left, right, weight = taps(diff_src.shape[-1], diff_dst.shape[-1])
        totals = np.zeros(diff_src.shape, accumulator)
        for plane in np.ndindex(totals.shape[:2]):
            places = np.concatenate([left, right])
            terms = np.tile(read(diff_dst[plane]), 2) * np.concatenate([1 - weight, weight])
            order = np.argsort(terms) if ordered else slice(None)
            np.add.at(totals[plane], places[order], terms[order].astype(accumulator))
        return {"diff_src": totals}

    return compute


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("compute", "status"),
    [
        (linear(), Status.PASSED),
        (linear(blend=lambda a, b, w: a + w * (b - a)), Status.PASSED),
        (linear(read=through("bf16")), Status.FAILED),
        (linear(read=through("f16")), Status.FAILED),
        (linear(read=np.nan_to_num), Status.FAILED),
        (linear(weigh=through("f16")), Status.FAILED),
        (linear(weigh=lambda w: np.rint(w * 2048) / 2048), Status.FAILED),
        (linear(write=through("f16")), Status.FAILED),
    ],
)
def test_forward_kernels(compute, status, shape):
    assert status_of(f"--resampling --alg=linear {shape}", compute) is status


@pytest.mark.parametrize("shape", ["mb1ic3iw16ow32", "mb2ic70iw500ow1000"])
@pytest.mark.parametrize(
    ("compute", "status"),
    [
        (linear(write=np.rint), Status.PASSED),
        (linear(write=np.floor), Status.FAILED),
        (linear(write=lambda values: np.floor(values + 0.5)), Status.FAILED),
        (linear(read=lambda src: src.view(np.int8), write=lambda v: np.rint(v).clip(0)), Status.FAILED),
    ],
)
def test_kernels_for_bytes(compute, status, shape):
    assert status_of(f"--resampling --alg=linear --sdt=u8 --ddt=u8 {shape}", compute) is status


@pytest.mark.parametrize("shape", [*SHAPES, "mb1ic8iw3ow20000"])
@pytest.mark.parametrize(
    ("compute", "status"),
    [
        (linear_backward(), Status.PASSED),
        (linear_backward(ordered=True), Status.PASSED),
        (linear_backward(read=through("bf16")), Status.FAILED),
        (linear_backward(read=lambda values: (values.view(np.int32) & -(2**13)).view(F32)), Status.FAILED),
        (linear_backward(accumulator=np.float16), Status.FAILED),
    ],
)
def test_backward_kernels(compute, status, shape):
    assert status_of(f"--resampling --alg=linear --dir=BWD_D {shape}", compute) is status


@pytest.mark.parametrize("read", [same, through("bf16"), np.nan_to_num, lambda values: values + 0.0])
def test_nearest_must_copy(read):
    found = status_of("--resampling ic3iw20ow40", lambda src, dst: {"dst": read(src).repeat(2, axis=-1)})
    assert found is (Status.PASSED if read is same else Status.FAILED)


@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_the_backward_reference_agrees_with_autograd(algorithm, torch):
    import torch

    src = torch.zeros(2, 3, 3, 9, 5, dtype=torch.float64, requires_grad=True)
    mode = "trilinear" if algorithm == "linear" else "nearest-exact"
    dst = torch.nn.functional.interpolate(src, (8, 4, 16), mode=mode)
    diff_dst = np.random.default_rng(0).normal(size=dst.shape).astype(F32)
    dst.backward(torch.tensor(diff_dst, dtype=torch.float64))
    problem = parse(f"--resampling --dir=BWD_D --alg={algorithm} mb2ic3id3od8ih9oh4iw5ow16")
    np.testing.assert_allclose(
        problem.reference({"diff_dst": diff_dst})["diff_src"].values, src.grad, atol=1e-12
    )
