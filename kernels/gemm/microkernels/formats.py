"""The ways in which tiles multiply. Each has one format in memory, whatever instructions the target has."""

from dataclasses import dataclass

from ...simd import NATIVE_BF16, NATIVE_INT8, Vec, bitcast, dot_bf16, dot_s16, dot_u8_s8, fma

WORD = 4  # bytes of A and of each column of B that one step of a tile takes
SIGN_BITS = -0x7F7F7F80  # of the four bytes in a word
WIDENING_ROWS = 5  # fewer would not make up for a B of twice the size
GROUPS = {"f32": 1, "bf16": 2, "s16": 2, "s8": 4, "u8": 4}


@dataclass(frozen=True)
class Arithmetic:
    """The types of A and B in memory, and of their sums."""

    a: str
    b: str
    accumulator: str

    @property
    def per_word(self) -> int:
        """Elements in a word."""
        return GROUPS[self.b]

    @property
    def shift(self) -> int:
        """What a tile adds to each element of A: the instructions want one side unsigned."""
        return 128 if self.a == self.b == "s8" else 0

    @property
    def is_native(self) -> bool:
        """Whether an instruction takes the words as they are. Else a step must split each in two."""
        return {"bf16": NATIVE_BF16, "s8": NATIVE_INT8, "u8": NATIVE_INT8}.get(self.b, True)

    def widened(self, rows: int = WIDENING_ROWS) -> "Arithmetic":
        """The same sums from copies with nothing to split, if that pays for so many rows of A."""
        wide = "s16" if self.accumulator == "s32" else "f32"
        return self if self.is_native or rows < WIDENING_ROWS else Arithmetic(wide, wide, self.accumulator)

    @property
    def waiting_sums(self) -> int:
        """Up to so many sums in a tile leave the processor idle while each waits for its last step."""
        if self.b == "s16" or not self.is_native:  # only a quick addition waits, or much else is to do
            return 0
        return 8 if self.b == "bf16" else 4

    @property
    def swapped(self) -> "Arithmetic":
        return Arithmetic(self.b, self.a, self.accumulator)

    def words(self, depth: int) -> int:
        return -(-depth // self.per_word)

    def shifted(self, a: Vec) -> Vec:
        """A vector of A's words, with the shift added to each element."""
        return a ^ SIGN_BITS if self.shift else a

    def accumulate(self, total: Vec, a: Vec, b: Vec) -> Vec:
        """One step, in an inline function. The operands are vectors of words, and A has had its shift."""
        if self.b == "f32":
            return fma(bitcast(a, "f32"), bitcast(b, "f32"), total)
        if self.b == "u8":
            return dot_u8_s8(total, b, a)
        return {"bf16": dot_bf16, "s16": dot_s16, "s8": dot_u8_s8}[self.b](total, a, b)


def arithmetic(src: str, wei: str) -> Arithmetic:
    """How to multiply two types. Those that no instruction takes are converted to f32 first."""
    if src in ("u8", "s8") and wei == "s8":
        return Arithmetic(src, wei, "s32")
    return Arithmetic(src, wei, "f32") if src == wei == "bf16" else Arithmetic("f32", "f32", "f32")
