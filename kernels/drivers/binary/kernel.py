"""binary in numba: a chain for the epilogue, which starts from a tensor."""

from collections.abc import Callable

import numpy as np

from ...epilogue import Operand, chain, output_of, pointwise
from ...harness.workspace import Tensors
from .problem import Binary


def prepare(problem: Binary, tensors: Tensors) -> Callable[[], None]:
    def scale(arg: str) -> float:
        return float(tensors[f"{arg}_scales"].item()) if problem.scales.of(arg) else 1.0

    src = Operand.of(tensors, "src")
    tensors.choose("dst", src.layout.tag)
    output = output_of(problem, tensors, "dst")
    condition = chain.like_output(tensors, "condition", output) if "condition" in tensors else None
    operations = [
        chain.loading(src),
        *chain.affine([np.array(scale("src"))]),
        *chain.binary(problem.alg, chain.like_output(tensors, "src1", output), condition, scale("src1")),
        *chain.attributes(problem, tensors, output),
    ]
    return pointwise(operations, output, tensors.threads)
