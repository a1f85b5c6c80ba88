"""A small driver that takes every attribute: dst = src @ wei + bia, with channels along dim 1."""

from dataclasses import dataclass

import numpy as np

from opsweep.kernels.attributes import Attributed
from opsweep.kernels.dtypes import dtype
from opsweep.kernels.finish import finish
from opsweep.kernels.options import option
from opsweep.kernels.postops import POINTWISE, Binarization, FusedConv, Sum
from opsweep.kernels.registry import Registry
from opsweep.kernels.tags import tag
from opsweep.kernels.tensors import Role, Tensor

DEPTH = 3


@dataclass(frozen=True, kw_only=True)
class Affine(Attributed):
    driver = "affine"
    takes_scales = ("dst", "attr_post_op_dw_dst")
    takes_zero_points = ("dst",)
    takes_post_ops = (Sum, *POINTWISE, FusedConv, Binarization)
    takes_output_scale = True

    sdt: str = option(dtype, "f32")
    ddt: str = option(dtype, "f32")
    dtag: str = option(tag, "any")

    def tensors(self):
        *batch, rows, columns = self.shape
        ones = (1,) * len(batch)
        return {
            "src": Tensor((*batch, rows, DEPTH), self.sdt, "any"),
            "wei": Tensor((*ones, DEPTH, columns), self.sdt, "any", Role.PARAMETER),
            "bia": Tensor((*ones, 1, columns), role=Role.PARAMETER),
            "dst": self.destination(Tensor(self.shape, self.ddt, self.dtag)),
            **self.attribute_tensors(),
        }

    def reference(self, inputs):
        product = inputs["src"].astype(np.float64) @ inputs["wei"].astype(np.float64)
        return {"dst": finish(self, inputs, product, bias=inputs["bia"], max_zeros=1)}


def affine(options):
    return Registry({"affine": Affine}).parse(f"--affine {options}")


def by_onednn(problem, tensors):
    from opsweep.kernels.bindings.onednn import Binding

    dnn = Binding(problem, tensors)
    plan = dnn.plan("matmul", *dnn.describe_all("src", "wei", "bia", "dst"))
    return dnn.bind(plan, src="src", weights="wei", bias="bia", dst="dst")


def by_torch(problem, tensors):
    import torch

    from opsweep.kernels.bindings.torch import bind_with_post_ops, view

    src, wei, bia = (view(tensors, name) for name in ("src", "wei", "bia"))
    return bind_with_post_ops(problem, tensors, "addmm", lambda out: torch.addmm(bia, src, wei, out=out))
