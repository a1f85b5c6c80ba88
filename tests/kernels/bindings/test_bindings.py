import ctypes
import gc
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support.judging import REGISTRY, onednn_has_bf16, parse

from opsweep.errors import InputError, Unsupported
from opsweep.kernels.bindings import require
from opsweep.kernels.bindings.onednn import api
from opsweep.kernels.bindings.onednn.binding import Binding
from opsweep.kernels.bindings.onednn.memory import descriptor, layout_of, matches
from opsweep.kernels.harness.check import check
from opsweep.kernels.harness.trial import PASSED, Trial
from opsweep.kernels.spec.data_sets import EXACT
from opsweep.kernels.spec.expected import Expected
from opsweep.kernels.spec.problem import Problem
from opsweep.kernels.spec.tensors import Role, Tensor


def reorder(impl, options, threads=1):
    return Trial(parse(f"--reorder {options}"), REGISTRY.implementation("reorder", impl).prepare, threads)


def verdict(trial):
    trial.fill(EXACT)
    trial.call()
    return trial.judge()


@pytest.mark.parametrize(
    "options",
    [
        "--dtag=axb 2x16x3x4",
        "--sdt=bf16 --ddt=u8 --stag=nChw16c --dtag=ABcd4b16a4b 3x17x2x3",
        "--ddt=s8 --attr-scales=src:per_dim_1+dst:common:0.3 --attr-post-ops=sum:0.5 2x5x3",
        "--sdt=u8 --ddt=s8 --attr-zero-points=src:common:3+dst:common:-2 7x9",
        "--ddt=s8 --attr-scales=dst:host_scalar:2 --attr-zero-points=dst:host_scalar:1 7x9",
        "--ddt=s8 --stag=oihw --dtag=hwio --attr-oscale=per_oc:0.5 5x3x2x2",
        "--dtag=axb --runtime-dim-mask=6 2x16x3x4",
        "--strides=20x2:1x9 5x7",
        "--ddt=s8 --dtag=OIhw4i16o4i --oflag=s8s8_comp:1+zp_comp:1 17x5x3x3",
        "--ddt=s8 --dtag=gOIhw4i16o4i --oflag=zp_comp:3 2x17x5x3x3",
        "--attr-scales=dst:per_dim_1 --attr-scratchpad=user --attr-deterministic=true --attr-fpmath=bf16 4x9",
        "0x16",
    ],
)
def test_onednn_agrees_with_the_reference(onednn, options):
    assert verdict(reorder("onednn", options)) == PASSED


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--ddt=s16 4x4", "no s16"),
        ("--ddt=s8 --attr-round=down 4x4", "only rounds to nearest"),
        ("--impl=no_such_kernel 4x4", "leaves none"),
    ],
)
def test_what_onednn_cannot_express_is_unsupported(onednn, options, reason):
    with pytest.raises(Unsupported, match=reason):
        reorder("onednn", options)


def test_onednn_computes_in_bf16_where_the_processor_lets_it(onednn):
    problem, prepare = (
        parse("--conv --dt=bf16 --dir=BWD_D ic16oc16ih5kh3"),
        REGISTRY.implementation("conv", "onednn").prepare,
    )
    if onednn_has_bf16():
        assert check(problem, prepare) == PASSED
    else:
        with pytest.raises(Unsupported, match="has no convolution"):
            check(problem, prepare)


def test_each_call_runs_on_its_own_thread_count(onednn):
    one, two = (reorder("onednn", "4x4", threads) for threads in (1, 2))
    for trial in (one, two, one):
        trial.run()
        assert api.library().c.omp_get_max_threads() == trial.tensors.threads


def test_the_timed_function_owns_its_objects_and_frees_them(onednn):
    def handles():
        return sum(isinstance(found, api.Handle) for found in gc.get_objects())

    gc.collect()
    before = handles()
    run = reorder("onednn", "--attr-scales=src:common:2 64x64").run
    assert handles() > before
    run()
    del run
    gc.collect()
    assert handles() == before


@pytest.mark.parametrize(
    "tensor",
    [
        *(Tensor((3, 17, 1, 5), tag=tag) for tag in ("abx", "axb", "xba", "aBx16b", "ABx4b16a4b", "Bxa8b")),
        Tensor((1, 5, 1, 1), tag="aBx16b"),
        Tensor((4, 6), strides=(8, 1)),
    ],
)
def test_a_layout_comes_back_from_onednn_as_it_went(onednn, tensor):
    described = descriptor(tensor)
    tag, strides = layout_of(described)
    returned = Tensor(tensor.dims, tag=tag, strides=strides)
    assert matches(described, returned.layout)
    assert returned.nbytes == tensor.nbytes
    assert not matches(described, Tensor(tensor.dims, tag="Abx2a").layout)


