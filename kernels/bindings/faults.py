"""The known faults of oneDNN and PyTorch: problems that they accept, and may get wrong.

A listed problem is run and judged like any other. If it is wrong, crashes or hangs, it is `unsupported`,
with the fault as its reason. What a library cannot express is not listed: its binding refuses that.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..spec.layouts import same_places
from ..spec.problem import Problem
from . import require

LIBRARY_NAMES = {"onednn": "oneDNN", "torch": "PyTorch"}


@dataclass(frozen=True)
class Fault:
    library: str
    until: tuple[int, int]  # the last version seen to have it; in a later one, a wrong answer fails
    drivers: str  # with spaces between them
    reason: str  # follows the library's name and version
    covers: Callable[[Any], object]  # takes a valid problem of one of the drivers
    since: tuple[int, int] = (0, 0)


def _has_gap(mask: int) -> bool:
    return "0" in f"{mask:b}".strip("0")


def _compensates_other_dims(p: Any) -> bool:
    depthwise = p.shape[1:3] == (1, 1)
    tag = p.tensors()["dst"].layout.tag
    grouped = len(p.shape) >= 4 and re.match("aBC|abc|.*cab$" + "|Abc" * depthwise, tag)
    return any(flag.mask != 1 and not (flag.mask == 3 and grouped) for flag in p.oflag)


def _differs_from_src(p: Any) -> bool:
    tensors = p.tensors()
    other = tensors["dst" if p.is_forward else "diff_dst"]
    return not (other.is_open or other.over or same_places(tensors["src"].layout, other.layout))


def _pads_a_narrower_gradient(p: Any) -> bool:
    if p.is_forward:
        return False
    gradient, dst = (p.tensors()[name] for name in ("diff_src", "dst"))
    return gradient.nbytes < dst.nbytes and gradient.layout.padded != gradient.dims


FAULTS = (
    # binary
    # bnorm
    # conv
    # eltwise
    # ip
    # lnorm
    Fault(
        "onednn",
        (3, 13),
        "lnorm",
        "takes dst or diff_dst to have the layout of src, whatever it is told",
        _differs_from_src,
    ),
    # matmul
    # pool
    # reduction
    # reorder
    Fault(
        "onednn",
        (3, 13),
        "reorder",
        "does not take the dst zero point off the old dst in a sum",
        lambda p: p.post_ops and p.zero_points.of("dst"),
    ),
    Fault(
        "onednn",
        (3, 13),
        "reorder",
        "reads one zero point for a whole tensor",
        lambda p: any(p.mask(point.arg, point.policy) for point in p.zero_points),
    ),
    Fault(
        "onednn",
        (3, 13),
        "reorder",
        "misplaces scales that vary along dims which are not adjacent",
        lambda p: any(_has_gap(p.mask("dst", one.policy)) for one in (*p.scales, p.output_scale) if one),
    ),
    Fault(
        "onednn",
        (3, 13),
        "reorder",
        "sums the compensation along other dims than its mask says",
        _compensates_other_dims,
    ),
    # resampling
    # rnn
    # softmax
    Fault(
        "onednn",
        (3, 13),
        "softmax",
        "clears the padding of a narrower diff_src far past its end",
        _pads_a_narrower_gradient,
    ),
)


def known_fault(implementation: str, problem: Problem) -> str:
    """What the installed version of an implementation is known to get wrong in a valid problem, if any."""
    listed = [
        one for one in FAULTS if one.library == implementation and problem.driver in one.drivers.split()
    ]
    if not listed:
        return ""
    version = require(implementation)
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    reasons = [one.reason for one in listed if one.since <= release <= one.until and one.covers(problem)]
    return f"{LIBRARY_NAMES[implementation]} {version} {', and '.join(reasons)}" if reasons else ""
