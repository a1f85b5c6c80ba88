"""A build's command, environment and compilers.

A build is cached, and is repeated on other hosts and nights. So it sees only the variables that are recorded
with it, and those that locate a host's programs and network.
"""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from ...errors import without_passwords

# Recorded, as they change what compilers and build systems make.
TOOLCHAIN_VARIABLES = re.compile(
    r"CC|CXX|CPP|FC|AS|AR|LD|RANLIB|RUSTC|LDLIBS|LIBS|(C|CXX|CPP|F|FC|AS|AR|LD|RUST|NVCC)FLAGS|CMAKE_\w+"
    r"|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_\w+|(MKL|TBB|DNNL|ONEAPI_)ROOT|CUDA_(HOME|PATH)"
    r"|CONDA_BUILD_SYSROOT|SOURCE_DATE_EPOCH"
)
# Each host's own, and not recorded.
HOST_VARIABLES = re.compile(
    r"PATH|HOME|PWD|USER|LOGNAME|SHELL|LANG|TMPDIR|LD_LIBRARY_PATH|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX"
    r"|(LC|XDG|SSL|SSH|GIT_SSH|GIT_SSL|PIP|UV|S?CCACHE|MODULES?|LMOD)_\w+|MODULEPATH|(CARGO|RUSTUP)_HOME"
    r"|\w+_CA_BUNDLE|(?i:(https?|all|no)_proxy)|CMAKE_BUILD_PARALLEL_LEVEL"
)
SECRET_PREFIXES = ("OPSWEEP_DB", "OPSWEEP_NOTIFY", "PG")  # no build gets these
_SECRET_WORD = r"token|secret|passw|credential|auth|(?<![a-z])(?:(?:api)?key|pat|pass|pwd)(?![a-z])"
_SECRET_VALUE = re.compile(
    rf"(?i)(?:(?:{_SECRET_WORD})\w*['\"]?(?:=|: *)|--[\w-]*(?:token|secret|password|api-?key) +)"
    r"(?:bearer |basic |token )?(?!['\"]?\$)('[^']*'|\"[^\"]*\"|\S+)"  # API_KEY=..., or --token ...
    r"|://(?!git@)([^/\s$]+)@"
    r"|(?<!\S)(?:-u *|--user[ =])['\"]?([^\s:$]+:[^\s$'\"]+)"  # curl's
)
MIN_SECRET = 4  # a shorter value would be masked in words that have nothing to do with it
_COMPILER = re.compile(
    r"(?<![\w./$-])(?:/[\w./+-]*/)?(?:gcc|g\+\+|clang(?:\+\+)?|icp?x|nvcc|rustc)(?:-\d+)?(?![\w./+-])"
)
VERSION_SECONDS = 30


def is_secret(name: str) -> bool:
    return bool(re.search(_SECRET_WORD, name, re.IGNORECASE))


def redacted(text: str, name: str = "") -> str:
    """A command, or the value of the variable `name`, fit to be stored.

    A secret gives way to a digest that is too short to find it from, but shows when it has changed.
    """

    def mask(secret: str) -> str:
        return f"<secret {hashlib.sha256(os.fsencode(secret)).hexdigest()[:4]}>"

    def hide(found: re.Match[str]) -> str:
        return found[0].replace(secret := found[1] or found[2] or found[3], mask(secret))

    return mask(text) if is_secret(name) else _SECRET_VALUE.sub(hide, text)


def without_secrets(output: str, env: Iterable[tuple[str, str]], command: str = "") -> str:
    """What a program printed, without the secrets that it was given, and without any URL's credentials."""
    secrets: set[str] = set()
    for name, value in (("", command), *env):
        if is_secret(name) and not (value.startswith("/") and os.path.lexists(value)):  # such as PWD
            secrets.update(map(str.strip, value.splitlines()))
        for plain, *logins in _SECRET_VALUE.findall(value):
            secrets.update([plain.strip("'\""), *logins, *(login.partition(":")[2] for login in logins)])
    forms = {form for one in secrets for form in (one, unquote(one), quote(os.fsencode(one), safe=""))}
    for form in sorted(forms, key=len, reverse=True):
        output = output.replace(form, "***") if len(form) >= MIN_SECRET else output
    return without_passwords(output)


def is_redacted(text: str) -> bool:
    return bool(re.search(r"<secret [0-9a-f]{4}>", text))


def _named_in(command: str) -> set[str]:
    return {name for name in re.findall(r"\$\{?(\w+)", command) if not name.startswith(SECRET_PREFIXES)}


@dataclass(frozen=True, repr=False)
class Build:
    command: str = ""
    env: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def here(command: str) -> "Build":
        """With this process's toolchain variables, and those that the command names, other than secrets."""
        named = _named_in(command)
        recorded = (
            (name, value)
            for name, value in sorted(os.environ.items())
            if (TOOLCHAIN_VARIABLES.fullmatch(name) or name in named)
            and not (HOST_VARIABLES.fullmatch(name) or is_secret(name))
        )
        return Build(command, tuple(recorded) if command else ())

    def environment(self) -> dict[str, str]:
        """On this host. A secret that the command names comes from the host, and never travels."""
        secrets = set(filter(is_secret, _named_in(self.command)))
        own = {
            name: value
            for name, value in os.environ.items()
            if HOST_VARIABLES.fullmatch(name) or name in secrets
        }
        return own | dict(self.env)

    def compiler(self) -> str:
        """The versions, on this host, of the compilers that it names, or else of the system's."""
        if not self.command:
            return ""
        chosen = [value for name, value in self.env if name in ("CC", "CXX", "FC")]
        versions = []
        for compiler in dict.fromkeys([*_COMPILER.findall(self.command), *chosen] or ["cc"]):
            with suppress(OSError, ValueError, subprocess.SubprocessError):  # a build may need none
                answer = subprocess.check_output(
                    [*shlex.split(compiler), "--version"],
                    env=self.environment() | {"LC_ALL": "C"},
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=VERSION_SECONDS,
                )
                versions += answer.decode(errors="replace").splitlines()[:1]
        return "; ".join(dict.fromkeys(versions))

    def describe(self) -> dict[str, str]:
        """What is stored beside the versions of the libraries."""
        if not self.command:
            return {}
        variables = " ".join(f"{name}={shlex.quote(redacted(value))}" for name, value in self.env)
        return {
            "compiler": self.compiler() or "none",
            "build": redacted(self.command),
            "build environment": variables or "none",
        }
