"""matmul by oneDNN."""

from collections.abc import Callable

import numpy as np

from ..bindings.dnnl import Handle
from ..bindings.dnnl_memory import descriptor, host_scalar, memory
from ..bindings.onednn import Binding
from ..dropout import Dropout
from ..dtypes import Array
from ..tensors import Tensor
from ..workspace import Tensors
from .problem import Matmul

DROPOUT_OFFSET, DROPOUT_MASK, DROPOUT_PROBABILITY, DROPOUT_SEED = 507, 509, 510, 511  # `DNNL_ARG_ATTR_`


def prepare(problem: Matmul, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    if problem.dropout:
        _add_dropout(dnn, problem.dropout)
    src, wei = problem.runtime_dims_masks
    rows, columns = 1 << problem.rank - 2, 1 << problem.rank - 1
    dst = (src | wei) & rows - 1 | src & rows | wei & columns
    masks = {"src": src, "wei": wei, "bia": dst & problem.bia_mask, "dst": dst}
    plan = dnn.plan("matmul", *(dnn.describe(name, mask) for name, mask in masks.items()))
    return dnn.bind(plan, src="src", weights="wei", bias="bia", dst="dst")


def _add_dropout(dnn: Binding, dropout: Dropout) -> None:
    mask = dnn.describe("dropout_mask") or Handle(
        "memory_desc", "memory_desc_create_with_tag", 0, (), "undef", 0
    )
    dnn.attributes.set("dropout_v2", mask, "s64", int(dropout.offset > 0), int(dropout.host_scalars))
    dnn.attributes.arguments[DROPOUT_MASK] = "dropout_mask"
    scalars: dict[int, tuple[str, Array]] = {
        DROPOUT_PROBABILITY: ("f32", np.array([dropout.probability], np.float32)),
        DROPOUT_SEED: ("s64", np.array([dropout.seed], np.int64)),
        **({DROPOUT_OFFSET: ("s64", np.array([dropout.offset], np.int64))} if dropout.offset else {}),
    }
    for number, (dtype, value) in scalars.items():
        held = (
            host_scalar(dtype, value)
            if dropout.host_scalars
            else memory(descriptor(Tensor((1,), dtype)), value)
        )
        dnn.attributes.arguments[number] = held
