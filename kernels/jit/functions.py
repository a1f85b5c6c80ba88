"""The two ways to write a kernel's functions."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from .sources import source_digest

F = TypeVar("F", bound=Callable[..., Any])


class Function:
    def __init__(self, python: Callable[..., Any]) -> None:
        self.__doc__, self.__wrapped__ = python.__doc__, python
        self.python = python
        # Hashed at import, since the source files may be edited before the function is compiled.
        self.source_digest = source_digest(Path(inspect.getfile(python)))

    def __repr__(self) -> str:
        """Identifies the function and its source, in the cache key of a variant."""
        if "<" in self.python.__qualname__:
            raise TypeError(f"{self.python.__qualname__} cannot be cached: define it at the top of a module")
        return f"{self.python.__module__}.{self.python.__qualname__}@{self.source_digest}"


class Inline(Function):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.python(*args, **keywords)


class Compiled(Function):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError(f"{self.python.__name__} runs through launch, routine or another compiled function")

    def constants(self, given: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        """The keyword-only arguments, with their defaults, as a key."""
        return tuple(sorted(((self.python.__kwdefaults__ or {}) | given).items()))


def compiled(function: F) -> F:
    """A numba function. Its keyword-only parameters are compile-time constants."""
    return cast(F, Compiled(function))


def inline(function: F) -> F:
    """Straight-line code for compiled functions to call.

    Python runs it while the caller compiles, so its loops unroll and its lists live in registers.
    """
    return cast(F, Inline(function))
