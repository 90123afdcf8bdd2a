"""Stock ssh and its relatives, and the block of their config."""

import codecs
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest

import gpujob
from gpujob.sdk.remote.ssh.host import SshHost, with_include
from gpujob.sdk.remote.ssh.sftp import SftpServer
from gpujob.sdk.remote.user_shell import shell_command
from tests.sdk.remote.ssh_session import EXPECTED, SESSION, needs_ssh
from tests.support.commands import environment, eventually

INCLUDE = b"Include ~/.ssh/gpujob/*.conf"
MINE = "User me\nHost other\n  HostName other.example\nHost *\n  ProxyJump gate\n  LogLevel INFO"


def host(*files, context="here", name="box"):
    config = SimpleNamespace(files=files or (Path("/kubeconfig"),), context=context)
    return SshHost(config, SimpleNamespace(name=name, namespace="team"), 1, None)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@needs_ssh
@pytest.mark.slow
@pytest.mark.sandbox("ports of its own")
def test_stock_tools_reach_a_rank(user, client, folder, tmp_path):
    code, setup = folder({"sent.txt": "sent\n"}), "export FROM_SETUP=exported"
    command = ["sh", "-c", "echo ready; exec sleep 600"]
    client.submit(gpujob.job(command, name="box", code=code, setup=setup))
    eventually(lambda: "ready" in user.gpujob("logs", "box").stdout)
    env = environment(user.kubeconfig) | {"WHERE": ""}
    result = subprocess.run(
        ["sh", "-ec", SESSION], env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    )
    assert (result.stdout.splitlines(), result.returncode) == (EXPECTED, 0)


@needs_ssh
def test_the_command_exits_as_the_session_does(user, client, capfd):
    job = client.submit(gpujob.job(["sleep", "600"], name="box", replicas=2))
    client.wait(job, until="Running")
    words = ["sh", "-c", 'echo "$0 $GPUJOB_INDEX"; exit 7', "two  words"]
    assert client.ssh("box", words, rank=1) == 7
    assert capfd.readouterr() == ("two  words 1\n", "")
    assert "box has no rank 2" in user.gpujob("ssh", "box", "--rank=2").stderr


@pytest.mark.parametrize("command", ["echo $((1 + 1)) | cat", ["echo $((2))"], ["echo", "2"]])
def test_one_word_is_shell_text(command):
    env = {"PATH": os.environ["PATH"], "SHELL": "/no/such/shell"}
    assert subprocess.check_output(shell_command(command), env=env) == b"2\n"


def test_no_request_of_sftp_reaches_this_machines_files():
    inherited = {
        name
        for name, member in vars(asyncssh.SFTPServer).items()
        if inspect.isfunction(member) and name not in vars(SftpServer) and not name.startswith("_")
    }
    touch_no_file = {"convert_attrs", "format_longname", "map_path", "reverse_map_path"}
    assert inherited - touch_no_file == {"open56", "lock", "unlock"}  # Not in version 3 of SFTP.


@needs_ssh
@pytest.mark.parametrize("odd", ["two words", 'it\'s "%h" 100% #1', "$(false) ${HOME} `x`;\\ é\\"])
def test_names_reach_the_proxy_as_they_are(odd, tmp_path, monkeypatch):
    program = tmp_path / odd
    record = (
        "import json, os, sys; json.dump([os.environ['KUBECONFIG'], *sys.argv[1:]], sys.stderr)"
    )
    program.write_text(f"#!{sys.executable} -S\n{record}; print(file=sys.stderr, flush=True)")
    program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    (tmp_path / "config").write_text(host(Path("/", odd), Path("/b"), context=odd).block())
    said = subprocess.run(["ssh", "-F", tmp_path / "config", "box"], capture_output=True).stderr
    [line] = (line for line in said.splitlines() if line.startswith(b"["))
    assert json.loads(line) == [
        *(f"/{odd}:/b", "-P", "-m", "gpujob", "ssh", "box", "--stdio"),
        *("--rank=1", "--namespace=team", f"--context={odd}"),
    ]


def test_a_name_cannot_add_a_line_to_the_config():
    with pytest.raises(gpujob.JobError, match="control character"):
        host(context="a\nHost *").block()


@needs_ssh
def test_saving_changes_nothing_for_other_hosts(home):
    def settings(name):
        command = ["ssh", "-G", "-F", home / ".ssh/config", name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    (home / ".ssh").mkdir()
    (dotfile := home / "dotfile").write_text(MINE)
    dotfile.chmod(0o640)
    (home / ".ssh/config").symlink_to(dotfile)
    before = settings("other")
    for each in host(context="old"), host(name="second"), host():
        each.save()
    assert settings("other") == before
    assert "--context=here" in settings("box")
    assert "proxyjump" not in settings("box")
    assert dotfile.read_bytes() == INCLUDE + b"\n" + MINE.encode()
    assert dotfile.stat().st_mode & 0o777 == 0o640


@needs_ssh
def test_a_host_that_a_pattern_in_an_included_file_names_is_not_hidden(home):
    (home / ".ssh").mkdir()
    (home / "more").write_text("Host bo*\n  HostName %h.example\nHost *\n  ControlPath /%C-%h\n")
    (home / ".ssh/config").write_text(f'Include "{home}/more"\n')
    with pytest.raises(gpujob.JobError, match="has a Host box already"):
        host().save()
    host(name="train").save()


def test_a_first_config_is_private(home):
    host().save()
    modes = {path.name: path.stat().st_mode & 0o777 for path in home.rglob("*")}
    assert modes == {".ssh": 0o700, "gpujob": 0o700, "config": 0o600, "box.conf": 0o600}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"# caf\xe9\r\nHost boxes # box\r\n", INCLUDE + b"\r\n# caf\xe9\r\nHost boxes # box\r\n"),
        (codecs.BOM_UTF8 + b"Host a", codecs.BOM_UTF8 + INCLUDE + b"\nHost a"),
        (b"# mine\n  " + INCLUDE + b"\r\n", b"# mine\n  " + INCLUDE + b"\r\n"),
        (b"Host a\n" + INCLUDE, INCLUDE + b"\nHost a\n" + INCLUDE),
        (b"#" + INCLUDE, INCLUDE + b"\n#" + INCLUDE),
    ],
)
def test_every_byte_of_the_config_stays(old, new):
    assert with_include(old, "box") == new


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (b"Host box", "has a Host box already"),
        (b'\thOST = a "box"\r\n', "has a Host box already"),
        ("Host a".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_config_that_cannot_take_the_job_is_left_alone(home, config, problem):
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_bytes(config)
    with pytest.raises(gpujob.JobError, match=problem):
        host().save()
    assert [path.read_bytes() for path in (home / ".ssh").iterdir()] == [config]
