"""Records of a plan that link to others of their own kind, each with the routine that serves it."""

from typing import Any, cast

from ..jit.functions import inline
from ..jit.values import ADDRESS, INDEX, Number, builder, index, kind_of
from .plans import Routine, RoutineKind, Word, call, word


def link(target: Any) -> int:
    """For a plan: a record or a routine as a bare address, which leaves its type out of the plan's."""
    laid_out = word(target)
    return cast(int, Word(INDEX, laid_out.bits, laid_out))


@inline
def linked(record: Number, like: Any) -> Any:
    """The record at a link, which is of the kind of `like`."""
    return like.of.wrap(builder().inttoptr(index(record), ADDRESS))


@inline
def follow(function: int, *args: Any) -> None:
    """Call the routine at a link. As another routine's last act, this is a jump."""
    call(Routine(RoutineKind(kind_of(args), ()), index(function)), *args)
