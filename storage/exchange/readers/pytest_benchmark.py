"""The JSON of pytest-benchmark."""

from collections.abc import Iterator
from pathlib import Path

from .json_fields import Json, common_source, fields_of, moment, numbered, started, thread_count
from .reading import Hints, ImportedRun, Reading, milliseconds

# A git that is too old for the format leaves it as the commit's time.
NOT_KNOWN = (None, "", "%cI", "unversioned", "unknown", "(unknown)", "(detached head)")


def read_pytest_benchmark(content: Json, hints: Hints, path: Path) -> Iterator[Reading]:
    commit, machine = content.get("commit_info") or {}, content["machine_info"]
    revision, branch, committed = (
        None if commit.get(key) in NOT_KNOWN else str(commit[key]) for key in ("id", "branch", "time")
    )
    run = ImportedRun(
        started(content.get("datetime"), hints),
        hints.over("revision", revision),
        branch,
        bool(commit.get("dirty")),
        committed=moment(committed, hints) if committed and not hints.revision else None,
    )
    common = common_source(
        "pytest-benchmark", machine.get("node"), _python(machine), _facts(machine, content), hints
    )._replace(threads=thread_count(hints))
    seen = dict[str, int]()
    for one in content["benchmarks"]:
        with fields_of(name := numbered(one["fullname"], seen)):
            # A coarse clock may give the fastest round no time.
            median, fastest, mean = (
                None if one["stats"][key] == 0 else milliseconds(one["stats"][key], "s")
                for key in ("median", "min", "mean")
            )
        if median:
            source = common._replace(problem=name)
            yield Reading(0, run, source, median, fastest_ms=fastest, mean_ms=mean, origin=str(path))
        else:
            hints.skipped["benchmarks that took no time"] += 1


def _python(machine: Json) -> str:
    """As `CPython-3.13`: pytest-benchmark keeps a folder for each, and compares only within it."""
    version = ".".join(machine.get("python_version", "").split(".")[:2])
    return "-".join(filter(None, [machine.get("python_implementation"), version]))


def _facts(machine: Json, content: Json) -> Json:
    cpu = machine.get("cpu") or {}
    return {
        "python": machine.get("python_implementation_version") or machine.get("python_version"),
        "compiler": machine.get("python_compiler"),
        "os": " ".join(filter(None, [machine.get("system"), machine.get("release")])),
        "cpu": cpu.get("brand_raw") or cpu.get("brand"),
        "pytest-benchmark": content.get("version"),
    }
