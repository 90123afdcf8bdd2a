"""Real supervisors in folders, on loopback, with the test as their controller."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from gpujob import inpod
from gpujob.inpod.launch import FIRST_ORDER_VARIABLE, UID_VARIABLE, Launch
from gpujob.inpod.supervisor import protocol

KEY = b"the job's key"
BOOTSTRAP = Path(inpod.__file__).with_name("bootstrap.py")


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
        **fields,
    ):
        """`fields` are those of its launch."""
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
        text = json.dumps({"attempt": attempt, "step": step, "env": env, **more})
        (self._folder / "draft").write_text(text)
        (self._folder / "draft").replace(self._folder / "orders/order")
        return text

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def failures(self, attempt):
        """Those that it has reported, as the hub."""
        reports = filter(None, (protocol.verified(line, KEY) for line in self.log.splitlines()))
        return {f["uid"]: f for r in reports if r["attempt"] == attempt for f in r["failures"]}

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
    }
