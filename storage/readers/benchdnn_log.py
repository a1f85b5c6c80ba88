"""What benchdnn prints: status lines, and the rows of a performance report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from pathlib import Path

from ...errors import InputError, at, quoted
from ...files import unreadable
from ...records import SOLVED, Status
from .reading import Hints, Reading, Run, Source, milliseconds, needed

HEADER = re.compile(r"(?:Template entries|Output template): (.*)")
STATUS_LINE = re.compile(r"[0-9]+:([A-Z_]+)((?: \(.*?\))*) __REPRO: (.*)")
FIELD = re.compile(r"%([-0+]?)([KMG]?)(\w+)%")
DEFAULT_TEMPLATE = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
MEASURED = re.compile("time|ops|flops|(i|o|io)bytes|bw|clocks|freq|c(p|pd)?time")
NUMBER = r"[-+]?(?:[0-9.]+(?:e[-+]?[0-9]+)?|nan|inf)"
UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
# The fields of a row that name no option of the problem.
NOT_OPTIONS = ("engine", "driver", "impl", "idx", "name", "prb", "desc", "DESC", "attr", "mb")
NOT_TIMED = re.compile(
    r"(tests:|total|=|\||\[|run:|create:|oneDNN|onednn_verbose|dnnl_verbose|Error|Warning)"
)
STATUSES = {
    "PASSED": Status.PASSED,
    "MISTRUSTED": Status.MISTRUSTED,
    "SKIPPED": Status.UNSUPPORTED,
    "UNIMPLEMENTED": Status.UNSUPPORTED,
    "INVALID_ARGUMENTS": Status.INVALID,
    "FAILED": Status.FAILED,
    "UNTESTED_FAILED": Status.FAILED,
}
MAX_LINE = 5000


def is_benchdnn_log(head: str) -> bool:
    return any(
        HEADER.match(line) or STATUS_LINE.match(line) or line.startswith("perf,")
        for line in map(str.strip, head.split("\n"))
    )


class _Template:
    def __init__(self, text: str) -> None:
        self.text, self.fields = text, FIELD.findall(text)
        literals = FIELD.split(text)[::4]
        self.prefix = literals[0]
        self.titles = FIELD.sub(
            lambda field: {"-": "min_", "0": "avg_", "+": "max_", "": ""}[field[1]] + field[2] + field[3],
            text,
        )
        pieces = [
            re.escape(literal) + f"({self._pattern(name)})"
            for literal, (_, _, name) in zip(literals, self.fields, strict=False)
        ]
        self.pattern = re.compile("".join(pieces) + re.escape(literals[-1]))
        names = {name for _, _, name in self.fields}
        if not names & {"prb", "desc", "DESC"} or not any(
            name == "time" and kind != "+" for kind, _, name in self.fields
        ):
            raise InputError("the template needs %prb% or %desc%, and %-time% or %0time%")

    @staticmethod
    def _pattern(name: str) -> str:
        """benchdnn does not escape commas, so only the fields that can hold one may match it."""
        if MEASURED.fullmatch(name):
            return NUMBER
        return r'(?:"[^"]*"|[^"])*?' if name in ("prb", "desc", "DESC") else r'"[^"]*"|[^,]*'

    def read(self, line: str) -> tuple[dict[str, str], dict[str, float]] | None:
        """The row's texts by field, and its numbers by field with the statistic's sign in front."""
        if not (match := self.pattern.fullmatch(line)):
            return None
        texts, numbers = {}, {}
        for (kind, unit, name), value in zip(self.fields, match.groups(), strict=True):
            if MEASURED.fullmatch(name):
                numbers[(kind or "-") + name] = float(value) * UNITS[unit]
            else:
                texts[name] = value.strip()
        return texts, numbers


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((number, line.strip()) for number, line in enumerate(file, 1) if line.strip())
    except UnicodeDecodeError as error:
        raise unreadable(path, error) from None


def read_log(path: Path, hints: Hints, csv_fields: Mapping[str, Sequence[str]]) -> Iterator[Reading]:
    """`csv_fields` gives the fields of each driver's `csv` template."""
    with at(path):
        run = Run(needed(hints.date, "its date", "--date"), hints.revision)
        machine, threads = (
            needed(hints.machine, "its machine", "--machine"),
            needed(hints.threads, "its thread count", "--threads"),
        )
        template = _Template(hints.template or DEFAULT_TEMPLATE)
    named = {
        found[1] for _, line in _lines(path) if "__REPRO" in line and (found := re.search(r" --(\w+) ", line))
    }
    driver = hints.driver or (named.pop() if len(named) == 1 else "")
    last: Reading | None = None  # a status line, until we know whether a row of times follows it
    for number, line in _lines(path):
        with at(f"{path}:{number}"):
            if header := HEADER.match(line):
                template = _Template(header[1])
            elif found := STATUS_LINE.match(line):
                yield from [last] if last else []
                last = _status_reading(
                    number,
                    run,
                    found,
                    Source(driver, found[3], hints.impl or "onednn", machine, threads),
                    hints,
                )
            elif line == template.titles or NOT_TIMED.match(line):
                continue
            elif len(line) <= MAX_LINE and (row := template.read(line)):
                texts, numbers = row
                problem = _problem(texts, driver or _driver_of(texts, csv_fields))
                times = {
                    name: numbers[key]
                    for name, key in (("fastest", "-time"), ("mean", "0time"))
                    if numbers.get(key)
                }
                # With `--mode=CP` the status line just before is of this same problem.
                own = (
                    last
                    if last and last.line == number - 1 and last.source.problem.endswith(problem.split()[-1])
                    else None
                )
                status = own.status if own else Status.UNCHECKED
                for statistic, time in times.items() if status in SOLVED else ():
                    source = Source(driver, problem, hints.impl or "onednn", machine, threads, statistic)
                    operations = round(numbers.get("-ops", 0)) or None
                    yield Reading(
                        number,
                        run,
                        source,
                        milliseconds(time, "ms"),
                        status,
                        "",
                        texts.get("impl", ""),
                        operations=operations,
                    )
                    last = None if own else last
            elif template.prefix and line.startswith(template.prefix):
                raise InputError(
                    f"this row does not fit the template {quoted(template.text)}; "
                    "pass the right one with --template"
                )
    yield from [last] if last else []


