"""The descriptor of a recurrent network, as `l2t25mb32sic256`."""

from dataclasses import asdict, astuple, dataclass

from opsweep.errors import InputError, at, quoted

from ...spec.descriptors import keyed
from ...spec.options import natural


@dataclass(frozen=True)
class Shape:
    l: int  # layers  # noqa: E741
    t: int  # timesteps
    mb: int
    sic: int  # channels of the initial state
    slc: int  # of the input
    dhc: int  # of a gate
    dic: int  # of the output

    def __str__(self) -> str:
        return "".join(f"{key}{size}" for key, size in asdict(self).items())

    def csv(self) -> str:
        return ",".join(map(str, astuple(self)))


def shape(text: str) -> Shape:
    written = keyed(text, ("l", "t", "mb", "sic", "slc", "dhc", "dic", "dlc"))
    with at(quoted(text)):
        sizes = {key: natural(size) for key, size in written.items()}
    if not (sic := sizes.get("sic")):
        raise InputError(f"{quoted(text)} lacks sic, the channels of the state")
    if "dlc" in sizes:  # the older form, in which dic was the size of a gate
        if "dhc" in sizes:
            raise InputError(f"{quoted(text)} mixes dhc with the older key dlc")
        sizes |= {"dhc": sizes.get("dic", 0), "dic": sizes["dlc"]}
    slc, dhc = sizes.get("slc") or sic, sizes.get("dhc") or sic
    return Shape(
        sizes.get("l", 1), sizes.get("t", 1), sizes.get("mb", 2), sic, slc, dhc, sizes.get("dic") or dhc
    )
