"""What a driver's `torch.py` is written with: PyTorch tensors over the case's own memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...errors import Unsupported
from ..workspace import Tensors

TorchTensor = Any  # PyTorch is optional, so its types are not checked


def view(tensors: Tensors, name: str, open_tag: str = "abx") -> TorchTensor:
    """A tensor in logical order, without a copy; None if the problem lacks it. `any` becomes `open_tag`."""
    if name not in tensors:
        return None
    tensors.choose(name, open_tag)
    layout = tensors.layout(name)
    if len(layout.axes) != len(layout.dims):
        raise Unsupported("PyTorch has no blocked layouts")
    if tensors.specs[name].dtype == "bf16":  # which NumPy itself lacks
        return torch.from_numpy(tensors.logical(name).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(tensors.logical(name))


def bind(tensors: Tensors, kernel: str, compute: Callable[[], object]) -> Callable[[], object]:
    """The function to time, on the case's threads. `kernel` names the operator that `compute` calls."""
    tensors.kernel, tensors.version = kernel, str(torch.__version__)
    threads = tensors.threads

    def run() -> None:
        if torch.get_num_threads() != threads:  # another case may have run since
            torch.set_num_threads(threads)
        compute()

    return run
