"""The copy of a pod's log, made with Python and with a shell alone."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpujob.inpod.launch import LOG_IS_KEPT, Launch
from gpujob.inpod.supervisor import protocol
from gpujob.sdk.logs.cursor import UNSTAMPED, Cursor
from tests.inpod.pods import BOOTSTRAP

TOOLS = "cat cp date head mkdir mkfifo rm seq sh sleep tail tee touch wc"


class Pod:
    def __init__(self, top, has_python):
        self.top, self.logs, self.has_python = top, top / "logs", has_python
        for folder in "bin", "state":
            (top / folder).mkdir()
        for tool in TOOLS.split():
            (top / "bin" / tool).symlink_to(shutil.which(tool))
        if has_python:
            (top / "bin/python3").symlink_to(sys.executable)

    def start(self, script, **variables):
        launch = Launch(logs=str(self.logs), state=str(self.top / "state"))
        env = {"GPUJOB_TASK": "t", "GPUJOB_INDEX": "1", "GPUJOB_ATTEMPT": "2", "RANK": "5"}
        return subprocess.Popen(
            ["sh", Path(BOOTSTRAP).with_suffix(".sh"), "sh", "-c", script],
            env=env | variables | {"PATH": str(self.top / "bin")} | launch.variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def kept(self):
        """The lines of each file, by its name up to the attempt."""
        found = {}
        for file in self.logs.iterdir():
            lines = [*(cursor := Cursor()).feed(file.read_bytes(), 0), *cursor.finish()]
            assert UNSTAMPED not in {line.time for line in lines}
            found[file.name.rsplit(".", 2)[0]] = [line.text for line in lines]
        return found


@pytest.fixture(params=["python", "shell"])
def pod(tmp_path, request):
    return Pod(tmp_path, request.param == "python")


def test_every_line_is_passed_on_and_kept_up_to_a_crash(pod):
    with pod.start("seq 20000; sleep 0.2; printf 'last words' >&2; kill -9 $$") as process:
        printed = process.stdout.read().splitlines()
    lines = [*map(str, range(1, 20001)), "last words"]
    assert (process.returncode, printed) == (137, [LOG_IS_KEPT, *lines])
    assert pod.kept() == {"t.1.5.2": lines}


def test_a_signal_reaches_the_command_and_its_answer_is_kept(pod):
    script = "trap 'echo saved; exit 3' TERM; echo ready; while :; do sleep 0.05; done"
    with pod.start(script) as process:
        assert [process.stdout.readline() for _ in range(2)][1] == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert (process.stdout.read(), process.wait()) == ("saved\n", 3)
    assert pod.kept() == {"t.1.5.2": ["ready", "saved"]}


def test_a_signal_in_the_commands_first_moment_reaches_it(pod):
    with pod.start("trap 'exit 5' TERM; kill $PPID; sleep 30 >&- 2>&- & wait") as process:
        assert process.wait() == 5


def test_the_command_gets_the_users_variables_whatever_their_names(pod):
    names = ["rank", "file", "spool", "tee", "status"]
    script = "echo " + " ".join(f"${name}" for name in names)
    with pod.start(script, **dict(zip(names, names, strict=True))) as process:
        assert process.stdout.read().splitlines()[1].split() == names


def test_a_volume_that_takes_nothing_stops_nothing(pod):
    pod.logs.write_text("not a folder")
    with pod.start("seq 200000") as process:
        assert len(process.stdout.readlines()) == 200_001
    assert process.returncode == 0


def test_a_hung_volume_makes_no_line_wait_and_what_it_missed_is_noted(tmp_path, monkeypatch):
    from gpujob.inpod import log_copy

    monkeypatch.setattr(log_copy, "MOST_WAITING", 100)
    os.mkfifo(tmp_path / "log")  # Opening it hangs until there is a reader.
    files = log_copy.Files(str(tmp_path))
    for _ in range(12):
        files.append("log", b"123456789\n")
    reader = os.open(tmp_path / "log", os.O_RDWR)
    files.close("log")
    kept = os.read(reader, 1000)
    os.close(reader)
    assert kept.startswith(b"123456789\n" * 10)
    assert b"20 bytes are missing" in kept


def test_each_attempt_in_place_has_a_file_under_the_rank_that_it_had(tmp_path):
    pod = Pod(tmp_path, has_python=True)
    second = protocol.mark({"attempt": 3, "started": True})
    moved = protocol.mark({"attempt": 4, "started": True, "place": ["t", 0], "rank": "4"})
    script = f"printf 'a\\r10%%\\r20%%'; echo '{second}'; echo b; echo '{moved}'; echo c"
    with pod.start(script) as process:
        process.stdout.read()
    assert pod.kept() == {"t.1.5.2": ["20%"], "t.1.5.3": [second, "b"], "t.0.4.4": [moved, "c"]}
