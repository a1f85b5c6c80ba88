"""The list of commands."""

from typing import Annotated, Any

import typer

from .. import __version__
from . import capture, data, database, judge, operate, read, sweep

STYLE: dict[str, Any] = {"rich_markup_mode": None, "pretty_exceptions_enable": False, "no_args_is_help": True}
app = typer.Typer(
    **STYLE,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
db = typer.Typer(**STYLE, help="Migrate, back up, copy and tidy a database.")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"opsweep {__version__}")
        raise typer.Exit


@app.callback()
def opsweep(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Check, time and track deep-learning kernels. Begin with: opsweep run smoke"""


for module in (sweep, capture, read, judge, data, operate):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)
for name, command in database.COMMANDS.items():
    db.command(name)(command)
app.add_typer(db, name="db")
