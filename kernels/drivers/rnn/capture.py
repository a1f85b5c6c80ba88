"""rnn in oneDNN's log."""

from ...bindings.onednn.forms import Form, Options
from ...bindings.onednn.log import Execution


def _amend(execution: Execution, options: Options) -> None:
    tensors = execution.tensors
    layer, output = tensors["src_layer"].dtype, tensors["dst_layer"].dtype
    if layer in ("u8", "s8"):
        state = tensors.get("src_iter", tensors.get("dst_iter", tensors["src_layer"])).dtype
        options["cfg"] = state + layer + state + output
    else:
        bias = tensors.get("bias", tensors["src_layer"]).dtype
        options["cfg"] = layer if bias == layer else layer + bias
    options.pop("attr-rnn-data-qparams", None)  # the driver chooses its own scale and shift
    options["with-peephole"] = str("wei_peephole" in tensors)
    options["with-projection"] = str("wei_proj" in tensors)
    options["direction"] = options.get("direction", "").rpartition("_")[2]
    options["activation"] = options.get("activation", "").removeprefix("eltwise_")


TAGGED = "src_layer wei_layer dst_layer"
FORM = Form("rnn", {}, {"tag": TAGGED}, open=TAGGED, amend=_amend)
