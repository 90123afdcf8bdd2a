"""Which of a folder's files are sent: git's rules, and then those of `.gpujobignore`."""

import codecs
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec, PathSpec, RegexPattern

_NEVER_SENT = (".git", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_TRAILING_SPACES = re.compile(r"(?<!\\)((?:\\\\)*) +$")
_LONE_RETURN = re.compile(rb"\r[^\r\n\]]")  # `Icon\r` and `Icon[\r]` name a file of macOS.
_GROUP_NAME = re.compile(r"\(\?P<\w+>")  # One expression may not repeat it.
# Git has these in brackets, and pathspec does not.
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "A-Za-z", "alnum": "0-9A-Za-z"}
# pathspec lets a pattern match everything below what it names, but git judges each entry alone.
# So patterns and paths both end in a step that no name can hold, which says what the entry is.
_FOLDER, _FILE, _EITHER = "/\0d", "/\0f", "/\0?"


@dataclass(frozen=True)
class _RuleFile:
    folder: str
    """Where its patterns start from, with a slash at the end."""
    spec: "PathSpec[RegexPattern]"
    any_pattern: re.Pattern[str]
    """All of them at once. Most entries match none, and this finds that out much sooner."""


@dataclass(frozen=True)
class _Rules:
    """Those in force in one folder. In each tuple the first file with an opinion decides."""

    ours: tuple[_RuleFile, ...] = ()
    gits: tuple[_RuleFile, ...] = ()

    def entering(self, folder: Path) -> "_Rules":
        gits = self.gits
        if os.path.lexists(folder / ".git"):  # No rule of git's reaches into another repository.
            gits = _read(folder, ".git/info/exclude") + _users_rules(folder)
        ours = _read(folder, ".gpujobignore") + self.ours
        return replace(self, ours=ours, gits=_read(folder, ".gitignore") + gits)

    def ignore(self, path: str, *, is_folder: bool) -> bool:
        for file in (*self.ours, *self.gits):
            entry = _bytewise(path.removeprefix(file.folder)) + (_FOLDER if is_folder else _FILE)
            if file.any_pattern.match(entry):
                return file.spec.match_file(entry)
        return False


def walk(root: Path) -> Iterator[os.DirEntry[str]]:
    """Each entry to send, by name, and a folder before what is in it. No link is followed."""
    return _walk(root, _rules_above(root))


def _walk(folder: Path, outer: _Rules) -> Iterator[os.DirEntry[str]]:
    rules = outer.entering(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name in _NEVER_SENT or rules.ignore(entry.path, is_folder=is_folder):
            continue
        if not is_folder:
            yield entry
        elif not any(os.path.lexists(f"{entry.path}/{mark}") for mark in _ENVIRONMENT_MARKS):
            yield entry
            yield from _walk(Path(entry.path), rules)


def _rules_above(root: Path) -> _Rules:
    """Those of the repository that the folder is in, unless they ignore the folder itself."""
    way = [root, *root.parents]
    top = next((at for at, step in enumerate(way) if os.path.lexists(step / ".git")), None)
    if top is None:
        return _Rules(gits=_users_rules(root))
    rules = _Rules()
    for at in range(top, 0, -1):
        rules = rules.entering(way[at])
        if rules.ignore(str(way[at - 1]), is_folder=True):
            return _Rules(gits=_users_rules(root))
    return rules


def _users_rules(top: Path) -> tuple[_RuleFile, ...]:
    """Git's global ignore file. Only git knows all the places where its name may be set."""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    name = f"{settings}/git/ignore"
    with suppress(FileNotFoundError, subprocess.CalledProcessError):  # No git, or no setting.
        question = ["git", "config", "--path", "--get", "core.excludesFile"]
        answer = subprocess.run(question, cwd=top, capture_output=True, check=True)
        name = os.fsdecode(answer.stdout).removesuffix("\n")
    # As git does, pass over a home that cannot be entered.
    return _read(top, name) if os.path.isfile(top / name) else ()  # noqa: PTH113


def _read(folder: Path, name: str) -> tuple[_RuleFile, ...]:
    if not (folder / name).is_file():
        return ()
    data = (folder / name).read_bytes()
    if b"\0" in data:  # As from PowerShell's `>`. To ignore nothing in silence could send keys.
        raise UnicodeError(f"{folder / name} is not UTF-8 text, which git needs too")
    if _LONE_RETURN.search(data):  # Git takes such lines for one, and so ignores nothing.
        raise UnicodeError(f"{folder / name} has lines that end in CR; git too needs LF or CRLF")
    lines = data.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
    patterns: list[RegexPattern] = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git skips a malformed pattern as well.
            patterns += GitIgnoreSpec.from_lines([_for_one_entry(line)]).patterns
    expressions = [_GROUP_NAME.sub("(?:", p.regex.pattern) for p in patterns if p.regex]
    start, any_pattern = f"{folder}".rstrip("/") + "/", re.compile("|".join(expressions))
    return (_RuleFile(start, PathSpec(patterns), any_pattern),) if expressions else ()


def _for_one_entry(line: str) -> str:
    line = _TRAILING_SPACES.sub(r"\1", line.removesuffix("\r"))
    negation = "!" if line.startswith("!") else ""
    pattern = line.removeprefix("!").removesuffix("/")
    if not pattern or line.startswith("#"):
        return ""
    for name, members in _CLASSES.items():
        pattern = pattern.replace(f"[:{name}:]", members)
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    if pattern.endswith("/**"):
        pattern += "/*"
    return f"{negation}/{pattern.removeprefix('/')}{_FOLDER if line.endswith('/') else _EITHER}"


def _bytewise(path: str) -> str:
    """Git compares bytes, whatever the encoding."""
    return os.fsencode(path).decode("latin-1")
