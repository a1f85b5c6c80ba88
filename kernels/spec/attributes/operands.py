"""The tensors that post-ops read, with their test data, and the rules of a chain."""

from collections.abc import Sequence

import numpy as np

from opsweep.errors import Invalid, Unsupported

from ...reference.elementwise import COMPARISONS, validate_eltwise
from .. import dtypes
from ..tensors import Role, Tensor
from .postops import Binarization, Binary, Depthwise, Eltwise, FusedConv, PostOp, PostOps, Prelu, Sum
from .quantisation import SCALE_POLICIES

# Small and dyadic, so that most results are exact. No factor or term is neutral, so none can be skipped.
FACTORS = (0.25, 0.5, 2, 3, -0.5, -2, 4, -3)
TERMS = (*range(-16, 0), *range(1, 17))
THRESHOLDS = (-2, -1, 0, 0.5, 1, 2, 3, 4)  # near to common results, so that some are equal to them
SLOPES = (-2, -0.5, 0.25, 0.5, 2)
CONDITIONS = (0, 0, 0, 1, 1, 2)  # not negative: oneDNN's vector kernels take that as false
MASKS = (-1, -1, 0)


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


def operand_values(op: PostOp, part: str, tensor: Tensor) -> dtypes.Array:
    """The values that test data for an operand is dealt from."""
    choices: Sequence[float]
    match op:
        case _ if part:
            return np.array({"condition": CONDITIONS, "mask": MASKS, "shift": TERMS}[part])
        case Prelu() | Depthwise("prelu"):
            return np.array(SLOPES)
        case Binary(algorithm="add" | "sub" | "max" | "min" | "select"):
            choices = TERMS
        case Binary() if op.algorithm not in COMPARISONS:
            choices = FACTORS
        case Depthwise():
            choices = FACTORS
        case _:
            choices = THRESHOLDS
    values = np.array(choices, np.float64)
    usable = dtypes.convert(values, tensor.dtype) == values
    # One negative value for the whole tensor could leave a relu nothing but zeros.
    return np.asarray(values[usable & (values > 0) if tensor.size == 1 else usable])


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
            raise Unsupported(f"data type {op.dtype}")
    if sum(isinstance(op, FusedConv) for op in chain) > 1:
        raise Invalid("a chain takes one dw")
    if chain.fused_conv and chain.sums:
        raise Invalid("sum cannot go with dw, whose two stages have different outputs")
    if Binarization() in chain[:-1]:
        raise Invalid("binarization leaves only bits, so it must come last")
    if chain.binarizes and chain.sums:
        raise Invalid("sum cannot go with binarization, whose output holds only bits")
