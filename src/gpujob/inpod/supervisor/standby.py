"""The warm standby: an interpreter that imports ahead, runs nothing itself, and forks each attempt.

For each request it answers with the new process's id, and later with its exit code. It exits when
it cannot serve, and the supervisor then starts the command some other way.
"""

from __future__ import annotations

import gc
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from . import python_command, torchrun
from .warm import Imports, become, first_path_entry, flush, tell_hook


def main(descriptor: int, preload: list[str]) -> None:
    """Returns, or raises, only in a fork: when the user's script does."""
    sys.path.pop()  # Where this package was found.
    tell_hook("idle")
    command = sys.argv[1:]
    parsed = python_command.parse(command)
    if parsed is None:
        os._exit(1)
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    imports = _import(parsed, preload)
    request = _serve(channel, command, parsed, imports)
    os.setsid()
    os.chdir(request["folder"])
    imports.adopt(request["env"])
    if parsed.is_torchrun:
        torchrun.run(parsed, imports)
    else:
        become(parsed)


def _import(parsed: python_command.PythonCommand, preload: list[str]) -> Imports:
    if sys.path[:1] == [""]:  # Under -I and -P, Python adds no such entry.
        sys.path[0] = first_path_entry(parsed)
    sys.argv = [parsed.target, *parsed.arguments]
    imports = Imports()
    try:
        imports.load(preload, also=torchrun.helpful_modules(parsed, preload))
    except Exception as error:
        _give_up(f"importing it raised {error!r}")
    if threading.active_count() > 1:
        _give_up("importing it starts a thread, which a fork would lose")
    if _has_started_cuda():
        _give_up("importing it starts CUDA, which a fork could not use")
    torchrun.connect_without_backoff()
    torchrun.keep_the_first_models_group()
    flush()
    gc.freeze()  # Or each fork's collector would copy all these pages.
    return imports


def _serve(
    channel: socket.socket,
    command: list[str],
    parsed: python_command.PythonCommand,
    imports: Imports,
) -> dict[str, Any]:
    with channel, channel.makefile("rb") as requests:
        for line in requests:
            request: dict[str, Any] = json.loads(line)
            env = request["env"]
            env = torchrun.as_its_workers_start(parsed, env) if parsed.is_torchrun else env
            if request["command"] != command or not imports.hold_for(env):
                break
            if not (pid := os.fork()):
                return request
            channel.sendall(b"%d\n" % pid)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            channel.sendall(b"%d\n" % (128 - code if code < 0 else code))
    os._exit(0)


def _has_started_cuda() -> bool:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if str(descriptor.readlink()) in ("/dev/nvidia-uvm", "/dev/kfd"):
                return True
    return False


def _give_up(reason: str) -> NoReturn:
    print(f"gpujob: starting cold, without `preload`: {reason}", file=sys.stderr, flush=True)
    os._exit(1)
