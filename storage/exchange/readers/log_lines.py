"""A log's lines, without what CI systems and ctest put in front of each."""

import re
from collections.abc import Iterator
from pathlib import Path

from opsweep.files import unreadable

COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+][\d:]+)?"
PREFIX = re.compile(
    # `gh run view --log` has the job and the step before the time.
    rf"(?:(?:[^\t]*\t[^\t]*\t)?\ufeff?(?:{_CLOCK}|\[{_CLOCK}\]:?)(?:\s+|$))*"
    r"(?:[0-9]{2}[OE][ +])?"  # GitLab's stream
    r"(?:#[0-9]+ [0-9]+\.[0-9]+ )?"  # docker build
    r"(?:(?P<test>[0-9]+):(?:\s+|$))?"  # ctest --verbose
)
CTEST_VERDICT = re.compile(r"[0-9]+/[0-9]+ Test +#([0-9]+): ")


def bare(line: str) -> tuple[str, str]:
    """The number of the ctest test that printed a line, or "", and its own text."""
    line = (COLOUR.sub("", line) if "\x1b" in line else line).strip()
    if line.startswith(("perf,", "--")):  # most lines, at a fraction of the cost
        return "", line
    prefix = PREFIX.match(line)
    assert prefix  # all of it is optional
    text = line[prefix.end() :].lstrip()
    verdict = CTEST_VERDICT.match(text)
    return verdict[1] if verdict else prefix["test"] or "", text


def log_lines(path: Path, holding: str = "") -> Iterator[tuple[int, str, str]]:
    """Each line that is not blank: its number, its test and its text. `holding` is a pattern to pick some."""
    is_wanted = re.compile(holding).search
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                test, text = bare(line) if is_wanted(line) else ("", "")
                if text:
                    yield number, test, text
    except UnicodeDecodeError as error:
        raise unreadable(path, error) from None
