"""The scripts that the ssh plugin runs in the user's image, with little but a shell on the path."""

import shutil
import subprocess

import pytest

from tests.plugins.jobs import Rendered, expand

SHELL = shutil.which("sh")


def path_with(folder, *programs):
    folder.mkdir()
    for program in programs:
        if not (found := shutil.which(program)):
            pytest.skip(f"this machine has no {program}")
        (folder / program).symlink_to(found)
    return {"PATH": str(folder)}


def make_copy(tmp_path, program="mkdir"):
    secret, copy = tmp_path / "secret", tmp_path / "copy"
    (secret / ".ssh").mkdir(parents=True)
    copy.mkdir()
    (secret / ".ssh/id_rsa").write_text(" a \\n $b\n\nlast")
    (secret / ".ssh/config").write_text("Port 1\n")
    (copier,) = Rendered({"mpi": []}).pod("master").init_containers
    _, *words = (expand(word, {}) for word in copier["command"])
    words[3:5] = secret, copy
    env = path_with(tmp_path / "bin", program)
    for _ in range(2):  # The kubelet runs init containers again after a node's reboot.
        subprocess.run([SHELL, *words], env=env, check=True)
    return copy / ".ssh"


@pytest.mark.parametrize("program", ["mkdir", "scp"])
def test_the_copy_is_whole_and_for_its_owner_only(tmp_path, program):
    copy = make_copy(tmp_path, program)
    assert (copy / "id_rsa").read_text() == " a \\n $b\n\nlast\n"
    assert [path.stat().st_mode & 0o777 for path in (copy, copy / "id_rsa")] == [0o700, 0o600]
    keywords = [line.split()[0] for line in (copy / "config").read_text().splitlines()]
    assert keywords == ["Port", "Match", "Match"]


def test_a_file_in_the_users_home_is_kept_and_named(tmp_path):
    copy, own = make_copy(tmp_path), tmp_path / "my home/.ssh"
    (copy / ".home").write_text(f"{own.parent}\n")
    own.mkdir(parents=True)
    (own / "id_rsa").write_text("mine")
    command = [SHELL, copy / ".link", "echo", "a  $b"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ((own / "id_rsa").read_text(), (own / "config").resolve()) == ("mine", copy / "config")
    assert result.stdout == "a  $b\n"
    assert result.stderr == f"{own}/id_rsa is not the job's; set --ssh-key-file-path={own}\n"


@pytest.mark.parametrize(
    ("error", "seconds", "tries"),
    [
        ("ssh: Could not resolve hostname w: Name or service not known", 900, 3),
        ("ssh: connect to host w port 22: Connection refused", 900, 3),
        ("ssh: connect to host w port 22: Connection refused", 0, 1),
        ("root@w: Permission denied (publickey).", 900, 1),
    ],
)
def test_only_a_host_that_does_not_answer_is_waited_for(tmp_path, error, seconds, tries):
    copy = make_copy(tmp_path)
    stand_ins = f"""n=0; sleep() {{ n=$((n + 1)); }}
        ssh() {{ echo >>tries; [ $n = 2 ] || {{ echo '{error}'; return 255; }}; }}
        . "$0" """
    command = [SHELL, "-c", stand_ins, copy / ".wait", "w", "22", str(seconds)]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "tries").read_text() == "\n" * tries
