"""Takes apart a command that a warm interpreter can stand in for."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from .protocol import PYTHON

_PLAIN_FLAGS = re.compile(r"-[bBEIOPqsSu]+|-[WX].+")
_FLAGS_WITH_A_VALUE = ("-W", "-X")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")


class PythonCommand(NamedTuple):
    interpreter: list[str]
    """With its flags."""
    is_module: bool
    target: str
    arguments: list[str]

    @property
    def is_torchrun(self) -> bool:
        if self.is_module:
            return self.target in _TORCHRUN_MODULES
        return Path(self.target).name == "torchrun"

    @property
    def script(self) -> Path | None:
        """The user's file that it runs, also through torchrun, as far as the words tell."""
        words = ["-m"] * self.is_module + [self.target]
        words = self.arguments if self.is_torchrun else words
        for at, word in enumerate(words):
            if word.endswith(".py"):
                return Path(word)
            if word in ("-m", "--module") and at + 1 < len(words):
                module = Path(*words[at + 1].split("."))
                return module / "__main__.py" if module.is_dir() else Path(f"{module}.py")
        return None


def parse(command: list[str]) -> PythonCommand | None:
    """Take apart `python script.py`, `python -m module` or `torchrun`. None for any other."""
    if Path(command[0]).name == "torchrun":
        command = _through_its_shebang(command)
    if not command or not PYTHON.fullmatch(Path(command[0]).name):
        return None
    at = 1
    while at < len(command):
        word = command[at]
        if word in _FLAGS_WITH_A_VALUE:
            at += 2
        elif _PLAIN_FLAGS.fullmatch(word):
            at += 1
        elif word == "-m" and at + 1 < len(command):
            return PythonCommand(command[:at], True, command[at + 1], command[at + 2 :])
        elif not word.startswith("-") and (word.endswith(".py") or Path(word).name == "torchrun"):
            return PythonCommand(command[:at], False, word, command[at + 1 :])
        else:
            break
    return None


def _through_its_shebang(command: list[str]) -> list[str]:
    try:
        script = shutil.which(command[0]) or command[0]
        with Path(script).open(errors="replace") as file:
            first = file.readline(4096)
    except OSError:
        return []
    words = first[2:].split() if first.startswith("#!") else []
    if words[:1] == ["/usr/bin/env"]:
        del words[0]
    return [*words, script, *command[1:]] if words else []
