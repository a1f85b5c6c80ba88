"""binary by oneDNN."""

from collections.abc import Callable

from opsweep.records import Waiver

from ...bindings.onednn.binding import Binding
from ...bindings.waivers import special_values
from ...harness.workspace import Tensors
from ...spec.attributes import postops
from .problem import Binary


def waivers(problem: Binary) -> list[Waiver]:
    return special_values("onednn", problem, postops.Binary(problem.alg))


def prepare(problem: Binary, tensors: Tensors) -> Callable[[], None]:
    dnn = Binding(problem, tensors)
    if "condition" in tensors:  # oneDNN does not choose this layout
        tensors.choose("condition", tensors.layout("src").tag)
    pd = dnn.create_pd(
        "binary_v2", f"binary_{problem.alg}", *dnn.describe_all("src", "src1", "condition", "dst")
    )
    return dnn.bind(pd, src="src", src_1="src1", src_2="condition", dst="dst")
