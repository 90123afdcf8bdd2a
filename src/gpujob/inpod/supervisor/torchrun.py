"""What a warm start needs of PyTorch. The real torchrun runs, and its workers are forks too."""

from __future__ import annotations

import atexit
import importlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from . import python_command
from .hints import Hints
from .preload import Preload, apply, differences
from .python_command import PythonCommand
from .warm import become, flush

LAUNCHER_MODULE = "torch.distributed.launcher.api"
LATE_MODULE = "torch._dynamo"
"""The first optimizer imports it, which takes about as long as `torch` itself."""

_HANDLER = "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler"
_AGENT = "torch.distributed.elastic.agent.server.api"
_RENDEZVOUS = "torch.distributed.elastic.rendezvous.static_tcp_rendezvous"
_STORE_MAKERS = ("torch.distributed.rendezvous", _RENDEZVOUS)
_WORKERS_FLAG = re.compile(r"(?:^| )--nproc[-_]per[-_]node[= ](\S+)")
_MOST_WORKERS = 16  # When torchrun is to count the GPUs. Any further ones start cold.
_STORE_PATIENCE_SECONDS = 2
_STORE_POLL_SECONDS = 0.005


def as_its_workers_start(
    command: PythonCommand, env: dict[str, str], hints: Hints
) -> dict[str, str]:
    """Add the OMP_NUM_THREADS that torchrun gives its workers. OpenMP reads it on import."""
    has_several = command.is_torchrun and _workers(command, env, hints) != 1
    return {"OMP_NUM_THREADS": "1", **env} if has_several else env


def connect_without_backoff() -> None:
    """Make ranks poll for rank 0's store. One that is refused would pause for up to 1 s."""
    if LAUNCHER_MODULE in sys.modules:
        with suppress(ImportError):
            importlib.import_module(_RENDEZVOUS)  # torchrun imports it only when it needs it.
    for module in filter(None, map(sys.modules.get, _STORE_MAKERS)):
        if store := getattr(module, "TCPStore", None):
            module.TCPStore = _patient(store)  # type: ignore[attr-defined]


def keep_the_first_models_group() -> None:
    """Keep the first DistributedDataParallel's process group alive, as a cold start does.

    There it is an accident: it imports `_dynamo`, and the group becomes a default argument. With
    that imported ahead, the model would free the group while it holds the GIL, for which one of
    Gloo's threads may be waiting. The rank would then hang after its last line.
    """
    modules = sys.modules.get("torch.nn.modules.module")
    register = getattr(modules, "register_module_module_registration_hook", None)
    if not (register and "torch._dynamo" in sys.modules):
        return
    wrapper, kept = sys.modules["torch.nn.parallel"].DistributedDataParallel, list[object]()

    def keep(owner: object, *_: object) -> None:
        if not kept and isinstance(owner, wrapper):
            kept.append(getattr(owner, "process_group", None))

    register(keep)


def run(command: PythonCommand, preload: Preload) -> None:
    """Run torchrun. Its workers are forked now, before it has a thread, and wait."""
    spares: list[tuple[int, int]] = []
    for _ in range(_workers(command, dict(os.environ), preload.hints)):
        theirs, ours = os.pipe()
        if not (pid := os.fork()):
            for descriptor in (ours, *(pipe for _, pipe in spares)):
                os.close(descriptor)
            return _work(theirs, preload)
        os.close(theirs)
        spares.append((pid, ours))
    with suppress(ImportError, AttributeError):  # Another version of PyTorch starts them cold.
        handler = importlib.import_module(_HANDLER).SubprocessHandler
        _hand_out(handler, spares, command, _wake_at_last_exit(importlib.import_module(_AGENT)))
    # What the standby imported needs no finalizing here, and PyTorch's operators would take long.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    try:
        return become(command)
    except Exception:
        # The job waits for this exit, and tearing PyTorch down would only delay it.
        atexit._run_exitfuncs()
        flush()
        os._exit(1)


