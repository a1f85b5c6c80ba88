"""Typed pointers, and moving vectors through them. Nothing here checks bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from llvmlite import ir

from ..dtypes import TYPES
from .arithmetic import any_lane, first, splat, zeros
from .control import switch
from .conversions import narrow, widen
from .functions import inline
from .target import AVX512, CACHE_LINE, LANES, X86
from .values import (
    ADDRESS,
    ELEMENTS,
    I32,
    I64,
    INDEX,
    Kind,
    Number,
    Value,
    Vec,
    VecKind,
    alike,
    builder,
    call_named,
    index,
    is_float,
    widened,
    width,
)

T = TypeVar("T")

DTYPES = TYPES  # a plan names a type at run time by its position here


@dataclass(frozen=True)
class PtrKind(Kind):
    dtype: str

    def wrap(self, llvm: ir.Value) -> "Ptr":
        return Ptr(self, llvm)


class Ptr(Value):
    """`p + n` moves by elements. `p[n]` reads or writes one, converting as `load` and `store` do."""

    of: PtrKind

    @property
    def dtype(self) -> str:
        return self.of.dtype

    @property
    def itemsize(self) -> int:
        return width(self.dtype)

    def to(self, pointee: ir.Type) -> ir.Value:
        return builder().bitcast(self.llvm, pointee.as_pointer())

    def __add__(self, elements: Number) -> "Ptr":
        moved = builder().gep(self.to(ELEMENTS[self.dtype]), [index(elements)])
        return Ptr(self.of, builder().bitcast(moved, ADDRESS))

    def __sub__(self, elements: Number) -> "Ptr":
        return self + -elements

    def __getitem__(self, position: Number) -> Any:
        element = load_raw(self + position, lanes=1)
        return (widen(element) if self.dtype in ("bf16", "f16") else element)[0]

    def __setitem__(self, position: Number, value: Number) -> None:
        (scalar,) = alike(value)
        if not is_float(scalar.dtype):
            scalar = widened(scalar) + 0
        store(self + position, splat(scalar, scalar.dtype, 1))

    def __iter__(self) -> Any:
        raise TypeError("a pointer has no length")


@inline
def view(pointer: Ptr, dtype: str) -> Ptr:
    """The same address, as a pointer to another type."""
    return Ptr(PtrKind(dtype), pointer.llvm)


@inline
def address(pointer: Ptr) -> Any:
    return Vec(INDEX, builder().ptrtoint(pointer.llvm, I64))


@inline
def stack(count: int, dtype: str = "f32") -> Ptr:
    """Room for a constant number of elements, on a cache line, until the compiled function returns."""
    with builder().goto_entry_block():
        room = builder().alloca(ir.ArrayType(ELEMENTS[dtype], count))
    room.align = CACHE_LINE
    return Ptr(PtrKind(dtype), builder().bitcast(room, ADDRESS))


def _masked(count: Number | None, lanes: int, whole: Callable[[], T], part: Callable[[Vec], T]) -> T:
    if count is None or (isinstance(count, int) and count >= lanes):
        return whole()
    mask = count if isinstance(count, Vec) and count.lanes else first(count, lanes)
    if AVX512 or isinstance(count, int):
        return part(mask)
    # Elsewhere a mask is slow, or done lane by lane.
    return switch(any_lane(~mask) if mask is count else count < lanes, [whole, lambda: part(mask)])


@inline
def load_raw(pointer: Ptr, count: Number | None = None, lanes: int = LANES) -> Vec:
    """Elements in their own type. With a count or a mask, other lanes are not read, and are zero."""
    kind = VecKind(pointer.dtype, lanes)

    def part(mask: Vec) -> Vec:
        args = pointer.llvm, I32(1), mask.llvm, kind.llvm(None)
        return Vec(kind, call_named(f"llvm.masked.load.{kind.suffix}.p0", kind.llvm, *args))

    return _masked(count, lanes, lambda: Vec(kind, builder().load(pointer.to(kind.llvm), align=1)), part)


@inline
def load(pointer: Ptr, count: Number | None = None, lanes: int = LANES, dtype: str = "f32") -> Vec:
    """As `load_raw`, then converted to `dtype`."""
    return widen(load_raw(pointer, count, lanes), dtype)


@inline
def store(pointer: Ptr, value: Vec, count: Number | None = None, down: bool = False) -> None:
    """`narrow` to the pointer's type, and write: all lanes, the first `count`, or those of a mask."""
    value = narrow(value, pointer.dtype, down)

    def whole() -> None:
        builder().store(value.llvm, pointer.to(value.of.llvm), align=1)

    def part(mask: Vec) -> None:
        args = value.llvm, pointer.llvm, I32(1), mask.llvm
        call_named(f"llvm.masked.store.{value.of.suffix}.p0", ir.VoidType(), *args)

    _masked(count, value.lanes, whole, part)


@inline
def gather(pointer: Ptr, offsets: Vec, count: Number | None = None, dtype: str = "f32") -> Vec:
    """As `load`, from the elements at a vector of offsets. Much slower."""
    lanes = offsets.lanes
    kind, addresses = VecKind(pointer.dtype, lanes), ir.VectorType(ADDRESS, lanes)
    places = builder().gep(pointer.to(ELEMENTS[pointer.dtype]), [I32(0)])
    places.indices, places.type = [offsets.llvm], addresses  # llvmlite refuses a vector of offsets

    def part(mask: Vec) -> Vec:
        args = places, I32(1), mask.llvm, kind.llvm(None)
        return Vec(kind, call_named(f"llvm.masked.gather.{kind.suffix}.v{lanes}p0", kind.llvm, *args))

    return widen(_masked(count, lanes, lambda: part(~zeros("bool", lanes)), part), dtype)


@inline
def stream(pointer: Ptr, value: Vec) -> None:
    """Store past the caches, to an address that is a multiple of the bytes stored. End with `fence`."""
    value = narrow(value, pointer.dtype)
    stored = builder().store(value.llvm, pointer.to(value.of.llvm), align=value.lanes * pointer.itemsize)
    stored.set_metadata("nontemporal", builder().module.add_metadata([I32(1)]))


@inline
def fence() -> None:
    """Make streamed stores visible to other threads."""
    if X86:
        call_named("llvm.x86.sse.sfence", ir.VoidType())
    else:
        builder().fence("release")


@inline
def prefetch(pointer: Ptr, level: int = 1, write: bool = False) -> None:
    """Ask for a line in cache level 1, 2 or 3. Any address is safe."""
    call_named("llvm.prefetch.p0", ir.VoidType(), pointer.llvm, I32(int(write)), I32(4 - level), I32(1))


def by_dtype(code: Number, pointer: Ptr, use: Callable[[Ptr], T], among: Sequence[str] = DTYPES) -> T:
    """In an inline function: `use` the pointer as one to `among[code]`, a type known only at run time."""
    return switch(code, [partial(use, view(pointer, dtype)) for dtype in among])
