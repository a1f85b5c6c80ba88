"""reorder by oneDNN."""

import re
from collections.abc import Callable

from opsweep.errors import Unsupported

from ...bindings.onednn.binding import Binding
from ...bindings.onednn.memory import descriptor, size_of, with_compensation
from ...harness.workspace import Tensors
from .problem import Reorder


def _refuse_other_meanings(problem: Reorder, dst_tag: str) -> None:
    """oneDNN accepts these problems, but solves different ones."""
    if problem.post_ops and problem.zero_points.of("dst"):
        raise Unsupported("oneDNN's sum does not take the dst zero point off the old dst")
    if any(problem.mask(point.arg, point.policy) for point in problem.zero_points):
        raise Unsupported("oneDNN's reorder reads one zero point for a whole tensor")
    policies = [scale.policy for scale in (*problem.scales, problem.output_scale) if scale]
    if any("0" in f"{problem.mask('dst', policy):b}".strip("0") for policy in policies):
        raise Unsupported("oneDNN's reorder needs scales that vary along adjacent dims")
    depthwise = problem.shape[1:3] == (1, 1)
    grouped = len(problem.shape) >= 4 and re.match("aBC|abc|.*cab$" + "|Abc" * depthwise, dst_tag)
    if any(flag.mask != 1 and not (flag.mask == 3 and grouped) for flag in problem.oflag):
        raise Unsupported("oneDNN's compensation needs mask 1, or mask 3 in a layout of grouped weights")


def prepare(problem: Reorder, tensors: Tensors) -> Callable[[], None]:
    _refuse_other_meanings(problem, tensors.layout("dst").tag)
    dnn = Binding(problem, tensors, output_scale_on="src")
    src, dst = (descriptor(tensors.specs[name], problem.runtime_dim_mask) for name in ("src", "dst"))
    if masks := {flag.kind: flag.mask for flag in problem.oflag}:
        dst = with_compensation(dst, masks.get("s8s8_comp"), masks.get("zp_comp"))
        tensors.memory("dst")
        if size_of(dst) != tensors.blocks["dst"].data.size:
            raise Unsupported("oneDNN does not store this compensation directly after the weights")
    return dnn.bind(dnn.create_pd("reorder", src, dst), src="src", dst="dst")
