"""reorder by oneDNN."""

from collections.abc import Callable

from opsweep.errors import Unsupported
from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding
from ...bindings.onednn.memory import descriptor, size_of, with_compensation
from ...harness.workspace import Tensors
from .problem import Reorder


def waivers(problem: Reorder) -> list[Waiver]:
    """Its plain loop, which serves f16, adds a zero point of 0 and so turns -0 into 0."""
    return [Waiver.SPECIAL_VALUES] if "f16" in (problem.sdt, problem.ddt) else []


def prepare(problem: Reorder, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors, output_scale_on="src")
    src, dst = (descriptor(tensors.specs[name], problem.runtime_dim_mask) for name in ("src", "dst"))
    if masks := {flag.kind: flag.mask for flag in problem.oflag}:
        dst = with_compensation(dst, masks.get("s8s8_comp"), masks.get("zp_comp"))
        tensors.memory("dst")
        if size_of(dst) != tensors.blocks["dst"].data.size:
            raise Unsupported("oneDNN does not store this compensation directly after the weights")
    return dnn.bind(dnn.create_pd("reorder", src, dst), src="src", dst="dst")
