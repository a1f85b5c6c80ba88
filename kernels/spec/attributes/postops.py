"""The value of `attr-post-ops`: a chain of operations on a result before it is stored."""

import re
from dataclasses import dataclass
from functools import cached_property

from opsweep.errors import InputError, quoted, unknown

from ..descriptors import dims, keyed
from ..dtypes import dtype
from ..options import Choice, integer, natural, number, show
from ..tags import tag
from .algorithms import binary_algorithm, eltwise_algorithm
from .quantisation import output_scale, policy


def _printed(kind: str, *fields: tuple[object, object], joint: str = ":") -> str:
    """`kind` and its fields, each given with its default, up to the last one that differs."""
    used = max((count for count, (value, usual) in enumerate(fields, 1) if value != usual), default=0)
    return joint.join([kind, *(show(value) for value, _ in fields[:used])])


@dataclass(frozen=True)
class Sum:
    """v + scale * (what the output held before - zero_point)"""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str = ""  # how to read the old output, if not as its own type

    def __str__(self) -> str:
        return _printed("sum", (self.scale, 1), (self.zero_point, 0), (self.dtype, ""))


@dataclass(frozen=True)
class Eltwise:
    """scale * algorithm(v, alpha, beta)"""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0

    def __str__(self) -> str:
        return _printed(self.algorithm, (self.alpha, 0), (self.beta, 0), (self.scale, 1))


@dataclass(frozen=True)
class Binary:
    """algorithm(v, operand). `select` is v where its condition is nonzero, and else the operand."""

    algorithm: str
    dtype: str = "f32"
    policy: str = ""  # the same as `common`, but benchdnn prints only a policy that was written
    tag: str = "any"

    def __str__(self) -> str:
        written = self.policy or "common" * (self.tag != "any")
        joint = "." if self.algorithm == "select" else ":"
        return _printed(f"{self.algorithm}:{self.dtype}", (written, ""), (self.tag, "any"), joint=joint)


@dataclass(frozen=True)
class Prelu:
    """v where it is positive, and else v * operand"""

    policy: str = "common"

    def __str__(self) -> str:
        return _printed("prelu", (self.policy, "common"))


@dataclass(frozen=True)
class Depthwise:
    """With an operand for each channel: `scale_shift` is v * operand + shift, and `prelu` is as `Prelu`."""

    algorithm: str

    def __str__(self) -> str:
        return f"depthwise:{self.algorithm}"


