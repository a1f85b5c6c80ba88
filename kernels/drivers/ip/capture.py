"""ip in oneDNN's log."""

from ...bindings.onednn.forms import weighted

FORM = weighted("inner_product")
