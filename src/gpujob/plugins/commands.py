"""Finds the launchers in a container's command, also behind `env`, `uv run` or `sh -c`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from gpujob.api.model import Object
from gpujob.inpod.launch import command_start
from gpujob.inpod.supervisor.protocol import PYTHON

SCRIPT = "a shell script"
"""Stands for a launcher that cannot be seen from outside."""

# Not shlex, which cannot say where in the text a word stood.
_TOKEN = re.compile(
    r"""\\\n | \#[^\n]*+ | (?P<separator>[;&|()\n])
    | (?P<word>(?: '[^']*+'? | "(?:\\.|[^"\\])*+"? | \$\(\w++\) | \\[^\n] | [^\s;&|()'"\\] )++)""",
    re.VERBOSE | re.DOTALL,
)
_WRAPPER = re.compile(
    r"(\w+=.*|exec|env|nohup|nice|time|timeout|stdbuf|numactl|tini|dumb-init|if|then|else|do|\{"
    r"|(uv|poetry|pdm|pixi|conda|mamba|micromamba) run)( .*)?",
    re.DOTALL,
)
_SHELL = re.compile(r"(ba|da|z|a)?sh")
_LAUNCHERS = {
    ("torchrun",): "torchrun",
    ("-m", "torch.distributed.run"): "torchrun",
    ("-m", "torch.distributed.launch"): "torchrun",
    ("accelerate", "launch"): "accelerate launch",
    ("accelerate-launch",): "accelerate launch",
    ("-m", "accelerate.commands.launch"): "accelerate launch",
    ("deepspeed",): "deepspeed",
    ("ray", "start"): "ray start",
    ("sshd",): "sshd",
}
_LONGEST_NAME = 200


@dataclass(frozen=True)
class _Word:
    text: str
    item: int
    """Which item of the command holds it."""
    end: int | None = None
    """Where it ends in that item, if the item is a shell's text."""


@dataclass(frozen=True)
class LauncherCall:
    """One call of a launcher within a command, with its arguments."""

    launcher: str
    arguments: Sequence[str]
    _last: _Word

    @property
    def target(self) -> str:
        """What it runs, to show in a command that would work."""
        return " ".join(self._split[1])[:_LONGEST_NAME] or "SCRIPT"

    def flag(self, name: str) -> str | None:
        """The word after one of the launcher's own flags, whose `_` may be spelled `-`."""
        own, found = self._split[0], None
        for word, following in zip(own, [*own[1:], ""], strict=False):
            key, equals, value = word.partition("=")
            if key.replace("-", "_") == f"__{name}":
                found = value if equals else following
        return found

    def with_flag(self, command: Sequence[str], flag: str) -> list[str]:
        """The command in which this was found, with a flag right after the launcher's name."""
        edited, item, end = list(command), self._last.item, self._last.end
        if end is None:
            edited.insert(item + 1, flag)
        else:
            edited[item] = f"{edited[item][:end]} {flag}{edited[item][end:]}"
        return edited

    @property
    def _split(self) -> tuple[Sequence[str], Sequence[str]]:
        """The launcher's own arguments, and the script or module that it runs."""
        for at, word in enumerate(self.arguments):
            is_module = word in ("-m", "--module")
            if is_module or word.endswith(".py"):
                return self.arguments[:at], self.arguments[at : at + 1 + is_module]
        return self.arguments, ()


def command_of(container: Object) -> list[str]:
    return [*container.get("command", ()), *container.get("args", ())]


def set_command(container: Object, command: Sequence[str]) -> None:
    """Replace the container's words. One with no `command` keeps its image's entrypoint."""
    field = "command" if container.get("command") else "args"
    container.pop("args", None)
    container[field] = list(command)


def launcher_calls(command: Sequence[str]) -> list[LauncherCall]:
    """The launchers that a command calls, in order. Plain Python counts, as `python`."""
    start = command_start(command)
    return list(_launcher_calls([_Word(text, item) for item, text in enumerate(command)][start:]))


def _launcher_calls(words: list[_Word]) -> Iterator[LauncherCall]:
    names = [word.text if "=" in word.text else word.text.rpartition("/")[2] for word in words]
    is_wrapped = _WRAPPER.fullmatch(" ".join(names[:2]))
    for at, name in enumerate(names if is_wrapped else names[:1]):
        if _SHELL.fullmatch(name):
            yield from _in_shell(words[at:])
            return
        is_python = PYTHON.fullmatch(name)
        start = at + 1 + (names[at + 1 : at + 2] == ["-u"]) if is_python else at
        for end in (start + 1, start + 2):
            if launcher := _LAUNCHERS.get(tuple(names[start:end])):
                yield LauncherCall(launcher, [word.text for word in words[end:]], words[end - 1])
                return
        if is_python or name.endswith(".sh"):
            if names[start : start + 2] != ["-m", "pip"]:
                arguments = [word.text for word in words[at + 1 :]]
                yield LauncherCall("python" if is_python else SCRIPT, arguments, words[at])
            return


def _in_shell(words: list[_Word]) -> Iterator[LauncherCall]:
    """The launchers in the text of `sh -c`. A script that cannot be read counts as `SCRIPT`."""
    own = takewhile(lambda word: not word.text.endswith(".sh"), words)
    flags = (at for at, word in enumerate(own) if re.fullmatch(r"-[a-z]*+(?<=c)", word.text))
    rest = (word for word in words[next(flags, len(words)) :] if not word.text.startswith("-"))
    text = next(rest, None)
    if text is None or text.end is not None:  # A file, or a shell within a shell's text.
        yield LauncherCall(SCRIPT, (), words[0])
        return
    simple: list[_Word] = []
    for token in _TOKEN.finditer(f"{text.text}\n"):
        if token["word"]:
            simple.append(_Word(token["word"].strip("'\""), text.item, token.end()))
        elif token["separator"]:
            yield from _launcher_calls(simple)
            simple = []
    if text.text.rstrip().endswith(('exec "$@"', 'exec "$$@"')):  # A wrapper, then its $0.
        yield from _launcher_calls(words[words.index(text) + 2 :])
