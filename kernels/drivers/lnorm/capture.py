"""lnorm in oneDNN's log."""

from ...bindings.onednn.forms import Form, Options
from ...bindings.onednn.log import Execution


def _amend(execution: Execution, options: Options) -> None:
    if (stats := execution.tensors.get("stats")) and not stats.is_chosen:
        options["stat_tag"] = stats.tag
    if scale_or_shift := execution.tensors.get("shift") or execution.tensors.get("scale"):
        options["ss_dt"] = scale_or_shift.dtype


FORM = Form("layer_normalization", {"dt": "src dst"}, {"tag": "src dst"}, open="dst", amend=_amend)