@dataclass(frozen=True)
class FusedConv:
    """`dw`: a depthwise convolution of all that came before. Each pair is height, then width."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]  # leading; the output size is ceil(input / stride)
    dtype: str = "f32"

    @property
    def is_square(self) -> bool:
        return all(height == width for height, width in (self.kernel, self.stride, self.padding))

    def __str__(self) -> str:
        pairs = zip("ksp", (self.kernel, self.stride, self.padding), strict=True)
        shape = "".join(f"{key}{h}" if self.is_square else f"{key}h{h}{key}w{w}" for key, (h, w) in pairs)
        return _printed(f"dw:{shape}", (self.dtype, "f32"))


@dataclass(frozen=True)
class Binarization:
    """One bit for v > the channel's operand, inverted where the channel's mask is 0."""

    def __str__(self) -> str:
        return "binarization"


@dataclass(frozen=True)
class Lacking:
    """A post-op that benchdnn takes and we cannot run. Its problem is listed, and ends as unsupported."""

    text: str

    def __str__(self) -> str:
        return self.text


PostOp = Sum | Eltwise | Binary | Prelu | Depthwise | FusedConv | Binarization | Lacking
POINTWISE = (Eltwise, Binary, Prelu, Depthwise)  # these change neither the shape nor the role of the output


def operand(index: int, part: str = "") -> str:
    """The tensor of the post-op at `index`. A second one is its `condition`, `shift` or `mask`."""
    return f"post_op_{index}_{part}" if part else f"post_op_{index}"


class PostOps(tuple[PostOp, ...]):
    def __str__(self) -> str:
        return "+".join(map(str, self))

    @property
    def sums(self) -> list[Sum]:
        return [op for op in self if isinstance(op, Sum)]

    @cached_property
    def first_stage_length(self) -> int:
        return next((index for index, op in enumerate(self) if isinstance(op, FusedConv)), len(self))

    @cached_property
    def fused_conv(self) -> FusedConv | None:
        return next((op for op in self if isinstance(op, FusedConv)), None)

    @property
    def binarizes(self) -> bool:
        return Binarization() in self

    def stage(self, number: int = 0) -> list[tuple[int, PostOp]]:
        """The post-ops before `dw` (stage 0: all, if there is none) or after it (1), with their indices."""
        split, indexed = self.first_stage_length, list(enumerate(self))
        return indexed[split + 1 :] if number else indexed[:split]


_depthwise_algorithm = Choice("depthwise algorithm", "scale_shift", "prelu")
_OTHER_KINDS = ("sum", "prelu", "depthwise", "dw", "binarization")
_OLDER_KINDS = ("brelu", "bounded_relu", "logsigmoid")


def _fields(text: str, syntax: str, *defaults: str | None) -> list[str]:
    """What follows the kind, with defaults for what is left out. A default of None means required."""
    written = text.split(":")[1:]
    fields = [*written, *defaults[len(written) :]]
    if len(written) > len(defaults) or None in fields or "" in written:
        raise InputError(f"{quoted(text)} is not of the form {syntax}")
    return [field or "" for field in fields]


def _eltwise(kind: str, text: str) -> Eltwise:
    first = "1" if kind == "srelu" else "0"  # the old spelling had no alpha
    alpha, beta, scale = map(number, _fields(text, f"{kind}[:ALPHA[:BETA[:SCALE]]]", first, "0", "1"))
    if kind == "logsigmoid":
        return Eltwise("soft_relu", -1.0, 0.0, scale)
    if kind in _OLDER_KINDS:
        return Eltwise("clip", 0.0, alpha, scale)
    return Eltwise(eltwise_algorithm(kind), alpha, beta, scale)


def _binary(algorithm: str, text: str) -> Binary | Lacking:
    syntax, condition, operand_text = f"{algorithm}:TYPE[:POLICY[:TAG[:STRIDES]]]", "", text
    if algorithm == "select":
        syntax = "select:TYPE[.POLICY[.TAG]][:POLICY[.TAG]]"
        written, condition = _fields(text, syntax, None, "")
        operand_text = f"select:{written.replace('.', ':')}"
    element, varies, layout, strides = _fields(operand_text, syntax, None, "", "any", "")
    is_grouped = layout == "grouped"  # it follows the groups of a grouped matmul
    plain = Binary(algorithm, dtype(element), varies and policy(varies), "any" if is_grouped else tag(layout))
    is_strided = strides and dims(strides)
    has_own_condition = condition and policy(condition.partition(".")[0])
    return Lacking(text) if is_grouped or is_strided or has_own_condition else plain


def _fused_conv(text: str) -> FusedConv | Lacking:
    shape, element, *scale = _fields(text, "dw:kKsSpP[:TYPE]", None, "f32", "", "")
    given = keyed(shape, [key + axis for key in "ksp" for axis in ("", "h", "w")])

    def pair(key: str) -> tuple[int, int]:
        height, width = (given.get(key + axis, given.get(key)) for axis in "hw")
        if height is None or width is None:
            raise InputError(f"{quoted(text)} needs {key}, or else {key}h and {key}w")
        return natural(height), natural(width)

    fused = FusedConv(pair("k"), pair("s"), pair("p"), dtype(element))
    # Before version 3, an output scale of its own could follow.
    return Lacking(text) if output_scale(":".join(scale)) else fused


def _post_op(text: str) -> PostOp:
    text = re.sub(r"(?i)^dw_(?=k)", "dw:", text)
    kind = text.partition(":")[0].lower()
    match kind:
        case "sum":
            text = re.sub(r"^([^:]*:[^:]*):(?=[a-z]\w+$)", r"\1:0:", text)  # version 1 had no zero point
            scale, zero_point, element = _fields(text, "sum[:SCALE[:ZERO_POINT[:TYPE]]]", "1", "0", "undef")
            return Sum(number(scale), integer(zero_point), "" if element == "undef" else dtype(element))
        case "prelu":
            return Prelu(policy(*_fields(text, "prelu[:POLICY]", "common")))
        case "depthwise":
            return Depthwise(_depthwise_algorithm(*_fields(text, "depthwise:ALGORITHM", None)))
        case "dw":
            return _fused_conv(text)
        case "mul_inplace" | "binary_mul_inplace":
            return Lacking(f"mul_inplace:{dtype(*_fields(text, 'mul_inplace:TYPE', None))}")
        case "binarization":
            _fields(text, "binarization")
            return Binarization()
    if _is_one_of(binary_algorithm, kind):
        return _binary(binary_algorithm(kind), text)
    if _is_one_of(eltwise_algorithm, kind) or kind in _OLDER_KINDS:
        return _eltwise(kind, text)
    raise InputError(
        unknown("post-op", kind, (*_OTHER_KINDS, *binary_algorithm.words, *eltwise_algorithm.words))
    )


def _is_one_of(choice: Choice, word: str) -> bool:
    try:
        return bool(choice(word))
    except InputError:
        return False


def post_ops(text: str) -> PostOps:
    """`sum+relu`, or in older versions `'sum;relu'`."""
    if (text := text.strip("\"'").removesuffix(";")).lower() in ("", "none"):
        return PostOps()
    # A plus sign separates two post-ops, unless it is in an exponent.
    return PostOps(map(_post_op, re.split(r";|(?<![0-9.][eE])\+", text)))
