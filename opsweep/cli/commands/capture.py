"""The command that turns a model's log into a batch."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...errors import InputError, quoted
from ...files import check_output, replacing, unreadable


def capture(
    log: Annotated[
        Path, Argument(metavar="LOG", help="A program's output under ONEDNN_VERBOSE=1; - is standard input.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The batch; else standard output.")
    ] = None,
    top: Annotated[
        str,
        Option(metavar="PERCENT", help="Keep only the slowest problems that make up this much of the time."),
    ] = "100",
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model in the labels; else the stem of FILE or LOG.")
    ] = None,
) -> None:
    """Turn a model's ONEDNN_VERBOSE log into a batch.

    \b
    ONEDNN_VERBOSE=1 python model.py > model.log
    opsweep capture model.log -o model.yaml --top 95
    """
    from ...compat.capture import batch

    percent, is_piped = _percent(top), str(log) == "-"
    if output and output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{output}: a batch needs a name that ends in .yaml")
    source = Path("/dev/stdin") if is_piped else log
    if output:
        check_output(output, source)
    try:
        # The program's own output is in the log too, in whatever encoding.
        with source.open(encoding="utf-8", errors="replace") as lines:
            found = batch.capture(lines)
    except (OSError, ValueError) as error:
        raise unreadable(log, error) from None
    omissions = batch.omissions(found)
    if not found.layers:
        hint = "run the program with ONEDNN_VERBOSE=1, and save its standard output as plain UTF-8 text"
        raise InputError(
            "\n".join([f"{log}: no problem was found", *omissions]) + f"; {hint}" * (not omissions)
        )

    kept = found.top(percent)
    name = model or (output.stem if output else "" if is_piped else log.stem)
    text = batch.batch_text(found, kept, batch.model_name(name))
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
    else:
        sys.stdout.buffer.write(text.encode())  # a batch is UTF-8 in any locale
    print(batch.summary(found, kept), *omissions, sep="\n", file=sys.stderr)


def _percent(text: str) -> float:
    from ...kernels.spec.options import number

    if not 1 < (value := number(text.removesuffix("%"))) <= 100:
        raise InputError(f"--top takes a percentage above 1 and up to 100, such as 95, not {quoted(text)}")
    return value
