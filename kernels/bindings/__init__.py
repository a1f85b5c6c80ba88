"""What the `onednn` and `torch` implementations of every driver share."""

from importlib import import_module

from ...errors import InputError

INSTALL = {"numba": "pip install numba", "torch": "pip install 'opsweep[torch]'"}


def require(name: str) -> str:
    """The version of the library behind a built-in implementation, or an error that says how to get it."""
    if name == "onednn":
        from .dnnl import library

        return library().version
    try:
        return str(import_module(name).__version__)
    except ImportError as error:
        raise InputError(f"{name} does not load ({error}); install it with: {INSTALL[name]}") from None
