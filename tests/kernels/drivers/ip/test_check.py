"""ip's gradients are those of autograd, and its check refuses lost precision in every direction."""

import numpy as np
import pytest
from support.judging import parse, status_of

from opsweep.kernels.harness.check import check
from opsweep.kernels.spec.dtypes import convert
from opsweep.records import Status


def test_the_gradients_are_those_of_autograd(torch):
    import torch

    src, wei, bia, dy = (
        torch.randn(dims, dtype=torch.float64, requires_grad=True, generator=torch.manual_seed(0))
        for dims in ((5, 3, 2), (4, 3, 2), (4,), (5, 4))
    )
    torch.nn.functional.linear(src.flatten(1), wei.flatten(1), bia).backward(dy)
    for direction, read, gradients in (
        ("BWD_D", {"wei": wei}, {"diff_src": src}),
        ("BWD_WB", {"src": src}, {"diff_wei": wei, "diff_bia": bia}),
    ):
        inputs = {name: tensor.detach().numpy() for name, tensor in (read | {"diff_dst": dy}).items()}
        expected = parse(f"--ip --dir={direction} mb5ic3iw2oc4").reference(inputs)
        for name, tensor in gradients.items():
            np.testing.assert_allclose(expected[name].values, tensor.grad, atol=1e-12)


def kernel(narrowed):
    """It rounds the tensor of this name to f16."""

    def compute(**tensors):
        t = {
            name: convert(values, "f16").astype(np.float32) if name == narrowed else values
            for name, values in tensors.items()
        }
        if "dst" in t:
            return {"dst": t["src"] @ t["wei"].T + t["bia"]}
        if "diff_src" in t:
            return {"diff_src": t["diff_dst"] @ t["wei"]}
        return {"diff_wei": t["diff_dst"].T @ t["src"], "diff_bia": t["diff_dst"].sum(0)}

    return compute


@pytest.mark.parametrize("shape", ["mb1ic9oc5", "mb3000ic20oc7", "mb4ic5000oc6", "mb4ic6oc5000"])
@pytest.mark.parametrize(
    ("direction", "inputs"), [("FWD_B", "src wei bia"), ("BWD_D", "diff_dst wei"), ("BWD_WB", "src diff_dst")]
)
def test_a_narrowed_input_fails(direction, inputs, shape):
    line = f"--ip --dir={direction} {shape}"
    assert status_of(line, kernel("")) is Status.PASSED
    for name in inputs.split():
        assert status_of(line, kernel(name)) is Status.FAILED, name


@pytest.mark.parametrize(("tag", "status"), [("any", Status.PASSED), ("ab", Status.FAILED)])
def test_only_weights_tagged_any_may_be_packed_ahead(tag, status):
    def prepare(problem, tensors):
        packed = tensors["wei"].T.copy()
        return lambda: np.matmul(tensors["src"], packed, out=tensors["dst"])

    with np.errstate(all="ignore"):
        assert check(parse(f"--ip --dir=FWD_I --wtag={tag} mb4ic9oc5"), prepare).status is status
