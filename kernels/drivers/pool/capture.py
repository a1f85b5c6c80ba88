"""pool in oneDNN's log."""

from ...bindings.onednn.forms import Form, amend_window

FORM = Form("pooling", {"dt": "src dst"}, {"tag": "src"}, amend=amend_window)
