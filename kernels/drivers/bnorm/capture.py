"""bnorm in oneDNN's log."""

import re

from ...bindings.onednn.forms import (
    Form,
    Options,
)
from ...bindings.onednn.log import Execution

OLDEST_FLAGS = "GSR"  # before version 1 the flags were logged as a number; these are its bits, lowest first


def _amend(execution: Execution, options: Options) -> None:
    if re.fullmatch("[0-7]", flags := options.get("flags", "")):
        options["flags"] = "".join(letter for bit, letter in enumerate(OLDEST_FLAGS) if int(flags) >> bit & 1)


FORM = Form("batch_normalization", {"dt": "src"}, {"tag": "src"}, amend=_amend)
