"""The `opsweep` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
import os
import signal
import sys

from ..errors import InputError, Unavailable, without_passwords
from ..units import printable

BAD_INPUT, INCOMPLETE = 2, 4


def main() -> None:
    gc.set_threshold(
        50_000
    )  # rows by the million hold no cycles, and at 700 the search for them takes a quarter of the time
    try:
        # benchdnn's words are not options in Typer's sense: their order matters, and they repeat.
        if sys.argv[1:2] == ["benchdnn"] and sys.argv[2:] not in ([], ["--help"], ["-h"]):
            from ..scheduler.benchdnn.command import main as benchdnn

            sys.exit(benchdnn(sys.argv[2:]))
        from .app import app

        app(prog_name="opsweep")
    except InputError as error:
        _fail(error, BAD_INPUT)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (Unavailable, OSError) as error:
        _fail(error, INCOMPLETE)
    except KeyboardInterrupt:
        sys.exit(INCOMPLETE)


def _fail(error: Exception, code: int) -> None:
    print(f"Error: {printable(without_passwords(str(error)), lines=True)}", file=sys.stderr)
    sys.exit(code)
