"""What benchdnn prints: status lines, and the rows of a performance report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from opsweep.errors import InputError, at, quoted
from opsweep.files import unreadable
from opsweep.perf_template import FIELD, MEASURED, UNITS, standard, titles
from opsweep.records import SOLVED, Status

from .reading import Hints, ImportedRun, ImportedSeries, Reading, milliseconds, needed

HEADER = re.compile(r"(?:Template entries|Output template): (.*)")
STATUS_LINE = re.compile(r"[0-9]+:([A-Z_]+)((?: \(.*?\))?) __REPRO: (.*)")
NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|nan|inf)"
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


class Driver(Protocol):
    """What the reader needs of a driver's `Problem` class, which storage may not import."""

    csv_fields: tuple[str, ...]
    desc_fields: str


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
        self.titles = titles(text)
        pieces = [
            re.escape(literal) + f"({self._pattern(name)})"
            for literal, (_, _, name) in zip(literals, self.fields, strict=False)
        ]
        self.pattern = re.compile("".join(pieces) + re.escape(literals[-1]))
        names = {name for _, _, name in self.fields}
        self.statistics = [
            (name, f"{sign}time")
            for name, sign in (("fastest", "-"), ("mean", "0"))
            if any((kind or "-", field) == (sign, "time") for kind, _, field in self.fields)
        ]
        if not names & {"prb", "desc", "DESC"} or not self.statistics:
            raise InputError("the template needs %prb% or %desc%, and %-time% or %0time%")

    @staticmethod
    def _pattern(name: str) -> str:
        """benchdnn does not escape commas, so only the fields that can hold one may match it."""
        if name in MEASURED:
            return NUMBER
        return r'(?:"[^"]*"|[^"])*?' if name in ("prb", "desc", "DESC") else r'"[^"]*"|[^,]*'

    def read(self, line: str) -> tuple[dict[str, str], dict[str, float]] | None:
        """The row's texts by field, and its numbers by field with the statistic's sign in front."""
        if not (match := self.pattern.fullmatch(line)):
            return None
        texts, numbers = {}, {}
        for (kind, unit, name), value in zip(self.fields, match.groups(), strict=True):
            if name in MEASURED:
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


def read_log(path: Path, hints: Hints, drivers: Mapping[str, Driver]) -> Iterator[Reading]:
    with at(path):
        run = ImportedRun(needed(hints.date, "its date", "--date"), hints.revision)
        machine, threads = (
            needed(hints.machine, "its machine", "--machine"),
            needed(hints.threads, "its thread count", "--threads"),
        )
        template = _Template(hints.template or standard())
    named = {
        found[1] for _, line in _lines(path) if "__REPRO" in line and (found := re.search(r" --(\w+) ", line))
    }
    usual_driver = named.pop() if len(named) == 1 else ""
    common = ImportedSeries(hints.driver or usual_driver, "", hints.impl or "onednn", machine, threads)
    last: Reading | None = None  # a status line, until we know whether a row of times follows it
    vague: set[str] = set()  # the problems of rows that leave options out
    for number, line in _lines(path):
        with at(f"{path}:{number}"):
            if header := HEADER.match(line):
                template = _Template(header[1])
            elif found := STATUS_LINE.match(line):
                yield from [last] if last else []
                last = _status_reading(number, run, found, common._replace(problem=found[3]), hints)
            elif line == template.titles or NOT_TIMED.match(line):
                continue
            elif len(line) <= MAX_LINE and (row := template.read(line)):
                texts, numbers = row
                driver = hints.driver or _driver_of(texts, drivers) or usual_driver
                known = drivers.get(driver)
                problem = _problem(texts, driver, known.desc_fields if known else "")
                if problem not in texts.values() and not texts.keys() >= set(
                    known.csv_fields if known else ()
                ):
                    if problem in vague:
                        raise InputError(
                            "this row's problem is an earlier row's too; the template needs %prb%"
                        )
                    vague.add(problem)
                reading = Reading(number, run, common._replace(driver=driver, problem=problem), None)
                if last and _is_status_of(last, reading, texts):
                    reading, last = last, None
                yield from _timed(reading._replace(kernel=texts.get("impl", "")), template, numbers, hints)
            elif line.startswith(template.prefix or "--"):
                raise InputError(
                    f"this row does not fit the template {quoted(template.text)}; "
                    "pass the right one with --template"
                )
            else:
                hints.skipped["lines that are neither a status nor a row of times"] += 1
    yield from [last] if last else []