def _status_reading(
    line: int, run: Run, found: re.Match[str], source: Source, hints: Hints
) -> Reading | None:
    if found[1] not in STATUSES:
        hints.passed_over["problems that were neither checked nor timed"] += 1
        return None
    reason = "; ".join(note for note in re.findall(r"\((.*?)\)", found[2]) if not note.endswith(" ms"))
    return Reading(
        line, run, source, None, Status.INVALID if reason == "Invalid case" else STATUSES[found[1]], reason
    )


def _driver_of(texts: Mapping[str, str], csv_fields: Mapping[str, Sequence[str]]) -> str:
    options = [name for name in texts if name not in NOT_OPTIONS]
    fitting = [driver for driver, fields in csv_fields.items() if list(fields) == options]
    return texts.get("driver") or (fitting[0] if len(fitting) == 1 else "")


def _problem(texts: Mapping[str, str], driver: str) -> str:
    """The row's problem as a command line. Its fields go by the report's names, which `identify` knows."""
    line = texts.get("prb") or texts.get("desc") or texts.get("DESC", "")
    if re.search(r"(^| )--\w+ ", line):
        return line
    needed(driver, "the driver of this row", "--driver")
    if re.fullmatch(r"[0-9]+(,[0-9]+){7}", line):  # resampling's %DESC% of old
        mb, ic, *sizes = line.split(",")
        axes = [(axis, i, o) for axis, i, o in zip("dhw", sizes[:3], sizes[3:], strict=True)]
        axes = list(dropwhile(lambda axis: axis[0] != "w" and axis[1:] == ("1", "1"), axes))
        line = f"mb{mb}ic{ic}" + "".join(f"i{axis}{i}o{axis}{o}" for axis, i, o in axes)
    fields = [f"%{name}={value}" for name, value in texts.items() if name not in NOT_OPTIONS and value]
    return " ".join([f"--{driver}", *fields, *texts.get("attr", "").split(), line])
