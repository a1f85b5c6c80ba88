"""The tensors that post-ops read, and the rules of a chain."""

from opsweep.errors import Invalid, UnsupportedType

from .. import dtypes
from ..tensors import Role, Tensor
from .algorithms import validate_eltwise
from .postops import Binarization, Binary, Depthwise, Eltwise, FusedConv, PostOp, PostOps, Prelu, Sum
from .quantisation import SCALE_POLICIES


def operand_tensors(op: PostOp, varying: tuple[int, ...], whole: tuple[int, ...]) -> dict[str, Tensor]:
    """A post-op's tensors by their part of the name. `varying` has 1 in each dim that they broadcast over."""
    constants = Tensor(varying, role=Role.PARAMETER)
    match op:
        case Binary(algorithm="select"):
            return {"": Tensor(varying, op.dtype, op.tag), "condition": Tensor(whole, "s8", "any")}
        case Binary():
            return {"": Tensor(varying, op.dtype, op.tag)}
        case Prelu():
            return {"": Tensor(varying, tag="any", role=Role.PARAMETER)}
        case Depthwise("prelu"):
            return {"": constants}
        case Depthwise():
            return {"": constants, "shift": constants}
        case Binarization():
            return {"": constants, "mask": Tensor(varying, "s32", role=Role.PARAMETER)}
    return {}


def validate_chain(chain: PostOps) -> None:
    for op in chain:
        if isinstance(op, Eltwise):
            validate_eltwise(op.algorithm, op.alpha, op.beta)
        if isinstance(op, FusedConv) and 0 in (*op.kernel, *op.stride):
            raise Invalid(f"{op} has a kernel or a stride of 0")
        if isinstance(op, Binary | Prelu) and op.policy in SCALE_POLICIES:
            raise Invalid(f"{op.policy} is a policy for scales, not for the operand of a post-op")
        if isinstance(op, Sum) and abs(op.zero_point) >= 2**31:
            raise Invalid(f"the zero point of {op} does not fit in s32")
        if isinstance(op, Sum | FusedConv) and op.dtype in dtypes.LACKING:
            raise UnsupportedType(f"data type {op.dtype}")
    if sum(isinstance(op, FusedConv) for op in chain) > 1:
        raise Invalid("a chain takes one dw")
    if chain.fused_conv and chain.sums:
        raise Invalid("sum cannot go with dw, whose two stages have different outputs")
    if Binarization() in chain[:-1]:
        raise Invalid("binarization leaves only bits, so it must come last")
    if chain.binarizes and chain.sums:
        raise Invalid("sum cannot go with binarization, whose output holds only bits")
