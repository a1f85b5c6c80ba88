"""binary in oneDNN's log."""

from ...bindings.onednn.forms import Form, keep_two_shapes

TYPES, TAGS = {"sdt": "src src1", "ddt": "dst"}, {"stag": "src src1", "dtag": "dst"}
FORM = Form("binary", TYPES, TAGS, open="src1 dst", strides="src src1 dst", amend=keep_two_shapes)
