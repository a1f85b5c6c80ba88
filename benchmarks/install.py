"""Install the last commit from a wheel and from a git URL, outside the checkout, and use each as a
newcomer would.

python benchmarks/install.py [PYTHON...]
"""

import os
import shutil
import subprocess
import sys

from common import ROOT, report, scratch, timed

# isort: split
from browser import browser, settle
from support import free_port, is_listening, wait_for

os.environ.pop("PYTHONPATH", None)


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def use(python, source, folder):
    run(python, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", source)
    assert "finished: 18 passed" in run(folder / "bin/opsweep", "run", "smoke", cwd=folder)
    assert "## Findings" in run(folder / "bin/opsweep", "report", cwd=folder)
    port = free_port()
    with subprocess.Popen(
        [folder / "bin/opsweep", "dashboard", "--port", str(port)], cwd=folder, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_for(lambda: is_listening(port))
            with browser(shutil.which("chromium")) as chrome:
                page = chrome.new_page()
                page.goto(f"http://127.0.0.1:{port}")
                settle(page)
                page.get_by_text("18 passed").wait_for()
        finally:
            server.terminate()


with scratch() as home:
    run("git", "clone", "--quiet", ROOT, home / "clone")
    run(sys.executable, "-m", "build", "--outdir", home / "dist", home / "clone")
    sources = {"wheel": next(home.glob("dist/*.whl")), "git URL": f"git+file://{home / 'clone'}"}
    for number, python in enumerate(sys.argv[1:] or [sys.executable]):
        for name, source in sources.items():
            seconds = timed(use, python, source, home / f"{name[0]}{number}")
            report(
                f"{run(python, '--version').strip()}, {name}",
                f"installed, swept and browsed in {seconds:.0f} s",
            )
