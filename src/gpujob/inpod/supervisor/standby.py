"""The warm standby: an interpreter that imports ahead, runs nothing itself, and forks each attempt.

It writes a 0 once it is ready. For each request it then answers with the new process's id, and
later with its exit code. It exits when it cannot serve, and the supervisor starts another standby,
or the command itself.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import random
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NoReturn

from . import python_command, terminal, torchrun
from .hints import Hints
from .preload import Preload, apply, differences
from .warm import become, first_path_entry, flush, tell_hook

_GPU_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")


def main(descriptor: int, modules: list[str], hints_file: str, is_spare: bool) -> None:
    """Import ahead, and serve requests. It returns or raises only in a fork, as the script does."""
    sys.path.pop()  # Where this package was found.
    tell_hook("idle")
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    standby = _Standby(sys.argv[1:], modules, Hints(Path(hints_file)))
    if is_spare:
        standby.import_late_module_now()
    request = standby.serve(channel)
    os.setsid()
    terminal.take()
    os.chdir(request["folder"])
    apply(differences(os.environ, request["env"]))
    if standby.command.is_torchrun:
        torchrun.run(standby.command, standby.preload)
    else:
        become(standby.command, standby.preload)


class _Standby:
    def __init__(self, words: list[str], modules: list[str], hints: Hints) -> None:
        self._words, self._hints = words, hints
        self.command = command = python_command.parse(words) or os._exit(1)
        if sys.path[:1] == [""]:  # Under -I and -P, Python adds no such entry.
            sys.path[0] = first_path_entry(command)
        sys.argv = [command.target, *command.arguments]
        modules = [name for name in modules if name != torchrun.LATE_MODULE]
        self._wants_late = "torch" in modules and not hints.is_ruled_out(torchrun.LATE_MODULE)
        modules += [torchrun.LAUNCHER_MODULE] * command.is_torchrun
        self._packages = list(dict.fromkeys(name.partition(".")[0] for name in modules))
        self._plan = hints.plan(self._packages, command.script)
        if self._plan is None:
            _give_up("the script imports it with other settings each time")
        self.preload = Preload(hints, self._packages)
        if problem := _try_import(lambda: self.preload.load(modules, self._plan or {})):
            _give_up(problem)
        torchrun.connect_without_backoff()

    def import_late_module_now(self) -> None:
        """Make the late import before any fork, since a spare's first attempt is the urgent one."""
        if not (self._wants_late and self._plan):
            return
        self._wants_late = False
        if problem := _try_import(lambda: self.preload.load_late(torchrun.LATE_MODULE)):
            _give_up(problem)
        self.preload.is_late_import_untried = True
        torchrun.keep_the_first_models_group()

    def serve(self, channel: socket.socket) -> dict[str, Any]:
        """Fork for each request. It returns only in the fork, with that request."""
        with channel, channel.makefile("rb") as requests:
            channel.sendall(b"0\n")
            for line in requests:
                request: dict[str, Any] = json.loads(line)
                if not self._can_serve(request):
                    break
                flush()
                gc.freeze()  # Or each fork's collector would copy all these pages.
                if not (pid := os.fork()):
                    return request
                self.preload.is_late_import_untried = False
                channel.sendall(b"%d\n" % pid)
                if not self._wait(pid, channel):
                    break
        os._exit(0)

    def _can_serve(self, request: dict[str, Any]) -> bool:
        if folders := request["new_code_in"]:
            if _imports_from(folders):
                return False
            self.preload.is_late_import_untried = True
        if not self.preload.late_import_fits():
            self._hints.rule_out(torchrun.LATE_MODULE)
            return False
        env = torchrun.as_its_workers_start(self.command, request["env"], self._hints)
        return (
            request["command"] == self._words
            and self.preload.fits(env)
            and self._hints.plan(self._packages, self.command.script) == self._plan
        )

    def _wait(self, pid: int, channel: socket.socket) -> bool:
        """Report the fork's end, and say whether this standby can go on.

        The late import is made beside the first fork and not before it. That fork so imports for
        itself, and shows whether the script sets a variable which the import reads.
        """

        def report() -> None:
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            channel.sendall(b"%d\n" % (128 - code if code < 0 else code))

        if not (self._wants_late and self._plan):
            report()
            return True
        self._wants_late = False
        reporter = threading.Thread(target=report)
        reporter.start()

        def load() -> None:
            try:
                self.preload.load_late(torchrun.LATE_MODULE)
            finally:
                reporter.join()

        if _try_import(load):
            self._hints.rule_out(torchrun.LATE_MODULE)
            return False
        torchrun.keep_the_first_models_group()
        return True


def _imports_from(folders: list[str]) -> bool:
    """Whether a module that is imported came from the user's code, or would come from it now."""
    tops = tuple(f"{form(folder)}/" for folder in folders for form in (str, os.path.realpath))

    def is_users(path: object) -> bool:
        is_installed = {"site-packages", "dist-packages"} & {*str(path).split("/")}
        return f"{path}/".startswith(tops) and not is_installed

    if any(
        is_users(getattr(each, "__dict__", {}).get("__file__")) for each in sys.modules.values()
    ):
        return True
    importlib.invalidate_caches()
    own_path = [entry for entry in sys.path if is_users(Path(entry).absolute())]
    names = (name for name in sys.modules if name.isidentifier() and name != "__main__")
    return any((spec := PathFinder.find_spec(name, own_path)) and spec.origin for name in names)


def _try_import(load: Callable[[], None]) -> str:
    """Import, and say why a fork would not be the same as a cold start, if so."""
    opened, seed, seeds = _open_files(), random.seed, list[object]()
    random.seed = lambda *given, **named: seeds.append(seed(*given, **named))
    try:
        load()
    except Exception as error:
        return f"importing it raised {error!r}"
    finally:
        random.seed = seed
    if threading.active_count() > 1:
        return "importing it starts a thread, which a fork would lose"
    for file in sorted(_open_files() - opened):
        if file in _GPU_DEVICES:
            return "importing it starts CUDA, which a fork could not use"
        if file.startswith(("/", "socket:")) and not file.startswith(("/dev/", "/proc/", "/sys/")):
            return f"importing it opens {file}, which all forks would share"
    if seeds or _is_seeded():
        return "importing it sets a random seed, which a fork would lose"
    return ""


def _is_seeded() -> bool:
    """Whether an import has set NumPy's or PyTorch's seed.

    NumPy forgets its own seed when it is given one, and PyTorch's own has 64 bits.
    """
    with suppress(KeyError, AttributeError):
        if sys.modules["numpy.random"].mtrand._rand._bit_generator._seed_seq is None:
            return True
    return "torch" in sys.modules and bool(sys.modules["torch"].initial_seed() < 2**32)


def _open_files() -> set[str]:
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(str(descriptor.readlink()))
    return found


def _give_up(reason: str) -> NoReturn:
    print(f"gpujob: starting cold, without `preload`: {reason}", file=sys.stderr, flush=True)
    os._exit(1)
