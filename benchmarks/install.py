"""Install the last commit in each way, outside the checkout; then sweep, report and browse with it.

python benchmarks/install.py [--ways wheel git make] [--pythons PYTHON...]
"""

import argparse
import os
import shutil
import subprocess
import sys

from common import ROOT, report, scratch, timed

# isort: split
from support import free_port, is_listening, wait_for
from support.browser import browser, settle


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def with_pip(python, source, folder):
    """The newest versions that pyproject.toml allows."""
    run(python, "-m", "venv", folder / ".venv")
    run(folder / ".venv/bin/pip", "install", "--quiet", source)
    return run(folder / ".venv/bin/opsweep", "run", "smoke", cwd=folder)


def from_wheel(python, clone, folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", clone)  # by way of the sdist
    return folder, with_pip(python, next(folder.glob("dist/*.whl")), folder)


def from_git(python, clone, folder):
    return folder, with_pip(python, f"git+file://{clone}", folder)


def with_make(python, clone, folder):
    """The versions in constraints.txt."""
    return clone, run("make", "sweep", f"PYTHON={python}", cwd=clone)


WAYS = {"wheel": from_wheel, "git": from_git, "make": with_make}


def use(way, python):
    with scratch() as home:
        run("git", "clone", "--quiet", ROOT, home / "clone")
        folder, summary = way(python, home / "clone", home / "elsewhere")
        opsweep = folder / ".venv/bin/opsweep"
        assert "finished: 18 passed" in summary
        assert "## Findings" in run(opsweep, "report", cwd=folder)
        port = free_port()
        command = [opsweep, "dashboard", "--port", str(port)]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                wait_for(lambda: is_listening(port))
                browse(f"http://127.0.0.1:{port}")
            finally:
                server.terminate()


def browse(url):
    with browser(shutil.which("chromium")) as chrome:
        page = chrome.new_page()
        for path, text in (("", "18 passed"), ("series", "Status: passed")):
            page.goto(f"{url}/{path}")
            settle(page)
            page.get_by_text(text).wait_for()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
parser.add_argument("--pythons", nargs="+", default=[sys.executable])
arguments = parser.parse_args()
os.environ.pop("PYTHONPATH", None)
for python in arguments.pythons:
    for name in arguments.ways:
        seconds = timed(use, WAYS[name], python)
        report(
            f"{run(python, '--version').strip()}, {name}", f"installed, swept and browsed in {seconds:.0f} s"
        )
