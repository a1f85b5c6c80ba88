"""benchdnn's global options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ...errors import at
from ...kernels.spec.options import Choice, boolean, integer, natural, number
from ...scheduler.planning.batches.benchdnn_file import Word
from ...scheduler.planning.batches.grid import benchdnn_cold_cache, benchdnn_engine
from ...scheduler.worker.runner.messages import Window

FAST_MS, MIN_MS, MAX_MS = 10, 10, 60_000
MIN_CALLS = 5

_mode = Choice(
    "mode", "C", "P", "F", "R", "L", "I", "S", "B", "CP", aliases={"corr": "C", "perf": "P", "PC": "CP"}
)


@dataclass(frozen=True)
class GlobalOptions:
    mode: str = "C"
    max_ms_per_prb: float = 3000
    fix_times_per_prb: int = 0
    cold_cache: str = "none"
    perf_template: str = "def"
    repeats_per_prb: int = 1
    start: int = 0
    canonical: bool = False
    check_ref_impl: bool = False
    engine: str = "cpu"
    summary: str = ""
    global_impl: str = ""
    global_skip_impl: str = ""

    @property
    def window(self) -> Window | None:
        if self.mode not in ("P", "F", "S", "CP"):
            return None
        ms = FAST_MS if self.mode == "F" else min(max(self.max_ms_per_prb, MIN_MS), MAX_MS)
        return Window(ms / 1e3, MIN_CALLS, 1 if self.mode == "S" else self.fix_times_per_prb)

    def flags(self) -> list[str]:
        """The globals that a reproducer repeats."""
        named = {
            "mode": self.mode,
            "max-ms-per-prb": f"{self.max_ms_per_prb:g}",
            "fix-times-per-prb": self.fix_times_per_prb,
            "cold-cache": self.cold_cache,
        }
        usual = ("C", "L", "3000", 0, "none")
        return [f"--{name}={value}" for name, value in named.items() if value not in usual]


Parser = Callable[[str], Any]
_BY_TYPE: dict[object, Parser] = {str: str, int: natural, float: number, bool: boolean}
_PARSERS: dict[str, Parser] = {
    **{field.name.replace("_", "-"): _BY_TYPE[field.type] for field in fields(GlobalOptions)},
    "mode": _mode,
    "repeats-per-prb": lambda text: max(integer(text), 1),
    "fix-times-per-prb": lambda text: max(integer(text), 0),
    "cold-cache": benchdnn_cold_cache,
    "engine": benchdnn_engine,
}


def parse_settings(words: Mapping[str, Word]) -> GlobalOptions:
    """Globals that have no parser here change neither the maths nor the output, and are passed over."""
    values = {}
    for name, word in words.items():
        if name in _PARSERS and word.text:
            with at(f"{word.place}: {name}"):
                values[name.replace("-", "_")] = _PARSERS[name](word.text)
    return GlobalOptions(**values)
