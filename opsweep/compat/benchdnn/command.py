"""Run benchdnn's command line: each problem in turn, in one runner process."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

import psutil

from ...errors import InputError, UnknownWord, at, unknown
from ...kernels.harness.plugins import load_registry, unused_plugins
from ...kernels.harness.registry import Registry
from ...kernels.spec.attributes.attributed import Attributed
from ...kernels.spec.options import natural, number
from ...kernels.spec.problem import Problem
from ...records import SOLVED, Status
from ...scheduler.planning.batches.benchdnn_file import Line, Reader, Word
from ...scheduler.planning.batches.grid import benchdnn_line, refuse_too_many
from ...scheduler.worker.code import local_runner_spec
from ...scheduler.worker.cores import hold, usable_cores
from ...scheduler.worker.runner.handle import Runner
from ...scheduler.worker.runner.messages import Outcome, Visit
from . import template
from .output import Totals, status_text
from .settings import GlobalOptions, parse_settings

OWN_OPTIONS = ("--plugin", "--impl", "--implementation", "--threads", "--timeout")


@dataclass(frozen=True)
class OwnOptions:
    """The options that benchdnn lacks."""

    registry: Registry
    plugins: tuple[Path, ...]
    implementation: str
    threads: int
    timeout: float
    flags: tuple[str, ...]  # as given, for reproducers


def main(arguments: Sequence[str]) -> int:
    """Print what benchdnn would, and return its exit code."""
    try:
        return _run(arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UnknownWord) else 1


def _take_own_options(arguments: Sequence[str]) -> tuple[OwnOptions, list[Word]]:
    plugins = tuple(
        Path(word.partition("=")[2]).absolute() for word in arguments if word.startswith("--plugin=")
    )
    registry = load_registry(plugins)
    chosen = OwnOptions(registry, plugins, "numba", len(usable_cores()), 3600.0, ())
    words = []
    for position, word in enumerate(arguments, 1):
        name, _, text = word.partition("=")
        with at(f"argument {position}"):
            if word in OWN_OPTIONS:
                raise InputError(f"{word} needs a value, as in {word}=VALUE")
            # benchdnn's `--impl` asks for a oneDNN kernel; an implementation's name asks for that one.
            if name == "--implementation" or (name == "--impl" and text in registry.launches):
                if text not in registry.launches:
                    raise InputError(unknown("implementation", text, registry.launches))
                chosen = replace(chosen, implementation=text)
            elif name == "--threads":
                threads = len(usable_cores()) if text == "all" else natural(text)
                if not 1 <= threads <= len(usable_cores()):
                    raise InputError(f"--threads must be from 1 to {len(usable_cores())} here, or all")
                chosen = replace(chosen, threads=threads)
            elif name == "--timeout":
                if number(text) <= 0:
                    raise InputError("--timeout must be more than 0 seconds")
                chosen = replace(chosen, timeout=number(text))
            elif not word.startswith("--plugin="):
                words.append(Word(word, f"argument {position}"))
                continue
        chosen = replace(chosen, flags=(*chosen.flags, word))
    for name, _, text in (word.text.partition("=") for word in words):
        if name == "--impl" and text and chosen.implementation != "onednn":
            hint = unknown("implementation", text, registry.launches)
            print(
                f"Warning: {chosen.implementation} runs, and has no use for --impl: {hint}", file=sys.stderr
            )
    if warning := unused_plugins(registry, plugins, {chosen.implementation}):
        print(warning, file=sys.stderr)
    return chosen, words


def _problems(
    lines: Sequence[tuple[Line, GlobalOptions]],
) -> Iterator[tuple[Problem, str, int, GlobalOptions]]:
    """Each problem with its label, its `mb` override and the globals in force."""
    for line, settings in lines:
        for written in filterfalse(line.grid.is_idle_repeat, line.grid.settings()):
            for problem in filter(line.grid.selects, written.expanded()):
                if isinstance(problem, Attributed) and (settings.global_impl or settings.global_skip_impl):
                    problem = replace(
                        problem, only_impl=settings.global_impl, skip_impl=settings.global_skip_impl
                    )
                for _ in range(settings.repeats_per_prb):
                    yield problem, line.grid.label, getattr(written, "mb", 0), settings


def _run(arguments: Sequence[str]) -> int:
    start = time.perf_counter()
    chosen, words = _take_own_options(arguments)
    reader = Reader(chosen.registry)
    lines = [(line, parse_settings(line.globals)) for line in reader.read(words)]
    last = parse_settings(reader.globals)
    if reader.driver is None:
        raise UnknownWord(f"name a driver: {', '.join(f'--{name}' for name in chosen.registry.driver_names)}")
    refuse_too_many(sum(line.grid.size * settings.repeats_per_prb for line, settings in lines), "the command")
    templates = {text: template.resolve(text, reader.driver) for text in {s.perf_template for _, s in lines}}
    if reader.unused and reader.unused in words:  # on the command line, and not in a batch file
        print(f"Warning: no problem follows {reader.unused.text}, so it does nothing", file=sys.stderr)

    totals, printed_form = Totals(), None
    hertz = 1e6 * getattr(psutil.cpu_freq(), "current", 0)
    with ExitStack() as stack:
        launch = chosen.registry.launches[chosen.implementation]
        runners = {
            timed: stack.enter_context(
                Runner(local_runner_spec(launch, chosen.threads, timed, chosen.plugins))
            )
            for timed in (False, True)
        }
        for index, (problem, label, mb, settings) in enumerate(_problems(lines)):
            line = benchdnn_line(problem, label, defaults=settings.canonical)
            reproducer = " ".join([*settings.flags(), *chosen.flags, line])
            if index < settings.start:
                continue
            if settings.mode == "L":
                totals.counts["listed"] += 1
                print(f"{index}:LISTED (0 ms) __REPRO: {reproducer}")
                continue
            timed = settings.window is not None
            outcome = _visit(runners[timed], problem, settings, chosen.timeout)
            word = status_text(outcome, settings.mode)
            status = f"{index}:{word} ({outcome.cost_ms:.0f} ms) __REPRO: {reproducer}"
            totals.add(outcome, status)
            totals.timed |= timed
            if outcome.status not in SOLVED:
                print(*filter(None, [outcome.detail, f"[{outcome.status}] {outcome.reason}"]), sep="\n")
            if outcome.status not in SOLVED or not timed or settings.mode == "CP":
                print(status, flush=True)
            if timed:
                form = templates[settings.perf_template]
                if form != printed_form:
                    print(*template.headers(printed_form := form), sep="\n")
                texts = {"engine": "cpu", "idx": str(index), "prb": reproducer, "mb": str(mb)}
                texts |= dict.fromkeys(("ctx-init", "ctx-exe"), "auto")
                texts["impl"] = outcome.kernel or chosen.implementation
                fields = template.text_fields(problem, label) | texts
                print(template.render(form, outcome, fields, hertz), flush=True)
    print(*totals.summary(time.perf_counter() - start, last.summary), sep="\n")
    return int(bool(totals.failures))


def _visit(runner: Runner, problem: Problem, settings: GlobalOptions, timeout: float) -> Outcome:
    if settings.engine != "cpu":
        return Outcome(Status.UNSUPPORTED, f"engine {settings.engine}")
    if settings.mode == "B":
        return Outcome(Status.UNSUPPORTED, "mode B, which compares two runs bit by bit")
    request = Visit(problem.text, "C" in settings.mode, settings.window, settings.cold_cache, timeout=timeout)
    with hold(usable_cores(), exclusive=settings.window is not None):
        outcome = runner.visit(request)
    if settings.check_ref_impl and outcome.status in SOLVED and re.search(r"\bref", outcome.kernel):
        return replace(outcome, status=Status.FAILED, reason=f"fell back to {outcome.kernel}")
    return outcome
