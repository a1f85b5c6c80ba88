"""Which code a plan measures, what is recorded of it, and how old code is had again."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import pytest
from support import PACED_PLUGIN, ROOT, commit, git, write

from opsweep.errors import InputError, Unavailable
from opsweep.records import CodeVersion, Status
from opsweep.scheduler.planning.plan import Request, make_plan
from opsweep.scheduler.revisions import versions
from opsweep.scheduler.worker.code import install
from opsweep.scheduler.worker.cores import usable_cores
from opsweep.scheduler.worker.runner.handle import Runner
from opsweep.scheduler.worker.runner.messages import Visit
from opsweep.scheduler.worker.toolchain import redacted

CASES = "cases: [{driver: reorder, shapes: [20]}]\n"
UPSTREAM_PLUGIN = """
import pathlib, opsweep, upstream
BUILT = pathlib.Path("built").read_text()

@opsweep.implementation("reorder", name="paced")
def prepare(problem, tensors):
    raise opsweep.Unsupported(f"{upstream.VERSION} {BUILT}".strip())
"""


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSWEEP_CACHE", str(tmp_path / "cache"))
    for name in ("CC", "CXX", "FC", "CFLAGS"):
        monkeypatch.delenv(name, raising=False)
    commit(tmp_path / "repo", paced_py=PACED_PLUGIN, pace_py="", upstream_py="VERSION = 'v1'")
    return tmp_path / "repo"


@pytest.fixture
def plan(tmp_path):
    def planned(settings, impl="paced", **request):
        batch = write(tmp_path / "batch.yaml", f"{settings}\nimpl: {impl}\n{CASES}")
        return make_plan(Request((str(batch),), **request))

    return planned


def visit(package, launch):
    install(package)
    with Runner(package.code.runner_spec(launch, 1, usable_cores())) as runner:
        return runner.visit(Visit("--reorder 20", True))


def restored(old, new, impl="paced"):
    """Through JSON, as from a database."""
    version = CodeVersion.stored(json.loads(json.dumps(asdict(old.code.versions[impl]))))
    assert version.identity == old.code.versions[impl].identity
    return new.code.restore(version, old.code.snapshots().get)


def test_a_plugins_folder_comes_back_from_its_snapshot(repo, plan):
    old = plan("plugins: repo/paced.py")
    assert plan("plugins: repo/paced.py").code.versions == old.code.versions
    write(repo / "pace.py", "WRONG = [20]")
    new = plan("plugins: repo/paced.py")
    assert new.code.versions["paced"].identity != old.code.versions["paced"].identity
    assert visit(new.code.packages["paced"], new.launches["paced"]).status == Status.FAILED
    assert visit(*restored(old, new)).status == Status.PASSED
    with pytest.raises(Unavailable, match="no snapshot"):
        new.code.restore(old.code.versions["paced"], {}.get)


def test_a_snapshot_has_the_code_that_a_plugin_loads_from_the_rest_of_its_repository(repo, plan):
    start = "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/..')\n"
    built = "pathlib.Path(__file__).parents[1] / 'build/libk.so'"
    write(repo / "bench/p.py", start + UPSTREAM_PLUGIN.replace('pathlib.Path("built")', f"({built})"))
    write(repo / "build/libk.so", "old")
    old = plan("plugins: repo/bench/p.py")
    assert old.package.code.root == repo / "bench"
    write(repo / "build/libk.so", "new")
    commit(repo, upstream_py="VERSION = 'v2'")
    package, launch = restored(old, plan("plugins: repo/bench/p.py"))
    assert (visit(package, launch).reason, package.code.root.name) == ("v1 old", "bench")


def test_a_builds_environment_is_part_of_its_code(repo, plan, monkeypatch, compiler):
    commit(repo, build_sh='echo "$CFLAGS/$UNNAMED/$1" > built')
    settings = "source: {repo: repo, build: sh build.sh $NAMED}\nplugins: paced.py"
    with monkeypatch.context() as patch:
        for name in ("CFLAGS", "UNNAMED", "NAMED"):
            patch.setenv(name, "-O0")
        odd = plan(settings)
    usual = plan(settings)
    assert [(one.package.code.root / "built").read_text() for one in (odd, usual)] == ["-O0//-O0\n", "//\n"]
    recorded = odd.package.code.toolchain()
    assert {"CFLAGS=-O0", "NAMED=-O0"} <= set(recorded["build environment"].split())
    assert recorded["compiler"] == subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    shutil.rmtree(odd.package.code.root.parent)
    package, _ = restored(odd, usual)
    install(package)
    assert (package.code.root / "built").read_text() == "-O0//-O0\n"


def test_no_secret_is_stored(plan, monkeypatch):
    monkeypatch.setenv("CI_TOKEN", "hunter2")
    monkeypatch.setenv("CFLAGS", "-O2 -DAPI_KEY=hunter2")
    settings = """source: {repo: repo, build: 'echo $CI_TOKEN https://me:hunter2@localhost > built'}
