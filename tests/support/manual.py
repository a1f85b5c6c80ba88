"""Read the manual's examples, and do what they say."""

import re
import shlex
import subprocess
import warnings
from pathlib import Path

from opsweep.scheduler.planning.batches.batch import read_batches
from support import ROOT, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# benchmarks/install.py covers the commands that install, and test_dashboard.py those that serve.
NOT_RUN = re.compile(r"(make|pip|micromamba|export|\.) |opsweep (dashboard|demo)\b")


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())


def follow(page, cli):
    """Run a page's examples in order, in the current folder. Returns what each `opsweep` command printed.

    A block that begins with `# NAME.py` or `# NAME.yaml` is that file.
    """
    printed = {}

    def opsweep(*words):
        answer = cli(*words)
        assert answer.code == 0, (words, answer.out, answer.err)
        assert not re.search("Warning|Nothing matches|No rows", answer.err), (words, answer.err)
        printed[shlex.join(words)] = answer.out

    for language, text in blocks(page):
        if name := re.match(r"# (\w+\.(py|yaml))\n", text):
            Path(name[1]).write_text(text)
        elif language == "sh" or (not language and text.startswith("opsweep ")):
            for line in text.splitlines():
                if NOT_RUN.match(line):
                    continue
                if line.startswith("opsweep "):
                    opsweep(*shlex.split(line, comments=True)[1:])
                else:
                    subprocess.run(line, shell=True, check=True)
        elif language == "python":
            with warnings.catch_warnings(action="error", category=UserWarning):  # such as of an empty answer
                exec(text, {})
        elif language == "sql":
            opsweep("sql", text)
        elif language == "yaml" and "cases:" in text:
            opsweep("run", str(write("example.yaml", text)), "--mode", "check")
        elif language == "yaml":  # settings that name other hosts and files
            read_batches([write("settings.yaml", text)])
    return printed
