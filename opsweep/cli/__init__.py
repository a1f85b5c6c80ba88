"""The `opsweep` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError, Unavailable, without_passwords
from ..exit_codes import BAD_INPUT, FINE, INCOMPLETE
from ..units import printable


def main() -> None:
    # Millions of rows hold no reference cycles, and at the default threshold GC takes 25% of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # skips a last collection over all imported modules
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold letters that the locale lacks
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with _flushed():
            _dispatch(sys.argv[1:])
    except InputError as error:
        _fail(error, BAD_INPUT)
    except BrokenPipeError:  # as after `| head`
        sys.exit(128 + signal.SIGPIPE)
    except (Unavailable, OSError) as error:
        _fail(error, INCOMPLETE)
    except KeyboardInterrupt:
        sys.exit(INCOMPLETE)
    except Exception:  # Python would exit with 1, which means a wrong answer
        _fail(f"opsweep did not foresee this.\n{traceback.format_exc().rstrip()}", INCOMPLETE)


def _dispatch(words: list[str]) -> None:
    # benchdnn's words are not options in Typer's sense: their order matters, and they repeat.
    if words[:1] == ["benchdnn"] and words[1:] not in ([], ["--help"], ["-h"]):
        from ..compat.benchdnn.command import main as benchdnn

        sys.exit(benchdnn(words[1:]))
    import typer

    from .app import app

    try:
        app(words, prog_name="opsweep")
    except SystemExit as ending:
        # Only a command may choose 1. Typer gives it for a closed pipe or input, and a library for anything.
        if isinstance(ending.__context__, typer.Exit) or ending.code in (None, FINE, BAD_INPUT):
            raise
        if isinstance(ending.__context__, BrokenPipeError):
            raise ending.__context__ from None
        raise RuntimeError("the command was cut short") from ending


@contextmanager
def _flushed() -> Iterator[None]:
    """Output that cannot be written fails here, and not again as Python exits."""
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def _fail(error: Exception | str, code: int) -> None:
    print(f"Error: {printable(without_passwords(str(error)), lines=True)}", file=sys.stderr)
    sys.exit(code)
