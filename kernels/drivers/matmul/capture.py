"""matmul in oneDNN's log."""

import re

from ...bindings.onednn.forms import (
    Options,
    keep_two_shapes,
    weighted,
)
from ...bindings.onednn.log import Execution


def _amend(execution: Execution, options: Options) -> None:
    if old := re.fullmatch("(?:b([0-9]+))?m([0-9]+)n([0-9]+)k([0-9]+)", options["shape"]):
        batch, (m, n, k) = f"{old[1]}x" if old[1] else "", old.groups()[1:]
        options["shape"] = f"{batch}{m}x{k}:{batch}{k}x{n}"
    keep_two_shapes(execution, options)
    if bias := execution.tensors.get("bia"):
        last_dim = 1 << options["shape"].partition(":")[0].count("x")
        options["bia_mask"] = bias.extra.partition("_mask")[2] or str(last_dim)


FORM = weighted("matmul", strides="src wei dst", amend=_amend)