plugins: paced.py
implementations: {paced: {env: {LICENCE_KEY: %s}}}"""
    old = plan(settings % "hunter2")
    assert (old.package.code.root / "built").read_text().startswith("hunter2 ")
    assert "hunter2" not in json.dumps([asdict(old.code.versions["paced"]), old.package.code.toolchain()])
    monkeypatch.setenv("CI_TOKEN", "each job has its own")
    assert plan(settings % "hunter2").code.versions == old.code.versions
    assert restored(old, plan(settings % "hunter2")) == (old.package, old.launches["paced"])
    with pytest.raises(Unavailable, match="LICENCE_KEY held a secret"):
        restored(old, plan(settings % "another"))


@pytest.mark.parametrize("text", ["make PATH=/opt/bin -j4", "cc -O2 -fno-keyword=1", "TOKEN=$CI_TOKEN make"])
def test_what_is_no_secret_is_stored_as_it_is(text):
    assert redacted(text) == text


@pytest.mark.parametrize("place", ["bench/outside.py", "repo/bench/untracked.py"])
def test_a_plugin_that_the_commit_lacks_measures_that_commit(repo, plan, tmp_path, place):
    write(tmp_path / place, UPSTREAM_PLUGIN)
    commit(repo, upstream_py="VERSION = 'v2'")
    settings = f"source: {{repo: repo, build: touch built}}\nplugins: {place}"
    old, new = plan(settings, revision="HEAD~1"), plan(settings)
    assert visit(new.code.packages["paced"], new.launches["paced"]).reason == "v2"
    assert visit(*restored(old, new)).reason == "v1"
    with pytest.raises(InputError, match="has no plugin 'absent"):
        plan("source: {repo: repo}\nplugins: absent.py")


def test_an_implementation_has_its_own_build_and_revision(repo, plan):
    commit(repo, plugin_py=UPSTREAM_PLUGIN)
    commit(repo, upstream_py="VERSION = 'v2'")
    variants = """implementations:
  paced: {build: echo gcc > built}
  other: {base: paced, build: echo clang > built, revision: main~1}"""
    planned = plan(f"source: {{repo: repo}}\nplugins: plugin.py\n{variants}", "[paced, other]")
    reasons = [
        visit(package, planned.launches[impl]).reason for impl, package in planned.code.packages.items()
    ]
    assert reasons == ["v2 gcc", "v1 clang"]
    assert planned.code.at("other", "main~2") == planned.code.packages["other"]
    with pytest.raises(
        InputError, match=r"batch\.yaml:2.*paced: its own `build` or `revision` needs a `source`"
    ):
        plan(f"plugins: repo/paced.py\n{variants}")


def test_a_plan_changes_with_the_checkout_outside_its_plugins_folder(repo, plan):
    """`--resume` goes by the digest."""
    write(repo / "bench/paced.py", PACED_PLUGIN)
    write(repo / "bench/pace.py", "")

    def digest():
        return plan("plugins: repo/bench/paced.py", revision="label").digest

    digests = [digest(), digest()]
    commit(repo, upstream_py="")
    digests.append(digest())
    for edit in ("1", "2"):
        write(repo / "upstream.py", edit)
        digests.append(digest())
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4


def test_the_kernels_in_opsweeps_own_checkout_have_a_revision(tmp_path, plan, monkeypatch):
    own = tmp_path / "own"
    for name in ("kernels", "opsweep"):
        shutil.copytree(ROOT / name, own / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    kernel = next((own / "kernels/drivers/reorder").glob("kernel*"))
    kernel = kernel / "__init__.py" if kernel.is_dir() else kernel
    marker = "import opsweep\ndef prepare(problem, tensors): raise opsweep.Unsupported({!r})".format
    write(kernel, marker("first"))
    monkeypatch.setattr(versions, "OWN_PACKAGE", own / "opsweep")
    assert plan("", "numba").revision.name == sys.modules["opsweep"].__version__
    commit(own)
    git(own, "add", ".")
    head, old = commit(own), plan("", "numba")
    assert (old.revision.name, old.revision.main_line) == (head, True)
    write(kernel, marker("edited"))
    new = plan("", "numba")
    assert (new.revision.dirty, new.revision.main_line, new.revision.ancestors[0]) == (True, False, head)
    assert not plan("plugins: repo/paced.py", "[numba, paced]").revision.main_line
    assert plan("plugins: repo/paced.py").revision.main_line
    assert visit(*restored(old, new, "numba")).reason == "first"
    from_git = plan("source: {repo: own}", "numba")
    assert visit(from_git.code.packages["numba"], from_git.launches["numba"]).reason == "first"
