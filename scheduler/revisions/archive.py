"""A commit's files as a checkout would have them, in a tar archive.

`git archive` alone leaves out submodules and `export-ignore` paths, and needs a working Git LFS.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from posixpath import normpath

from ...errors import InputError, at
from ...files import MEGABYTE
from ...units import short_revision
from ..worker.code import MAX_ARCHIVE_BYTES
from .git import Repository, open_repository

SUBMODULE, SYMLINK = "160000", "120000"  # modes of a tree's entries
LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n"
)
WITHOUT_LFS = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")
File = tuple[tarfile.TarInfo, bytes]


def skips_lfs() -> bool:
    """Git LFS's own switch, for a repository whose large files the kernels do not need."""
    return os.environ.get("GIT_LFS_SKIP_SMUDGE", "").lower() in ("1", "true", "on", "yes")


@lru_cache(maxsize=2)  # implementations with their own builds share a commit
def archive_of(repository: Repository, commit: str, lfs: bool) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for member, content in _files(repository, commit, lfs):
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
            if archive.tell() > MAX_ARCHIVE_BYTES:
                raise InputError(
                    f"commit {commit} is larger than the limit of {MAX_ARCHIVE_BYTES // MEGABYTE} MB"
                )
    return archive.getvalue()


def _files(repository: Repository, commit: str, lfs: bool) -> Iterator[File]:
    exported = repository.git(*WITHOUT_LFS, "archive", "--format=tar", commit)
    entries = [
        (path, *facts.split())
        for line in os.fsdecode(repository.git("ls-tree", "-r", "-z", commit)).split("\0")[:-1]
        for facts, path in [line.split("\t", 1)]
    ]
    files: dict[str, bytes] = {}  # as exported, with `export-subst` and `eol` applied
    # tarfile cannot read an archive that has git's header and no files.
    with suppress(tarfile.ReadError), tarfile.open(fileobj=io.BytesIO(exported)) as tar:
        files = {one.name: file.read() for one in tar if one.isfile() and (file := tar.extractfile(one))}
    files |= repository.blobs(
        {path: id for path, mode, _, id in entries if mode != SUBMODULE and path not in files}
    )
    moment = int(repository.words("log", "-1", "--format=%ct", commit)[0])
    for path, mode, _, id in entries:
        member = tarfile.TarInfo(path)
        member.mtime, member.mode = moment, int(mode, 8) & 0o777 or 0o755
        if mode == SUBMODULE:
            member.type = tarfile.DIRTYPE
            yield member, b""
            with at(f"submodule {path}"):
                submodule = _submodule(repository, commit, path, id)
                for inner, content in _files(submodule, id, lfs) if submodule else ():
                    inner.name = f"{path}/{inner.name}"
                    yield inner, content
        elif mode == SYMLINK:
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(files[path])
            yield member, b""
        else:
            yield member, _from_lfs(repository, path, files[path]) if lfs else files[path]


def _submodule(repository: Repository, commit: str, path: str, wanted: str) -> Repository | None:
    """A repository that has the submodule's commit: the user's own clone of it, or else a mirror."""
    settings: dict[str, str] = {}
    with suppress(InputError):  # there is no such file
        listed = os.fsdecode(repository.git("config", "--blob", f"{commit}:.gitmodules", "--list", "-z"))
        settings = dict(line.partition("\n")[::2] for line in listed.split("\0"))
    whole = repository.prefix + path
    sections = (
        key.removesuffix(".path")
        for key, value in settings.items()
        if key.endswith(".path") and value == whole
    )
    section = next(sections, None)
    if section is None or settings.get(f"{section}.update") == "none":
        return None  # a checkout leaves its folder empty too
    url = _resolved(settings.get(f"{section}.url", ""), repository.origin)
    modules = repository.git_folder / "modules" / section.removeprefix("submodule.")
    for folder in (repository.folder / path / ".git", modules):
        if folder.exists() and (own := Repository(folder, url=url, is_git_folder=True)).find(wanted):
            return own
    if not (mirror := open_repository(url, "", wanted)).find(wanted):
        raise InputError(f"its repository has no commit {short_revision(wanted)}; push it there")
    return mirror


def _resolved(url: str, origin: str) -> str:
    """A submodule's URL may be relative to its superproject's."""
    if not url.startswith(("./", "../")):
        return url
    host = found[0] if (found := re.match(r"\w+://[^/]*|[^/]*:", origin)) else ""
    return host + normpath(f"{origin.removeprefix(host)}/{url}")


def _from_lfs(repository: Repository, path: str, content: bytes) -> bytes:
    if not (pointer := LFS_POINTER.match(content)):
        return content
    id = pointer[1].decode()
    if (stored := Path(repository.git_folder, "lfs/objects", id[:2], id[2:4], id)).is_file():
        return stored.read_bytes()
    remote = ("-c", f"remote.origin.url={repository.url}") if repository.url else ()
    try:
        fetched = repository.git(*remote, "lfs", "smudge", "--", path, input=content)
        if fetched == content:
            raise InputError("git lfs is set not to fetch it")
    except InputError as error:
        raise InputError(
            f"{path} is in Git LFS, and cannot be fetched. Install git-lfs, or set GIT_LFS_SKIP_SMUDGE=1 "
            f"if the kernels do not need such files.\n{error}"
        ) from None
    return fetched
