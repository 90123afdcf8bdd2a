"""The command that was meant by a word that is none."""

from collections.abc import Collection
from difflib import get_close_matches

_ELSEWHERE = {
    "list": "get ls ps jobs queue squeue",
    "describe": "status show info inspect",
    "suspend": "stop pause hold",
    "resume": "start continue unpause",
    "terminate": "cancel kill abort scancel",
    "delete": "rm remove",
    "run": "submit launch create apply sbatch",
    "logs": "attach tail",
    "exec": "ssh shell",
    "cp": "copy",
    "--help": "help",
    "--version": "version",
}
_MEANT = {word: command for command, words in _ELSEWHERE.items() for word in words.split()}
_DESTRUCTIVE = ("restart", "terminate", "complete", "scale", "delete")


def meant(word: str, commands: Collection[str]) -> str | None:
    """The command that other tools call by this word, or that is spelt like it.

    One that ends work is suggested only for a very close spelling.
    """
    word = word.lower()
    harmless = [command for command in commands if command not in _DESTRUCTIVE]
    near = get_close_matches(word, commands, cutoff=0.8) or get_close_matches(
        word, harmless, cutoff=0.7
    )
    return _MEANT.get(word) or next(iter(near), None)
