"""From a user's request to all that a sweep needs. The whole batch is checked here, before anything runs."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ...errors import InputError, at, quoted, unknown
from ...kernels.harness.plugins import load_registry
from ...kernels.harness.registry import Registry
from ...records import Case, Launch, Mode, Revision, Thresholds
from ...units import Words, words
from ..revisions.git import open_repository, web_address, working_revision
from ..worker.code import BuildFailed, Package, install, pack_files
from .batches.batch import Batch, find_batch, is_yaml, own_batch, read_batches
from .batches.cases import expand, matching
from .batches.settings import CaseSettings, Settings, Source, parse_mode, thread_count


@dataclass(frozen=True)
class Request:
    """The arguments of `opsweep run`. A run keeps them, so that it can be resumed."""

    batches: tuple[str, ...]
    driver: str | None = None  # of benchdnn files
    mode: str | None = None
    impl: tuple[str, ...] = ()
    threads: tuple[str, ...] = ()
    match: str | None = None
    revision: str | None = None
    plugins: tuple[str, ...] = ()

    @staticmethod
    def given(
        batches: Iterable[object],
        driver: str | None,
        mode: str | None,
        impl: Words,
        threads: Words,
        match: str | None,
        revision: str | None,
        plugins: Iterable[object] = (),
    ) -> "Request":
        """From a user's options."""
        names = tuple(map(str, batches))
        if driver and names and all(is_yaml(own_batch(name) or find_batch(name)) for name in names):
            raise InputError(
                f"--driver is for benchdnn files; choose a YAML batch's cases with --match='^--{driver} '"
            )
        lists = tuple(words(impl)), tuple(words(threads))
        return Request(names, driver, mode, *lists, match, revision, tuple(map(str, plugins)))

    @staticmethod
    def stored(fields: Mapping[str, Any]) -> "Request":
        """From JSON, where tuples have become lists."""
        return TypeAdapter(Request).validate_python(fields)

    @property
    def is_filtered(self) -> bool:
        """A run that changes its batch's cases does not count as a run of that batch."""
        return bool(self.mode or self.impl or self.threads or self.match)

    def anchored(self) -> "Request":
        """With absolute paths, so that the run can be resumed from any folder."""
        batches = tuple(str(path.absolute()) if (path := own_batch(name)) else name for name in self.batches)
        plugins = tuple(str(Path(name).absolute()) for name in self.plugins)
        return replace(self, batches=batches, plugins=plugins)

    def overrides(self) -> dict[str, Any]:
        with at("--mode"):
            mode = Mode(parse_mode(self.mode)) if self.mode else None
        with at("--threads"):
            threads = tuple(map(thread_count, self.threads))
        given = {"mode": mode, "impl": self.impl, "threads": threads}
        return {key: value for key, value in given.items() if value}


@dataclass(frozen=True)
class SweepPlan:
    request: Request
    name: str
    settings: Settings
    revision: Revision
    package: Package
    registry: Registry
    launches: dict[str, Launch]
    cases: list[Case]
    plugin_files: tuple[Path, ...] = ()
    build_failure: str = ""  # if set, there are no cases, as the plugins could not be loaded

    @property
    def thresholds(self) -> Thresholds:
        findings = self.settings.findings
        return Thresholds(findings.threshold, findings.creep, findings.baseline)

    @property
    def standalone(self) -> dict[str, list[str]]:
        """The implementations that `opsweep benchdnn` can run as this plan does, each with its flags."""
        if self.settings.source:
            return {}
        plugins = [f"--plugin={path}" for path in self.plugin_files]
        timeouts = {
            case.impl: case.timeout for case in self.cases if case.impl not in self.settings.implementations
        }
        usual = CaseSettings().timeout
        return {
            impl: plugins + [f"--timeout={limit:g}"] * (limit != usual) for impl, limit in timeouts.items()
        }


