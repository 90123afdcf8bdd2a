"""Real supervisors in folders, on loopback, with the test as their controller."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpujob import inpod
from gpujob.inpod.launch import FIRST_ORDER_VARIABLE, UID_VARIABLE, Launch
from gpujob.inpod.supervisor import protocol

KEY = b"the job's key"
BOOTSTRAP = Path(inpod.__file__).with_name("bootstrap.py")
_LISTS = ("failures", "survivors", "fenced", "stopped", "warm")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came to that"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Pod:
    def __init__(
        self,
        folder,
        command,
        *,
        port,
        index=0,
        preload=(),
        env=None,
        cwd=None,
        peer_timeout=60,
        **fields,
    ):
        """`fields` are those of its launch."""
        self._peer_timeout = peer_timeout
        self._folder = folder = folder / f"pod-{index}"
        (folder / "orders").mkdir(parents=True)
        (folder / "key").write_bytes(KEY)
        launch = Launch(
            is_supervised=True,
            task="worker",
            pod_index=index,
            is_hub=index == 0,
            hub_host="127.0.0.1",
            hub_port=port,
            key_file=str(folder / "key"),
            order_file=str(folder / "orders/order"),
            termination_log=str(folder / "termination-log"),
            preload=preload,
            state=str(folder),
        )._replace(**fields)
        self._address = launch.hub_host, launch.hub_port
        if launch.member_port:
            self._address = launch.listen_address, launch.member_port
        variables = launch.variables() | {
            FIRST_ORDER_VARIABLE: self.order(0),
            UID_VARIABLE: f"uid-{index}",
        }
        entry = [sys.executable, "-E", "-s", "-S", BOOTSTRAP]
        if launch.code or launch.setup:
            entry = ["sh", BOOTSTRAP.with_suffix(".sh")]
        with (folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*entry, *command],
                env=environment(0) | variables | (env or {}),
                cwd=cwd or folder.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def order(self, attempt, step=protocol.RUN, **more):
        env = [["GPUJOB_ATTEMPT", str(attempt)], *more.pop("env", ())]
        more.setdefault("peer_timeout", self._peer_timeout)
        text = json.dumps({"attempt": attempt, "step": step, "env": env, **more})
        (self._folder / "draft").write_text(text)
        (self._folder / "draft").replace(self._folder / "orders/order")
        return text

    @property
    def log(self):
        return (self._folder / "log").read_text()

    @property
    def termination_message(self):
        file = self._folder / "termination-log"
        return file.read_text() if file.exists() else ""

    def report(self, **request):
        """What it answers a controller, as the hub or on a `member_port`. Nothing if it is away."""
        whole = {"attempt": -1, "joined": 0, "silent": 0} | {name: [] for name in _LISTS}
        with suppress(ConnectionError), socket.create_connection(self._address) as connection:
            question = protocol.signed({"attempt": -1, "question": 1, **request}, KEY)
            connection.sendall(f"{question}\n".encode())
            with connection.makefile() as lines:
                for part in (protocol.verified(line, KEY) for line in lines):
                    lists = {k: whole[k] + part.get(k, []) for k in _LISTS}
                    if "answer" in (whole := whole | part | lists):
                        break
        return whole

    def failures(self, attempt):
        """Those that it reports of that attempt, by pod UID."""
        report = self.report()
        return {f["uid"]: f for f in report["failures"] if report["attempt"] == attempt}

    def end(self):
        self.order(10**6, protocol.EXIT)
        return self.process.wait(60)


def environment(attempt):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {
        "PATH": path,
        "PYTHONUNBUFFERED": "1",
        "LANG": "C.UTF-8",
        "GPUJOB_ATTEMPT": str(attempt),
        "PYTEST_VERSION": "any",  # For collect_garbage_seldom.pth.
    }
