"""Turns a fork of the standby into what a cold start of Python would have been."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from .python_command import PythonCommand

# Without it, asking PyTorch whether there is a GPU starts CUDA.
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_READ_BY_C = ("OMP_NUM_THREADS", "LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")


class Imports:
    """What was imported ahead, and the variables that it looked at, such as `RANK`."""

    def __init__(self) -> None:
        self._env = dict(os.environ)
        self._env_afterwards = self._env
        self._read = set(_READ_BY_C)

    def load(self, modules: Sequence[str], also: Sequence[str]) -> None:
        plain: Any = type(os.environ)
        read, listed = self._read, set[str]()

        class Watched(plain):  # type: ignore[misc]
            def __iter__(self) -> Iterator[str]:
                listed.update(super().__iter__())  # A copy of them all depends on none.
                yield from super().__iter__()

            def __getitem__(self, name: str) -> Any:
                if name not in listed:
                    read.add(name)
                listed.discard(name)
                return super().__getitem__(name)

        os.environ.setdefault(_ASK_NVML, "1")
        os.environ.__class__ = Watched
        try:
            for name in modules:
                importlib.import_module(name)
            for name in also:
                with suppress(ImportError):
                    importlib.import_module(name)
        finally:
            os.environ.__class__ = plain
            if _ASK_NVML not in self._env:
                os.environ.pop(_ASK_NVML, None)
        self._env_afterwards = dict(os.environ)

    def hold_for(self, env: Mapping[str, str]) -> bool:
        """Whether importing with these variables would have come out the same."""
        return all(
            env.get(name) in (self._env.get(name), self._env_afterwards.get(name))
            for name in self._read
        )

    def adopt(self, env: Mapping[str, str]) -> None:
        """What an import has set stays, as it would have been set again."""
        for name in self._env.keys() - env.keys():
            os.environ.pop(name, None)
        os.environ.update({k: v for k, v in env.items() if self._env.get(k) != v})


def first_path_entry(command: PythonCommand) -> str:
    return str(Path.cwd() if command.is_module else Path(command.target).resolve().parent)


def flush() -> None:
    """Or what is buffered would be written once by each fork."""
    sys.stdout.flush()
    sys.stderr.flush()


def tell_hook(role: str) -> None:
    """Stacks and `spec.stop` go to ranks alone, and the hook says which those are."""
    if hook := sys.modules.get("gpujob_hook"):
        hook.begin(role)


def become(command: PythonCommand) -> None:
    """Run the script as `__main__`. Python's own ending follows, with its exit code."""
    words = [*command.interpreter, *["-m"] * command.is_module, command.target, *command.arguments]
    if not command.is_module and not os.access(command.target, os.R_OK):
        os.execvp(words[0], words)  # For Python's own complaint.
    _reseed()
    tell_hook("started")
    importlib.invalidate_caches()
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = first_path_entry(command)
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = words
    sys.argv = ["-m" if command.is_module else command.target, *command.arguments]
    try:
        if command.is_module:
            runpy._run_module_as_main(command.target)  # type: ignore[attr-defined]  # As -m does.
        else:
            path = os.path.join(Path.cwd(), command.target)  # noqa: PTH118  # It keeps a "./".
            names = vars(sys.modules["__main__"])
            loader = SourceFileLoader("__main__", path)
            names.update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), names)
    except SystemExit:
        raise
    except BaseException as error:
        # Shown without our frames. It is raised on in silence, for the exit code.
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.excepthook = lambda *_: None
        raise


def _reseed() -> None:
    """Forks must not all draw the same numbers. `random` sees to that itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
