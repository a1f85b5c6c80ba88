"""Links: untyped addresses of records and routines, for linked lists and for lists of mixed records."""

from typing import Any, cast

from ..jit.functions import inline
from ..jit.values import ADDRESS, INDEX, Number, builder, index, kind_of
from .plans import Routine, RoutineKind, Word, call, word


def link(target: Any) -> int:
    """For a plan: the address of a record or routine. Its type is erased, so it makes no new variant."""
    laid_out = word(target)
    return cast(int, Word(INDEX, laid_out.bits, laid_out))


@inline
def linked(record: Number, like: Any) -> Any:
    """Dereference a link, as a record of the same type as `like`."""
    return like.of.wrap(builder().inttoptr(index(record), ADDRESS))


@inline
def follow(function: int, *args: Any) -> None:
    """Call the routine at a link. At the end of another routine, this compiles to a tail call."""
    call(Routine(RoutineKind(kind_of(args), ()), index(function)), *args)
