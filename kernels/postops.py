"""The value of `attr-post-ops`: a chain of operations on a result before it is stored."""

import re
from dataclasses import dataclass

from ..errors import InputError, quoted, unknown
from .dtypes import dtype
from .options import integer, number, show


@dataclass(frozen=True)
class Sum:
    """Add what the output held before."""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str = ""  # how to read the old output, if not as its own type

    def __str__(self) -> str:
        fields = ["sum", show(self.scale), str(self.zero_point), self.dtype]
        used = 4 if self.dtype else 3 if self.zero_point else 2 if self.scale != 1 else 1
        return ":".join(fields[:used])


PostOp = Sum


class PostOps(tuple[PostOp, ...]):
    def __str__(self) -> str:
        return "+".join(map(str, self))


def _post_op(text: str) -> PostOp:
    kind, *fields = text.split(":")
    if kind.lower() != "sum":
        raise InputError(unknown("post-op", kind, ["sum"]))
    if len(fields) > 3:
        raise InputError(f"{quoted(text)} has more fields than sum:SCALE:ZERO_POINT:TYPE")
    scale, zero_point, element = fields + ["1", "0", ""][len(fields) :]
    return Sum(number(scale), integer(zero_point), element and dtype(element))


def post_ops(text: str) -> PostOps:
    if text.lower() in ("", "none"):
        return PostOps()
    return PostOps(map(_post_op, re.split(r"(?<![0-9][eE])\+", text)))
