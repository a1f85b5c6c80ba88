"""Records of a plan that link to others of their own kind, each with the routine that serves it."""

from typing import Any, cast

from .functions import inline
from .plans import Routine, RoutineKind, Word, call, word
from .values import ADDRESS, INDEX, builder, index, kind_of


def link(target: Any) -> int:
    """For a plan: a record or a routine as a bare address, which leaves its type out of the plan's."""
    laid_out = word(target)
    return cast(int, Word(INDEX, laid_out.bits, laid_out))


@inline
def follow(function: int, record: int, like: Any, *args: Any) -> None:
    """Call a linked routine on a linked record of the kind of `like`. As a routine's last act, it jumps."""
    args = (like.of.wrap(builder().inttoptr(index(record), ADDRESS)), *args)
    call(Routine(RoutineKind(kind_of(args), ()), index(function)), *args)
