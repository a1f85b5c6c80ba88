"""softmax in oneDNN's log."""

from opsweep.errors import InputError

from ...bindings.onednn.forms import SRC_DST_TAGS, SRC_DST_TYPES, Form, Options, amend_dims
from ...bindings.onednn.log import Execution


def _amend(execution: Execution, options: Options) -> None:
    amend_dims(execution, options)
    options.setdefault("alg", execution.kind)
    if "axis" not in options and options["shape"].count("x") > 1:
        raise InputError("this version of MKL-DNN does not log the axis")


FORM = Form("softmax logsoftmax", SRC_DST_TYPES, SRC_DST_TAGS, open="dst", amend=_amend)
