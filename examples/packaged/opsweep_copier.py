"""A plugin that opsweep finds through its entry point."""

import numpy as np

import opsweep


@opsweep.implementation("reorder", name="copier", version="1.0")
def prepare(problem, tensors):
    if problem.text != f"--reorder {problem.shape}":
        raise opsweep.Unsupported("it only copies")
    src, dst = tensors["src"], tensors["dst"]
    return lambda: np.copyto(dst, src)
