"""reorder in oneDNN's log."""

from opsweep.errors import InputError

from ...bindings.onednn.forms import SRC_DST_TAGS, SRC_DST_TYPES, Form, Options
from ...bindings.onednn.log import Execution

COMPENSATION = {"s8m": "s8s8_comp", "zpm": "zp_comp"}


def _amend(execution: Execution, options: Options) -> None:
    options.pop("num", None)
    flags, *parts = execution.tensors["dst"].extra.split(":")
    masks = [f"{COMPENSATION[part[:3]]}:{part[3:]}" for part in parts if part[:3] in COMPENSATION]
    if flags not in ("", "f0") and not masks:
        raise InputError(f"dst carries compensation of a kind that the driver lacks ({flags})")
    options["oflag"] = "+".join(masks)


FORM = Form("reorder", SRC_DST_TYPES, SRC_DST_TAGS, strides="src dst", amend=_amend)