def _is_status_of(status: Reading, row: Reading, texts: Mapping[str, str]) -> bool:
    """benchdnn prints a problem's row after its status line, if it has one."""
    is_alike = status.source.problem.endswith(row.source.problem.split()[-1])
    return status.line == row.line - 1 and (is_alike or not texts.keys() & {"prb", "desc"})


def _timed(
    reading: Reading, template: _Template, numbers: Mapping[str, float], hints: Hints
) -> Iterator[Reading]:
    """A failure or a skip goes into the same series as the times, so that it shows there and can recover."""
    operations = numbers.get("-ops", 0)
    for statistic, key in template.statistics:
        time = milliseconds(numbers[key], "ms") if numbers[key] and reading.status in SOLVED else None
        if time is None and reading.status is Status.UNCHECKED:
            hints.skipped["times of zero"] += 1
            continue
        yield reading._replace(
            source=reading.source._replace(statistic=statistic),
            time_ms=time,
            operations=round(operations) if 1 <= operations < 2**63 else None,
        )


def _status_reading(
    line: int, run: ImportedRun, found: re.Match[str], source: ImportedSeries, hints: Hints
) -> Reading | None:
    if found[1] not in STATUSES:
        hints.skipped["problems that were neither checked nor timed"] += 1
        return None
    reason = "; ".join(note for note in re.findall(r"\((.*?)\)", found[2]) if not note.endswith(" ms"))
    return Reading(
        line, run, source, None, Status.INVALID if reason == "Invalid case" else STATUSES[found[1]], reason
    )


def _driver_of(texts: Mapping[str, str], drivers: Mapping[str, Driver]) -> str:
    options = [name for name in texts if name not in NOT_OPTIONS]
    fitting = [name for name, driver in drivers.items() if list(driver.csv_fields) == options]
    return texts.get("driver") or (fitting[0] if len(fitting) == 1 else "")


def _problem(texts: Mapping[str, str], driver: str, desc_fields: str) -> str:
    """The row's problem as a command line. Its fields go by the report's names, which `identify` knows."""
    line = texts.get("prb") or texts.get("desc") or texts.get("DESC", "")
    if re.search(r"(^| )--\w+ ", line):
        return line
    needed(driver, "the driver of this row", "--driver")
    if not line:
        raise InputError("the problem is empty")
    if re.fullmatch(rf"{NUMBER}(,{NUMBER})+", line) or (line.isdecimal() and desc_fields):
        line = _descriptor(line.split(","), driver, desc_fields.split())
    fields = [f"%{name}={value}" for name, value in texts.items() if name not in NOT_OPTIONS and value]
    engine = [f"--engine={texts['engine']}"] if not texts.get("engine", "cpu").startswith("cpu") else []
    return " ".join([f"--{driver}", *engine, *fields, *texts.get("attr", "").split(), line])


def _descriptor(numbers: Sequence[str], driver: str, words: Sequence[str]) -> str:
    """From %DESC%. Its numbers are counted, as those of a row that was cut short would pass for its times."""
    keys = [
        key
        for word in words
        for key in ([word.lower() + axis for axis in "dhw"] if word.isupper() else [word])
    ]
    if len(keys) != len(numbers):
        raise InputError(
            f"this row does not fit the template: %DESC% of {driver} is not {len(numbers)} numbers"
        )
    values = dict(zip(keys, numbers, strict=True))
    # It gives three axes, however many the problem has.
    for axis in "dhw" if "O" not in words else "dh":
        if any(values.get(letter + axis, "1") != "1" for letter in "iok"):
            break
        values = {
            key: value for key, value in values.items() if key[1:] != axis or key[0].upper() not in words
        }
    return "".join(key + value for key, value in values.items() if (key, value) != ("g", "1"))