def make_plan(request: Request, *, is_remote: bool = False, source: Source | None = None) -> SweepPlan:
    """Plugins are archived only for remote workers. A given `source` replaces the batch's own."""
    overrides = request.overrides()
    batch = read_batches(request.batches, request.driver)
    if source:
        batch, request = _from_source(batch, request, source)
    revision, package = _code(batch, request, not (is_remote or batch.settings.cluster))
    plan = SweepPlan(request, batch.name, batch.settings, revision, package, Registry(), {}, [])
    if batch.settings.source:
        try:
            install(package)  # a plugin may load what the build makes
        except BuildFailed as failure:
            return replace(plan, build_failure=str(failure))
        for name, path in zip(package.code.plugins, package.code.plugin_paths, strict=True):
            if not path.is_file():
                raise InputError(
                    f"{batch.places['source']}: revision {revision.name} has no plugin {quoted(name)}"
                )
    files = package.code.plugin_paths if batch.settings.source else tuple(_plugin_files(batch, request))
    try:
        registry = load_registry(files)
    except InputError as error:
        if not batch.settings.source:
            raise
        return replace(plan, build_failure=str(error))  # the commit is at fault, and not the request
    launches = _launches(batch, registry)
    cases = expand(list(batch.entries(registry, request.driver)), overrides, launches, batch.name)
    return replace(
        plan, registry=registry, launches=launches, cases=matching(cases, request.match), plugin_files=files
    )


def _from_source(batch: Batch, request: Request, source: Source) -> tuple[Batch, Request]:
    """Rewrite the paths of plugins in a work tree, so that they are loaded from a commit of `source`."""

    def in_commit(path: Path) -> str:
        """A plugin outside the repository keeps its absolute path, and serves every commit."""
        real = path.resolve()
        return str(real.relative_to(source.repo) if real.is_relative_to(source.repo) else real)

    if not batch.settings.source:
        plugins = tuple((folder, in_commit(folder / name)) for folder, name in batch.plugins)
        batch = replace(batch, plugins=plugins, places={**batch.places, "source": batch.name})
        request = replace(request, plugins=tuple(in_commit(Path(name)) for name in request.plugins))
    return replace(batch, given={**batch.given, "source": source}), request


def _plugin_files(batch: Batch, request: Request) -> list[Path]:
    named = [(batch.places["plugins"], folder / name) for folder, name in batch.plugins]
    named += [("--plugin", Path(name).absolute()) for name in request.plugins]
    for place, path in named:
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises for a name that is too long
            nearby = [file.name for file in path.parent.glob("*.py")]
            raise InputError(f"{place}: {unknown('plugin', path.name, nearby)}")
    return list(dict.fromkeys(path.resolve() for _, path in named))


def _code(batch: Batch, request: Request, in_place: bool) -> tuple[Revision, Package]:
    if source := batch.settings.source:
        with at(batch.places["source"]):
            repository = open_repository(source.repo, source.main)
            commit = repository.commit(request.revision) if request.revision else repository.main_head()
        plugins = [*(name for _, name in batch.plugins), *request.plugins]
        revision = replace(repository.revision(commit), url=web_address(source.repo, source.url))
        return revision, repository.package(commit, list(dict.fromkeys(plugins)), source.build)
    files = _plugin_files(batch, request)
    extra: list[Path] = []
    for pattern in batch.settings.files:
        # The pattern is absolute, which `Path.glob` refuses.
        if "\0" in pattern or not (found := glob.glob(pattern, recursive=True)):  # noqa: PTH207
            raise InputError(f"{batch.places['files']}: no file matches {pattern}")
        # A link keeps its own name, under which the plugin asks for it.
        for path in (Path(name).parent.resolve() / Path(name).name for name in found):
            extra += path.rglob("*") if path.is_dir() else [path]
    return working_revision(files, request.revision), pack_files(files, extra, in_place=in_place)


def _launches(batch: Batch, registry: Registry) -> dict[str, Launch]:
    launches = registry.launches
    for name, variant in batch.settings.implementations.items():
        if (base := registry.launches.get(variant.base or name)) is None:
            hint = unknown("implementation", variant.base or name, registry.launches)
            raise InputError(f"{batch.places['implementations']}: {name} needs a `base` that exists: {hint}")
        python, library_path = variant.python or base.python, variant.library_path or base.library_path
        env = (*base.env, *variant.env.items())
        launches[name] = Launch(name, base.base, python, env, library_path, tuple(variant.waives))
    return launches
