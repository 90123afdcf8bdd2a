"""Turns a fork of the standby into what a cold start of Python would have been."""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import TracebackType
from typing import NoReturn

from .preload import Preload
from .python_command import PythonCommand


def first_path_entry(command: PythonCommand) -> str:
    """The folder that Python would put first in `sys.path`."""
    return str(Path.cwd() if command.is_module else Path(command.target).resolve().parent)


def flush() -> None:
    """Write out what is buffered, or each fork would write it again."""
    sys.stdout.flush()
    sys.stderr.flush()


def tell_hook(role: str) -> None:
    """Tell the hook what this process is, so that only ranks are asked for stacks or stopped."""
    if hook := sys.modules.get("gpujob_hook"):
        hook.begin(role)


def become(command: PythonCommand, preload: Preload | None = None) -> None:
    """Run the script as `__main__`. Python's own ending follows, with its exit code.

    With `preload`, the script's imports are checked against those that were made ahead.
    """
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
    env, folder = dict(os.environ), Path.cwd()

    def start_cold(reason: str) -> NoReturn:
        flush()
        os.write(2, f"gpujob: starting the script again, without `preload`: {reason}\n".encode())
        os.chdir(folder)
        os.execvpe(words[0], words, env)

    if preload:
        preload.guard(start_cold)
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
        _hide_our_frames(error)
        if command.is_torchrun and type(error).__name__ == "SignalException":
            error.with_traceback(None)  # It was told to stop, as at each restart with new code.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.excepthook = lambda *_: None
        raise


def _hide_our_frames(error: BaseException) -> None:
    """Take the supervisor's frames out of an error's traceback, and those of its causes."""
    errors = [error]
    for each in errors:
        steps, step = [], each.__traceback__
        while step:
            steps.append(step)
            step = step.tb_next
        kept = None
        for step in reversed(steps):
            if step.tb_frame.f_globals.get("__package__") != __package__:
                kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
        each.with_traceback(kept)
        errors += [e for e in (each.__cause__, each.__context__) if e and e not in errors]


def _reseed() -> None:
    """Give this fork random seeds of its own. `random` does that by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
