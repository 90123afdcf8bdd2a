"""What `idle.sh` takes for use. It runs beside real processes, and the test is its clock."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from gpujob.api.facts.idleness import unused_seconds
from tests.inpod.pods import BOOTSTRAP, until

SLEEP = shutil.which("sleep")
# It pauses until the test has a question, and then for long enough to measure.
PAUSE = f'#!/bin/sh\nread -r _ < "$GPUJOB_LAUNCH_STATE/go"; exec {SLEEP} 0.3\n'
SERVER = """
import socket, time
server = socket.create_server(("127.0.0.1", 0))
own = socket.create_connection(server.getsockname())
print(server.getsockname()[1], flush=True)
time.sleep(600)
"""


class Container:
    """As on the local cluster's plain processes, a variable says which processes are its own."""

    def __init__(self, folder):
        self.folder, self._questions, self._processes = folder, 0, []
        os.mkfifo(folder / "go")
        self.program("sleep", PAUSE)
        self._env = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "GPUJOB_CONTAINER_PID": str(os.getpid()),
            "GPUJOB_LAUNCH_STATE": str(folder),
            "GPUJOB_LAUNCH_IDLE_REQUEST": str(folder / "request"),
        }
        # A use is dated to the next look, which this copy takes to be at once.
        script = (
            BOOTSTRAP.with_name("idle.sh").read_text().replace("PAUSE_SECONDS=5", "PAUSE_SECONDS=0")
        )
        script = script.replace("(now - used) / 100", "now - used")  # It answers in hundredths.
        self._watcher = self.start("sh", "-c", script)

    def program(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def start(self, *command, in_container=True):
        env = self._env if in_container else None
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        self._processes.append(subprocess.Popen(command, env=env, **options))
        return self._processes[-1]

    def is_in_use(self):
        self._questions += 1
        (self.folder / "request").write_text(f"{self._questions} 1")
        (self.folder / "go").write_text("\n")
        return unused_seconds(self._watcher.stdout.readline(), self._questions) == 0

    def settle(self):
        until(lambda: not self.is_in_use())

    def end(self, process):
        with suppress(ProcessLookupError), process:
            os.killpg(process.pid, signal.SIGKILL)

    def close(self):
        for process in self._processes:
            self.end(process)


@pytest.fixture
def container(tmp_path):
    container = Container(tmp_path)
    yield container
    container.close()


def test_a_session_a_short_command_and_a_forwarded_connection_are_use(container):
    port = int(container.start(sys.executable, "-c", SERVER).stdout.readline())
    container.settle()
    with socket.create_connection(("127.0.0.1", port)):
        assert container.is_in_use()
    container.settle()

    (container.folder / "used").touch()
    assert container.is_in_use()
    container.settle()

    entered = f"GPUJOB_CONTAINER_PID={os.getpid()} sh -c 'echo open; {SLEEP} 600'; true"
    session = container.start("sh", "-c", entered, in_container=False)
    session.stdout.readline()
    assert [container.is_in_use() for _ in range(3)] == [True] * 3
    container.end(session)
    container.settle()


@pytest.mark.parametrize(
    "work",
    ["while :; do :; done", f"while head -c 99999 /dev/zero > /dev/null; do {SLEEP} 0.1; done"],
)
def test_computing_and_downloading_are_use(container, work):
    container.start(SLEEP, "600")
    container.settle()
    worker = container.start("sh", "-c", work)
    until(lambda: container.is_in_use() and container.is_in_use())  # Starting is not all of it.
    container.end(worker)
    container.settle()


def test_an_open_gpu_is_at_work_unless_nvidia_smi_says_otherwise(container):
    container.start(SLEEP, "600")
    container.program("nvidia-smi", "#!/bin/sh\necho 90\n")
    container.settle()  # It is somebody else's.
    container.program("ls", "#!/bin/sh\necho 'lrwx------ 1 a a 64 Jan 1 00:00 9 -> /dev/nvidia0'\n")
    for reply in "echo 0; echo 10", "echo '[N/A]'", "exit 9", "true":
        container.program("nvidia-smi", f"#!/bin/sh\n{reply}\n")
        assert container.is_in_use(), reply
    container.program("nvidia-smi", "#!/bin/sh\necho 0; echo 0\n")
    container.settle()
