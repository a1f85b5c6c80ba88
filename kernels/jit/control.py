"""Branches and loops on run-time values inside an inline function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from .values import I64, INDEX, Number, Vec, VecKind, builder, index, kind_of, llvm_type, packed, unpacked

T = TypeVar("T")


@contextmanager
def when(condition: Number) -> Iterator[None]:
    """Run a block only if a scalar is nonzero. Values computed in the block must not be used after it."""
    with builder().if_then(packed(condition, VecKind("bool"))):
        yield


def switch(choice: Number, cases: Sequence[Callable[[], T]]) -> T:
    """The result of `cases[choice]()`; a bool chooses between two. All must return the same types."""
    if isinstance(choice, int):
        return cases[choice]()
    into = builder()
    blocks, after = [into.append_basic_block() for _ in cases], into.append_basic_block()
    jump = into.switch(index(choice), blocks[-1])
    for number, block in enumerate(blocks[:-1]):
        jump.add_case(I64(number), block)
    incoming, kind, result = [], cast(Any, None), None
    for block, case in zip(blocks, cases, strict=True):
        into.position_at_end(block)
        result = case()
        kind = kind or kind_of(result)
        incoming.append((packed(result, kind), into.block))
        into.branch(after)
    into.position_at_end(after)
    merged = into.phi(llvm_type(kind))
    for edge in incoming:
        merged.add_incoming(*edge)
    return cast(T, None if result is None else unpacked(merged, kind))


def repeat(count: Number, carried: T, body: Callable[[Any, T], T]) -> T:
    """`for i in range(count): carried = body(i, carried)`. `carried` is None, a value or tuples."""
    into, kind, stop = builder(), kind_of(carried), index(count)
    initial, before = packed(carried, kind), into.block
    test, loop, after = (into.append_basic_block() for _ in range(3))
    into.branch(test)
    into.position_at_end(test)
    counter, state = into.phi(I64), into.phi(llvm_type(kind))
    counter.add_incoming(I64(0), before)
    state.add_incoming(initial, before)
    into.cbranch(into.icmp_signed("<", counter, stop), loop, after)
    into.position_at_end(loop)
    updated = packed(body(Vec(INDEX, counter), unpacked(state, kind)), kind)
    counter.add_incoming(into.add(counter, I64(1), flags=["nsw"]), into.block)
    state.add_incoming(updated, into.block)
    into.branch(test)
    into.position_at_end(after)
    return cast(T, None if carried is None else unpacked(state, kind))


def loop(count: Number, act: Callable[[Any], object]) -> None:
    """`for i in range(count): act(i)`"""

    def body(i: Any, _: None) -> None:
        act(i)

    repeat(count, None, body)