def _workers(command: PythonCommand, env: dict[str, str], hints: Hints) -> int:
    """How many workers to expect. Where torchrun counts devices, the first attempt has to guess."""
    flag = _WORKERS_FLAG.search(" ".join(command.arguments))
    count = flag[1] if flag else env.get("PET_NPROC_PER_NODE", "1")
    return int(count) if count.isdecimal() else hints.worker_count() or _MOST_WORKERS


def _work(pipe: int, preload: Preload) -> None:
    """In a spare fork: become the worker that torchrun describes, or exit if it needs none."""
    with os.fdopen(pipe, "rb") as file:
        request = file.read()
    if not request:
        os._exit(0)
    words, env, outputs = json.loads(request)
    for descriptor, path in enumerate(outputs, start=1):
        if path:
            output = os.open(path, os.O_WRONLY)
            os.dup2(output, descriptor)
            os.close(output)
    if env.get("LOCAL_RANK") == "0":
        preload.hints.add_worker_count(int(env["LOCAL_WORLD_SIZE"]))
    command = python_command.parse(words)
    if command is None or not preload.fits(env) or not _is_unbuffered():
        os.execvpe(words[0], words, env)
    apply(differences(os.environ, env))
    become(command, preload)


def _is_unbuffered() -> bool:
    """Whether output is unbuffered, as it is in a worker that torchrun starts with -u."""
    return bool(getattr(sys.stdout, "write_through", False))


def _wake_at_last_exit(agent: Any) -> Callable[[int], None]:
    """End torchrun's sleep between two looks at its workers when the last of them exits.

    Not when the first does, which would leave the others less time than a cold start gives them.
    It returns the function that adds a worker.
    """
    running: set[int] = set()
    have_exited = threading.Event()

    def watch(pid: int) -> None:
        with suppress(ChildProcessError):  # torchrun has seen it first.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        running.remove(pid)
        if not running:
            have_exited.set()

    def add(pid: int) -> None:
        running.add(pid)
        threading.Thread(target=watch, args=[pid], daemon=True).start()

    def sleep(seconds: float) -> None:
        have_exited.wait(seconds)
        have_exited.clear()

    agent.time = SimpleNamespace(**{**vars(time), "sleep": sleep})
    return add


def _hand_out(
    handler: Any,
    spares: list[tuple[int, int]],
    command: PythonCommand,
    started: Callable[[int], None],
) -> None:
    """Make torchrun use the spare forks, where it would start a new Python."""
    cold = handler._popen

    def popen(self: Any, args: tuple[str, ...], env: dict[str, str]) -> Any:
        if not spares or args[:2] != (sys.executable, "-u") or command.interpreter[1:]:
            return cold(self, args, env)
        pid, pipe = spares.pop()
        os.setpgid(pid, pid)  # torchrun signals a worker's whole group.
        outputs = [file and file.name for file in (self._stdout, self._stderr)]
        with os.fdopen(pipe, "w") as file:
            json.dump([args, env, outputs], file)
        started(pid)
        return _Forked(args, pid)

    handler._popen = popen


class _Forked(subprocess.Popen):  # type: ignore[type-arg]
    """A `Popen` for a child that exists already."""

    def __init__(self, args: tuple[str, ...], pid: int) -> None:
        self._forked = pid
        super().__init__(args)

    def _execute_child(self, *_: object, **__: object) -> None:
        self.pid, self._child_created = self._forked, True


def _patient(store: Any) -> Any:
    def make(*args: Any, **named: Any) -> Any:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), args), **named)
        if not given.get("is_master") and given.get("port"):
            _await_listener(given["host_name"], given["port"])
        return store(*args, **named)

    return make


def _await_listener(host: str, port: int) -> None:
    deadline = time.monotonic() + _STORE_PATIENCE_SECONDS
    with suppress(OSError):  # Anything but a refusal is PyTorch's to handle.
        address = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0]), port
        while time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.create_connection(address, 1):
                return
            time.sleep(_STORE_POLL_SECONDS)
