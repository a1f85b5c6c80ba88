"""What the `onednn` and `torch` implementations of every driver share."""

from importlib import import_module, metadata

from ...errors import InputError

INSTALL = {"numba": "pip install numba", "torch": "pip install 'opsweep[torch]'"}


def require(name: str) -> str:
    """The version of the library behind a built-in implementation, or an error that says how to get it."""
    if name == "onednn":
        from .onednn.api import library

        return library().version
    try:
        # A process whose kernels are all compiled never imports numba, which would triple its start.
        return metadata.version(name) if name == "numba" else str(import_module(name).__version__)
    except ImportError as error:
        raise InputError(f"{name} does not load ({error}); install it with: {INSTALL[name]}") from None