@dataclass(frozen=True, kw_only=True)
class Pointwise(Problem):
    """A 1x1 convolution from s8, for which oneDNN appends sums to the weights."""

    def tensors(self):
        channels = self.shape[1]
        return {
            "src": Tensor(self.shape, "s8", "any"),
            "wei": Tensor((channels, channels, 1, 1), "s8", "any", Role.PARAMETER),
            "dst": Tensor(self.shape, "s32", "any", Role.OUTPUT),
        }

    def fill(self, name, tensor, rng):
        return 2 * super().fill(name, tensor, rng)  # without VNNI, oneDNN halves the weights

    def reference(self, inputs):
        return {"dst": Expected(np.einsum("nchw,ocij->nohw", inputs["src"], inputs["wei"], dtype=np.int64))}


def test_onednn_chooses_layouts_and_packs_weights(onednn):
    def prepare(problem, tensors):
        dnn = Binding(problem, tensors)
        described = dnn.describe_all("src", "wei", "bia", "dst")
        window = ((1, 1), (0, 0), (0, 0), (0, 0))
        pd = dnn.create_pd(
            "convolution_forward", "forward_inference", "convolution_direct", *described, *window
        )
        return dnn.bind(pd, src="src", weights="wei", bias="bia", dst="dst")

    trial = Trial(Pointwise(shape=(2, 20, 3, 3)), prepare)
    assert verdict(trial) == PASSED
    assert not trial.tensors.specs["src"].is_open
    assert trial.tensors.kernel


@dataclass(frozen=True, kw_only=True)
class MaxBackward(Problem):
    """The gradient of a maximum over the last dim."""

    def tensors(self):
        return {
            "src": Tensor(self.shape, role=Role.PARAMETER),
            "diff_dst": Tensor((*self.shape[:-1], 1)),
            "diff_src": Tensor(self.shape, role=Role.OUTPUT),
        }

    def reference(self, inputs):
        is_first_maximum = np.arange(self.shape[-1]) == inputs["src"].argmax(-1, keepdims=True)
        return {"diff_src": Expected(is_first_maximum * inputs["diff_dst"])}


def test_a_backward_primitive_gets_the_workspace_of_a_forward_run(onednn):
    def prepare(problem, tensors):
        dnn, window = Binding(problem, tensors), ((1,), problem.shape[-1:], (0,), (0,), (0,))
        described = dnn.describe_all("src", "diff_dst")
        hint = dnn.hint("pooling_forward", "forward_training", "pooling_max", *described, *window)
        pd = dnn.create_pd("pooling_backward", "pooling_max", *described, *window, hint)
        saved = dnn.run_forward(hint, "dst", src="src")
        return dnn.bind(pd, diff_src="diff_src", diff_dst="diff_dst", workspace=saved["workspace"])

    assert check(MaxBackward(shape=(3, 5, 4)), prepare) == PASSED


def test_a_missing_onednn_says_how_to_install_it(tmp_path):
    with pytest.raises(InputError, match=r"does not load.*conda install"):
        api.Library(str(tmp_path / "libdnnl.so"))


def test_an_older_cpp_library_in_the_process_says_what_to_load_first(monkeypatch):
    def refuse(path):
        raise OSError("libstdc++.so.6: version `CXXABI_1.3.15' not found")

    monkeypatch.setattr(ctypes, "CDLL", refuse)
    with pytest.raises(InputError, match=r"before NumPy.*LD_PRELOAD"):
        api.Library("libdnnl.so")


def test_onednn_2_is_refused(monkeypatch):
    old = SimpleNamespace(dnnl_version=lambda: ctypes.pointer(api._Version(2, 6, 3)))
    monkeypatch.setattr(ctypes, "CDLL", lambda path: old)
    with pytest.raises(InputError, match=r"is oneDNN 2\.6\.3.*conda install"):
        api.Library("libdnnl.so.2")


def test_a_missing_torch_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install 'opsweep\[torch\]'"):
        require("torch")


@pytest.mark.parametrize(
    "options",
    [
        "--sdt=bf16 --ddt=f16 --dtag=axb 2x16x3x4",
        "--sdt=u8 --ddt=s32 --strides=20x2:1x9 5x7",
        "--sdt=s8 --ddt=bf16 --attr-scales=dst:per_dim_1 2x5x3",
        "--attr-post-ops=sum:0.5 7x9",
    ],
)
def test_torch_agrees_with_the_reference(torch, options):
    trial = reorder("torch", options)
    assert verdict(trial) == PASSED


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--ddt=s8 4x4", "neither rounds nor saturates"),
        ("--dtag=aBx8b 4x4", "no blocked layouts"),
        ("--attr-zero-points=src:common:1 4x4", "no single PyTorch operator"),
    ],
)
def test_what_torch_cannot_express_is_unsupported(torch, options, reason):
    with pytest.raises(Unsupported, match=reason):
        reorder("torch", options)
