"""The code under test: how it is packed, and how a host unpacks, builds and keeps it."""

import hashlib
import io
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from ...errors import InputError
from ...files import MEGABYTE
from ...paths import cache_folder
from ...records import Launch
from .cores import pinned, usable_cores
from .runner.handle import RunnerSpec

MAX_ARCHIVE_BYTES = 500 * MEGABYTE
KEPT_BUILDS = 16  # the least recently used go first
BUILD_SECONDS = 3600
BUILD_OUTPUT_BYTES = 20_000
SECRET_PREFIXES = ("OPSWEEP_DB", "OPSWEEP_NOTIFY", "PG")
# A shell script that runs its argument, and kills its process group once its standard input closes.
# We hold the other end of that pipe, so a build cannot outlive us, even if we are killed.
_KILL_WITH_PARENT = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec sh -c "$0" 3<&-'


class BuildFailed(Exception):
    """Its message holds the build's output."""


@dataclass(frozen=True)
class Code:
    """One version of the plugins and what they need. The default value stands for no plugins."""

    digest: str = ""
    plugins: tuple[str, ...] = ()  # relative to the root
    build: str = ""
    folder: Path | None = None  # set where the files are used in place, without an archive

    @property
    def home(self) -> Path:
        return cache_folder() / "code" / self.digest

    @property
    def root(self) -> Path | None:
        return self.folder or (self.home / "tree" if self.digest else None)

    @property
    def plugin_paths(self) -> tuple[Path, ...]:
        return tuple(self.root / plugin for plugin in self.plugins) if self.root else ()

    def runner_spec(self, launch: Launch, threads: int, cores: tuple[int, ...]) -> RunnerSpec:
        # numba notices an edit only to a function's own file, so each version of the code has its own cache.
        jit_cache = self.home / "numba" if self.digest else None
        return RunnerSpec(launch, threads, cores, self.plugin_paths, self.root, jit_cache)


@dataclass(frozen=True)
class Package:
    """Code, with the archive that takes it to another host."""

    code: Code = field(default_factory=Code)
    archive: bytes = field(default=b"", repr=False)


def digest_of(*parts: bytes | str) -> str:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return checksum.hexdigest()[:24]


def _neighbours(plugin: Path) -> Iterable[Path]:
    """What a plugin can import from its own folder."""
    markers = plugin.parent.glob("*/__init__.py")
    packages = [marker.parent for marker in markers if marker.parent.name != "opsweep"]
    for pattern in ("*.py", "*.so"):
        yield from plugin.parent.glob(pattern)
        yield from (file for package in packages for file in package.rglob(pattern))


def pack_files(plugins: Sequence[Path], extra: Sequence[Path] = (), *, in_place: bool) -> Package:
    """Plugins outside a `source`, with their neighbouring modules and the batch's `files`."""
    if not plugins:
        return Package()
    found = {*plugins, *extra, *(file for plugin in plugins for file in _neighbours(plugin))}
    files = sorted(file for file in found if os.access(file, os.R_OK) and file.is_file())
    root = Path(os.path.commonpath([file.parent for file in files]))
    if not in_place and (size := sum(file.stat().st_size for file in files)) > MAX_ARCHIVE_BYTES:
        raise InputError(
            f"the plugins' files in {root} come to {size // MEGABYTE} MB; "
            f"the limit is {MAX_ARCHIVE_BYTES // MEGABYTE} MB"
        )
    names = tuple(str(plugin.relative_to(root)) for plugin in plugins)
    digest = digest_of(*(digest_of(str(file.relative_to(root)), file.read_bytes()) for file in files))
    if in_place:
        return Package(Code(digest, names, folder=root))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for file in files:
            tar.add(file, file.relative_to(root))
    return Package(Code(digest, names), archive.getvalue())


def local_runner_spec(launch: Launch, threads: int, timed: bool, plugins: Sequence[Path] = ()) -> RunnerSpec:
    """A runner on this host, outside any cluster."""
    package = pack_files(plugins, in_place=True)
    install(package)
    return package.code.runner_spec(launch, threads, pinned(usable_cores(), threads, timed))


def install(package: Package) -> None:
    """Unpack and build on this host, unless that has been done."""
    code = package.code
    if not code.digest:
        return
    code.home.mkdir(parents=True, exist_ok=True)
    os.utime(code.home)
    _evict(code.home.parent)
    with FileLock(code.home / "lock"):
        tree, done = code.home / "tree", code.home / "built"
        if code.folder or done.exists():
            return
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir()
        try:
            with tarfile.open(fileobj=io.BytesIO(package.archive)) as tar:
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # new in Python 3.11.4
                tar.extractall(tree)
        except tarfile.TarError as error:
            raise BuildFailed(f"the code cannot be unpacked: {error}") from None
        if code.build:
            _build(code.build, tree)
        done.touch()


def _evict(folder: Path) -> None:
    with FileLock(folder.with_suffix(".lock")):
        for home in sorted(folder.iterdir(), key=lambda home: -home.stat().st_mtime)[KEPT_BUILDS:]:
            shutil.rmtree(home, ignore_errors=True)


def _build(command: str, tree: Path) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith(SECRET_PREFIXES)}
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _KILL_WITH_PARENT, command],
            cwd=tree,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            ending = f"exit code {process.wait(BUILD_SECONDS)}"
        except subprocess.TimeoutExpired:
            ending = f"timed out after {BUILD_SECONDS} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait():
            output.seek(max(0, output.tell() - BUILD_OUTPUT_BYTES))
            tail = output.read().decode(errors="replace")
            raise BuildFailed(f"the build `{command}` failed ({ending}):\n{tail}")
