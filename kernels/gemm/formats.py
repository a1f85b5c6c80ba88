"""The ways in which tiles multiply. Each has one format in memory, whatever instructions the target has."""

from dataclasses import dataclass

from ..simd import (
    NATIVE_BF16,
    NATIVE_INT8,
    Vec,
    bitcast,
    dot_bf16,
    dot_u8_s8,
    fma,
)

WORD = 4  # bytes of A and of each column of B that one step of a tile takes
SIGN_BITS = -0x7F7F7F80  # of the four bytes in a word
GROUPS = {"f32": 1, "bf16": 2, "s8": 4, "u8": 4}


@dataclass(frozen=True)
class Arithmetic:
    """The types of A and B in memory, and of their sums."""

    a: str
    b: str
    total: str

    @property
    def group(self) -> int:
        """Elements in a word."""
        return GROUPS[self.b]

    @property
    def shift(self) -> int:
        """What a tile adds to each element of A: the instructions want it unsigned."""
        return 128 if self.a == "s8" else 0

    @property
    def is_native(self) -> bool:
        """Whether one instruction does a step."""
        return {"f32": True, "bf16": NATIVE_BF16, "s8": NATIVE_INT8}[self.b]

    def steps(self, depth: int) -> int:
        return -(-depth // self.group)

    def shifted(self, a: Vec) -> Vec:
        """A vector of A's words, with the shift added to each element."""
        return a ^ SIGN_BITS if self.shift else a

    def accumulate(self, total: Vec, a: Vec, b: Vec) -> Vec:
        """One step, in an inline function. The operands are vectors of words, and A has had its shift."""
        if self.b == "f32":
            return fma(bitcast(a, "f32"), bitcast(b, "f32"), total)
        return (dot_bf16 if self.b == "bf16" else dot_u8_s8)(total, a, b)


def arithmetic(src: str, wei: str) -> Arithmetic:
    """How to multiply two types. Those that no instruction takes are converted to f32 first."""
    if src in ("u8", "s8") and wei == "s8":
        return Arithmetic(src, wei, "s32")
    return Arithmetic(src, wei, "f32") if src == wei == "bf16" else Arithmetic("f32", "f32", "f32")
