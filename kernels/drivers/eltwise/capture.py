"""eltwise in oneDNN's log."""

from opsweep.errors import InputError

from ...bindings.onednn.forms import Form, Options, amend_dims
from ...bindings.onednn.log import Execution
from ...bindings.onednn.log_attributes import eltwise
from ...spec.attributes.algorithms import parameter_count


def _amend(execution: Execution, options: Options) -> None:
    amend_dims(execution, options)
    algorithm, *parameters = options.get("alg", "").split(":")
    parameters += [options[name] for name in ("alpha", "beta") if name in options]
    spelt = [*eltwise(algorithm, *parameters).split(":"), "0", "0"]
    options.update(zip(("alg", "alpha", "beta"), spelt, strict=False))
    if not parameters and options["alg"] != "relu" and parameter_count(options["alg"]):
        raise InputError(f"this version of MKL-DNN does not log the parameters of {algorithm}")


FORM = Form("eltwise", {"dt": "src"}, {"tag": "src"}, amend=_amend)
