"""From a user's request to all that a sweep needs. The whole batch is checked here, before anything runs."""

import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, at, quoted, unknown
from ..kernels.plugins import load_registry
from ..kernels.registry import Registry
from ..records import Case, Launch, Mode, Revision, Thresholds
from .batches.batch import Batch, read_batches
from .batches.cases import expand, matching
from .batches.settings import Settings, parse_mode, thread_count
from .code import BuildFailed, Package, install, pack_files
from .git import open_source, web_address, working_revision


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

    @property
    def is_filtered(self) -> bool:
        """A run that changes its batch's cases does not stand in for that batch."""
        return bool(self.mode or self.impl or self.threads or self.match)

    def overrides(self) -> dict[str, Any]:
        with at("--mode"):
            mode = Mode(parse_mode(self.mode)) if self.mode else None
        with at("--threads"):
            threads = tuple(map(thread_count, self.threads))
        given = {"mode": mode, "impl": self.impl, "threads": threads}
        return {key: value for key, value in given.items() if value}


@dataclass(frozen=True)
class Plan:
    request: Request
    name: str
    settings: Settings
    revision: Revision
    package: Package
    registry: Registry
    launches: dict[str, Launch]
    cases: list[Case]
    build_failure: str = ""  # with it there are no cases, as the plugins cannot be read

    @property
    def thresholds(self) -> Thresholds:
        findings = self.settings.findings
        return Thresholds(findings.threshold, findings.creep, findings.baseline)


def make_plan(request: Request, *, in_place: bool = True) -> Plan:
    """`in_place` says that the workers are on this host, and can read the plugins where they are."""
    overrides = request.overrides()
    batch = read_batches(request.batches, request.driver)
    revision, package = _code(batch, request, in_place)
    plan = Plan(request, batch.name, batch.settings, revision, package, Registry(), {}, [])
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
    registry = load_registry(
        package.code.plugin_paths if batch.settings.source else _plugin_files(batch, request)
    )
    launches = _launches(batch, registry)
    cases = expand(list(batch.entries(registry, request.driver)), overrides, launches, batch.name)
    return replace(plan, registry=registry, launches=launches, cases=matching(cases, request.match))


def _plugin_files(batch: Batch, request: Request) -> list[Path]:
    named = [(batch.places["plugins"], folder / name) for folder, name in batch.plugins]
    named += [("--plugin", Path(name).absolute()) for name in request.plugins]
    for place, path in named:
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises for a name that is too long
            raise InputError(
                f"{place}: {unknown('plugin', path.name, [file.name for file in path.parent.glob('*.py')])}"
            )
    return list(dict.fromkeys(path.resolve() for _, path in named))


def _code(batch: Batch, request: Request, in_place: bool) -> tuple[Revision, Package]:
    if source := batch.settings.source:
        with at(batch.places["source"]):
            repository = open_source(source)
            commit = repository.commit(request.revision) if request.revision else repository.main_head()
        plugins = [*(name for _, name in batch.plugins), *request.plugins]
        revision = replace(repository.revision(commit), url=web_address(source))
        return revision, repository.package(commit, list(dict.fromkeys(plugins)), source.build)
    files, extra = _plugin_files(batch, request), []
    for pattern in batch.settings.files:
        if not (found := glob.glob(pattern, recursive=True)):  # noqa: PTH207 - the pattern is absolute
            raise InputError(f"{batch.places['files']}: no file matches {pattern}")
        extra += [Path(name).resolve() for name in found]
    return working_revision(files, request.revision), pack_files(files, extra, in_place=in_place)


def _launches(batch: Batch, registry: Registry) -> dict[str, Launch]:
    launches = registry.launches
    for name, variant in batch.settings.implementations.items():
        if (base := registry.launches.get(variant.base or name)) is None:
            hint = unknown("implementation", variant.base or name, registry.launches)
            raise InputError(f"{batch.places['implementations']}: {name} needs a `base` that exists: {hint}")
        launches[name] = Launch(
            name,
            base.base,
            variant.python or base.python,
            (*base.env, *variant.env.items()),
            variant.library_path or base.library_path,
        )
    return launches
