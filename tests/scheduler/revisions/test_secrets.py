"""No secret is stored, printed or sent."""

from pathlib import Path

import pytest
from support import commit, free_port, paced_batch, write

from opsweep.errors import without_passwords
from opsweep.scheduler.revisions.git import web_address
from opsweep.scheduler.worker.code import BUILD_OUTPUT_BYTES
from opsweep.scheduler.worker.toolchain import redacted, without_secrets

BUILD = """
echo "cannot fetch https://ci:$(cat token)@localhost/a.git with $1 in $PWD"
echo "index $PIP_INDEX_URL, whose password is ${PIP_INDEX_URL#*ci:}"
echo "> Authorization: Bearer $(cat token)"
exit 1
"""


def everything(folder, *printed):
    return b"".join(file.read_bytes() for file in folder.glob("opsweep.db*")) + str(printed).encode()


def test_a_failed_builds_output_is_stored_and_sent_without_its_secrets(cli, inbox, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CI_TOKEN", "hunter2-env")
    monkeypatch.setenv("PIP_INDEX_URL", "https://ci:hunter2-pip@localhost/simple")
    commit(tmp_path / "repo", build_sh=BUILD, token="hunter2-file")
    batch = write("b.yaml", "source: {repo: repo, build: 'sh build.sh $CI_TOKEN'}")
    answer = cli("run", batch, "--notify", inbox[0])
    [message] = [run["message"] for run in cli("runs", "--format", "json").rows]
    assert (answer.code, len(inbox[1])) == (4, 1)
    assert f"@localhost/a.git with *** in {tmp_path}" in message
    assert b"hunter2" not in everything(tmp_path, answer, inbox[1])


def test_nor_does_a_secret_that_the_start_of_the_stored_output_would_cut(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CI_TOKEN", "cut-hunter2")
    commit(
        tmp_path / "repo", build_sh=f"echo $1; yes | head -c {BUILD_OUTPUT_BYTES - len('hunter2 ')}; exit 1"
    )
    answer = cli("run", write("b.yaml", "source: {repo: repo, build: 'sh build.sh $CI_TOKEN'}"))
    assert (answer.code, b"hunter2" in everything(tmp_path, answer)) == (4, False)


@pytest.mark.cluster
@pytest.mark.parametrize(("place", "code"), [("SLOW = Refusing()", 1), ("Refusing().get()", 2)])
def test_a_crash_does_not_show_its_implementations_secrets(cli, inbox, tmp_path, place, code):
    pace = f"""
        import os
        class Refusing:
            def get(self, *_, os=os):
                if "LICENCE_KEY" in os.environ:
                    raise RuntimeError("no licence for " + os.environ["LICENCE_KEY"])
        {place}
    """
    batch = paced_batch(
        tmp_path, [20], "mode: check\nimplementations: {paced: {env: {LICENCE_KEY: hunter2}}}", pace
    )
    answer = cli("run", batch, "--notify", inbox[0])
    assert (answer.code, "no licence for ***" in answer.out + answer.err) == (code, True), answer
    assert b"hunter2" not in everything(tmp_path, answer, inbox[1])


@pytest.mark.parametrize(
    "text",
    [
        "https://localhost/a?api_key=hunter2",
        "https://localhost/a?v=1&X-Amz-Signature=hunter2",
        "https://localhost/a?private-token=hunter2&v=1",
        "host=localhost password='a hunter2'",
    ],
)
def test_secrets_in_an_address(text):
    assert ("hunter2" in without_passwords(text), "localhost" in without_passwords(text)) == (False, True)


@pytest.mark.parametrize("login", ["hunter2", "hunter2:x-oauth-basic", "ci:hunter2", "me@lab:hunter2"])
def test_a_repositorys_token_is_never_shown(cli, inbox, tmp_path, monkeypatch, login):
    monkeypatch.setenv("OPSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"http://{login}@127.0.0.1:{free_port()}/a.git"
    answer = cli("run", write("b.yaml", f"source: {{repo: '{address}'}}"), "--notify", inbox[0])
    assert (answer.code, len(inbox[1])) == (2, 1)
    shown = without_passwords(f"could not read Password for '{address}'"), web_address(address, "")
    assert b"hunter2" not in everything(tmp_path, answer, inbox[1], shown)


@pytest.mark.parametrize(
    "command",
    [
        "curl -u ci:hunter2 localhost",
        "fetch --token hunter2",
        "fetch --db-password 'hunter2 too'",
        "curl -H 'Authorization: token hunter2'",
        """curl -d '{"api_key": "hunter2"}'""",
        "git clone https://me@lab:hunter2@localhost/a",
        "git clone https://localhost/a?private_token=hunter2",
    ],
)
def test_secrets_in_a_command(command):
    assert "hunter2" not in redacted(command) + without_secrets(f"+ {command}", (), command)


def test_a_secret_is_masked_in_any_form_and_other_text_stays():
    env = {"DEPLOY_KEY": "first line\nsecond/line", "USE_AUTH": "1", "PWD": str(Path.cwd()), "CC": "clang"}
    output = f"clang: 1 error in {Path.cwd()}; ssh://git@localhost/a: "
    assert without_secrets(output + "first line, second%2Fline", env.items()) == output + "***, ***"
    assert redacted(output) == output
