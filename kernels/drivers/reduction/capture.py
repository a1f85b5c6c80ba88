"""reduction in oneDNN's log."""

from ...bindings.onednn.forms import SRC_DST_TAGS, SRC_DST_TYPES, Form

FORM = Form("reduction", SRC_DST_TYPES, SRC_DST_TAGS, open="dst")
