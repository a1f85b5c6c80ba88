"""The manual's links lead somewhere, and its examples run."""

import re
import shlex
import shutil
import warnings

import pytest
from support import ROOT, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", path.read_text())
            ]


def test_the_batch_and_the_plugin(cli):
    assert cli("list", write("b.yaml", blocks("docs/batches.md", "yaml")[0]), "--count").out == "34\n"
    write("mine.py", blocks("docs/plugins.md", "python")[0])
    assert "passed:1 " in cli("benchdnn", "--plugin=mine.py", "--impl=mine", "--reorder", "2x3x4").out


def test_the_commands_and_the_python(cli):
    shutil.copytree(ROOT / "examples", "examples")
    for code in blocks("docs/queries.md", "python"):
        with warnings.catch_warnings(action="error", category=UserWarning):
            exec(f"{code}\nassert len(frame)", {})
    text = "".join(
        block for page in ("docs/queries.md", "docs/benchdnn.md", "README.md") for block in blocks(page, "sh")
    )
    commands = [
        shlex.split(line, comments=True)[1:]
        for line in text.splitlines()
        if re.match("opsweep (?!demo)", line)
    ]
    assert len(commands) > 10
    for command in commands:
        answer = cli(*command)
        assert answer.code == 0, (command, answer.err)
