"""Translate a problem's attributes into oneDNN's, and say which arguments they add to an execution."""

from ctypes import c_int32

from ...errors import Unsupported
from ..attributes import Attributed
from ..dtypes import is_integer
from ..quantisation import Quantity
from ..tensors import Tensor
from ..workspace import Tensors
from .dnnl import ARGUMENTS, Handle, call
from .dnnl_memory import descriptor, host_scalar, memory

QUANTITY_FLAGS = {"scales": 4096, "zero_points": 8192}
FUSED_CONVOLUTION = 16384
QUANTISED_ARGUMENTS = {
    "src": ARGUMENTS["src"],
    "src1": ARGUMENTS["src_1"],
    "wei": ARGUMENTS["weights"],
    "dst": ARGUMENTS["dst"],
    "attr_post_op_dw_wei": FUSED_CONVOLUTION | ARGUMENTS["weights"],
    "attr_post_op_dw_dst": FUSED_CONVOLUTION | ARGUMENTS["dst"],
}


class Attributes:
    """A `dnnl_primitive_attr_t`. `arguments` holds a memory object, or the name of a tensor, by number."""

    def __init__(self, tensors: Tensors) -> None:
        self.handle = Handle("primitive_attr", "primitive_attr_create")
        self.arguments: dict[int, Handle | str] = {}
        self.for_packing: Handle | None = None  # what the reorder that packs weights must know, as in an RNN
        self._tensors = tensors

    def set(self, what: str, *values: object) -> None:
        """Call `dnnl_primitive_attr_set_WHAT`."""
        call(f"primitive_attr_set_{what}", self.handle, *values)

    def translate(self, problem: Attributed, output_scale_on: str) -> None:
        dst = self._tensors.specs.get("dst")
        if problem.rounding != "nearest" and dst and is_integer(dst.dtype):
            raise Unsupported("oneDNN 3 only rounds to nearest")
        self._steer(problem)
        for kind, quantities in (("scales", problem.scales), ("zero_points", problem.zero_points)):
            for quantity in quantities:
                self._quantise(kind, quantity, problem.mask(quantity.arg, quantity.policy))
        if problem.output_scale:
            number = QUANTISED_ARGUMENTS[output_scale_on]
            self.set("scales_mask", number, problem.mask("dst", problem.output_scale.policy))
            self.arguments[QUANTITY_FLAGS["scales"] | number] = self._flat("output_scales")
        chain = Handle("post_ops", "post_ops_create")
        for op in problem.post_ops:
            call("post_ops_append_sum", chain, op.scale, c_int32(op.zero_point), op.dtype or "undef")
        self.set("post_ops", chain)

    def _steer(self, problem: Attributed) -> None:
        """Only what is asked for is set, since early versions lack some of these functions."""
        self.set("scratchpad_mode", f"scratchpad_mode_{problem.scratchpad}")
        mode, _, for_integers = problem.fpmath.partition(":")
        if for_integers:
            self.set("fpmath_mode_v2", f"fpmath_mode_{mode}", 1)
        else:
            self.set("fpmath_mode", f"fpmath_mode_{mode}")
        if problem.acc_mode != "strict":
            self.set("accumulation_mode", f"accumulation_mode_{problem.acc_mode}")
        if problem.deterministic:
            self.set("deterministic", 1)

    def _quantise(self, kind: str, quantity: Quantity, mask: int) -> None:
        name, number = f"{quantity.arg}_{kind}", QUANTISED_ARGUMENTS[quantity.arg]
        dtype, on_host = self._tensors.specs[name].dtype, quantity.policy == "host_scalar"
        if on_host:
            self.set(f"{kind}_v2", number, mask, 0, (), dtype, 1)
        elif quantity.dtype:
            self.set(kind, number, mask, len(quantity.groups), quantity.groups, dtype)
        else:
            self.set(f"{kind}_mask", number, mask)
        values = host_scalar(dtype, self._tensors[name]) if on_host else self._flat(name)
        self.arguments[QUANTITY_FLAGS[kind] | number] = values

    def _flat(self, name: str) -> Handle:
        spec = self._tensors.specs[name]
        return memory(descriptor(Tensor((spec.size,), spec.dtype)), self._tensors[name])
