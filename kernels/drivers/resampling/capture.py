"""resampling in oneDNN's log."""

from ...bindings.onednn.forms import SRC_DST_TYPES, Form

FORM = Form("resampling", SRC_DST_TYPES, {"tag": "src"})
