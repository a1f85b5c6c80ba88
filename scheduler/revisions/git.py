"""What a git repository says about the code under test. Nothing here changes a user's repository."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from ... import __version__
from ...errors import InputError, Unavailable, quoted, without_passwords
from ...files import MEGABYTE
from ...paths import cache_folder
from ...records import Revision
from ..worker.code import MAX_ARCHIVE_BYTES, Code, Package, digest_of

MAX_ANCESTORS = 1000  # searched for a run to compare with
GIT_SECONDS = 1800  # a remote that has stalled must not hang the nightly


def _git(folder: Path, *arguments: str) -> bytes:
    # A hook's GIT_DIR would point us at another repository.
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, env=env, check=False, timeout=GIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"git {arguments[0]}: timed out after {GIT_SECONDS} s") from None
    except (OSError, ValueError) as error:
        raise InputError(f"git does not run: {error}") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").strip()
        raise InputError(without_passwords(f"git {arguments[0]}: {message}"))
    return done.stdout


@dataclass(frozen=True)
class Repository:
    folder: Path
    main_name: str = ""

    def _words(self, *arguments: str) -> list[str]:
        return _git(self.folder, *arguments).decode(errors="replace").split()

    def _branches(self, *filters: str) -> list[str]:
        return self._words("for-each-ref", "--format=%(refname:short)", *filters, "refs/heads")

    def _find(self, *names: str) -> str | None:
        for name in names:
            try:
                return self._words("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")[0]
            except InputError:
                continue
        return None

    def commit(self, name: str) -> str:
        if not (commit := self._find(name, f"origin/{name}")):
            raise InputError(f"{self.folder} has no revision {quoted(name)}")
        return commit

    def main_refs(self) -> list[str]:
        """Those of `main` and `origin/main` that exist. A CI checkout may have only the second."""
        for name in [self.main_name] if self.main_name else ["main", "master"]:
            if refs := [ref for ref in (name, f"origin/{name}") if self._find(ref)]:
                return refs
        if self.main_name:
            raise InputError(f"{self.folder} has no branch {quoted(self.main_name)}")
        branches = self._branches()
        return ["origin/HEAD"] if self._find("origin/HEAD") else branches * (len(branches) == 1)

    def main_head(self) -> str:
        if not (refs := self.main_refs()):
            raise InputError(
                f"{self.folder} has no branch `main` or `master`; name one in the batch's `source.main`"
            )
        return self.commit(refs[0])

    def between(self, good: str, bad: str) -> list[str]:
        """The commits after `good` up to `bad`, oldest first, along first parents."""
        return self._words("rev-list", "--first-parent", "--ancestry-path", "--reverse", f"{good}..{bad}")

    def subject(self, commit: str) -> str:
        return " ".join(self._words("log", "-1", "--format=%s", commit))

    def revision(self, commit: str, *, dirty: bool = False) -> Revision:
        refs = self.main_refs()
        holder = next((ref for ref in refs if not self._words("rev-list", "-1", commit, "--not", ref)), None)
        if holder and not dirty:
            later = self._words(
                "log", "--first-parent", "--ancestry-path", "--format=%ct", f"{commit}..{holder}"
            )
            # Commit times are whole seconds, so ties are broken by the number of ancestors.
            depth = int(self._words("rev-list", "--count", commit)[0]) if later else 0
            replaced_at = int(later[-1]) + depth * 1e-6 if later else None
            return Revision(commit, holder.removeprefix("origin/"), replaced_at=replaced_at)
        branches = self._branches("--points-at", commit)
        try:
            base = self._words("merge-base", commit, *refs)[0]
            ancestors = tuple(self._words("rev-list", f"-{MAX_ANCESTORS}", base))
        except InputError:  # no main branch, or no history in common with it
            ancestors = ()
        return Revision(commit, next(iter(branches), None), dirty, main_line=False, ancestors=ancestors)

    def package(self, commit: str, plugins: Sequence[str], build: str) -> Package:
        archive = _git(self.folder, "archive", "--format=tar", commit)
        if len(archive) > MAX_ARCHIVE_BYTES:
            raise InputError(
                f"commit {commit} is larger than the limit of {MAX_ARCHIVE_BYTES // MEGABYTE} MB"
            )
        place = self._words("rev-parse", "--show-prefix")  # a source may be one folder of a repository
        return Package(Code(digest_of(commit, build, *place), tuple(plugins), build), archive)


def open_repository(repo: str, main: str) -> Repository:
    """A local repository is read where it is. A remote one is mirrored, and brought up to date."""
    if ":" not in repo or Path(repo).is_dir():
        _git(Path(repo), "rev-parse", "--git-dir")
        return Repository(Path(repo), main)
    mirror = cache_folder() / "mirrors" / digest_of(repo)
    mirror.mkdir(parents=True, exist_ok=True)
    with FileLock(mirror.with_suffix(".lock")):
        _git(mirror, "init", "--bare", "--quiet")
        _git(mirror, "fetch", "--quiet", "--prune", "--", repo, "+refs/*:refs/*")
    return Repository(mirror, main)


def web_address(repo: str, url: str) -> str | None:
    address = url or (repo.removesuffix(".git") if repo.startswith("http") else "")
    return re.sub(r"//[^/]*@", "//", address).rstrip("/") or None


def repository_of(plugin: Path) -> Repository | None:
    """The repository whose work tree holds a plugin, if any, and if it has a commit."""
    try:
        top = _git(plugin.parent, "rev-parse", "--show-toplevel", "HEAD").decode().splitlines()[0]
    except InputError:
        return None
    return Repository(Path(top))


def working_revision(plugins: Sequence[Path], label: str | None) -> Revision:
    """Without a `source`: the commit of the plugins' folder, else opsweep's version. `label` names it."""
    repository = repository_of(plugins[0]) if plugins else None
    if repository is None:
        return Revision(label or __version__)
    dirty = bool(_git(repository.folder, "status", "--porcelain", "--untracked-files=no"))
    revision = repository.revision(repository.commit("HEAD"), dirty=dirty)
    branch = _git(repository.folder, "branch", "--show-current").decode(errors="replace").strip()
    return replace(revision, name=label or revision.name, branch=branch or revision.branch)
