"""Which entries of a folder are sent. The first of these rules that applies to an entry decides:

1. `.gpujobignore` has the last word, either way.
2. What git tracks is sent.
3. `.git`, `__pycache__`, Python environments and what git ignores stay home.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from gpujob.api.printable import printable
from gpujob.sdk.define.code.patterns import IgnoreFile, Pattern
from gpujob.sdk.warn import warn

_TOOLS_FOLDERS = (".git", "__pycache__")
_FILES_OF_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
# A git hook sets these, and they would point git at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class SentPath(NamedTuple):
    path: str
    asked_by: tuple[str, ...]
    """The `!` patterns of `.gpujobignore` that matched it or one of its folders."""


class _Tracked:
    """What git tracks below one folder. Git is asked when the answer first matters."""

    def __init__(self, folder: str) -> None:
        self._folder = folder.rstrip("/")

    @cached_property
    def paths(self) -> set[str]:
        """The files and submodules."""
        try:
            listed = _git(self._folder or "/", "ls-files", "-z")
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            said = os.fsdecode(getattr(error, "stderr", b"git is not installed")).partition("\n")[0]
            problem = f"git cannot list its files in {self._folder} ({said})"
            warn(printable(f"code: {problem}, so what it ignores stays home even if it is tracked"))
            return set()
        return {f"{self._folder}/{name}" for name in listed.split("\0") if name}

    @cached_property
    def folders(self) -> set[str]:
        found: set[str] = set()
        for path in self.paths:
            while (path := path.rpartition("/")[0]) and path not in found:
                found.add(path)
        return found


@dataclass(frozen=True)
class _Rules:
    """Those in force in one folder. In each tuple the first file with a match decides."""

    ours: tuple[IgnoreFile, ...] = ()
    gits: tuple[IgnoreFile, ...] = ()
    tracked: _Tracked | None = None
    asked_by: tuple[str, ...] = ()
    is_ignored: bool = False
    """The folder is searched only for what is tracked or asked for."""
    is_whole: bool = False
    """The folder is a tool's that was asked for, and git's rules would tear it apart."""

    def entering(self, folder: str) -> Self:
        """These rules, together with those of the folder's own ignore files."""
        gits, tracked = self.gits, self.tracked
        if os.path.lexists(f"{folder}/.git"):  # No rule of git's reaches into another repository.
            gits, tracked = _read(folder, ".git/info/exclude") + _users(folder), _Tracked(folder)
        ours = _read(folder, ".gpujobignore") + self.ours
        return replace(self, ours=ours, gits=_read(folder, ".gitignore") + gits, tracked=tracked)

    def judge(self, path: str, *, is_folder: bool) -> Self | None:
        """The rules for an entry and what is in it, or None if all of it stays home."""
        ours = _deciding(self.ours, path, is_folder)
        if ours and ours.ignores:
            return None
        name = path.rpartition("/")[2]
        is_tools = name in _TOOLS_FOLDERS or (is_folder and _is_environment(path))
        # `!*/` only opens the folders for other patterns, and does not ask for `.git`.
        if ours and (not is_tools or ours.text.rpartition("/")[2].strip(".*")):
            asked_by, is_whole = (*self.asked_by, ours.text), self.is_whole or is_tools
            return replace(self, asked_by=asked_by, is_ignored=False, is_whole=is_whole)
        gits = None if self.is_whole else _deciding(self.gits, path, is_folder)
        if not (self.is_ignored or is_tools or (gits and gits.ignores)):
            return self
        tracked = self.tracked if name != ".git" else None
        if tracked and path in tracked.paths:
            return replace(self, is_ignored=False)
        if is_folder and (
            (tracked and path in tracked.folders)
            or any(file.asks_for_part_of(path) for file in self.ours)
        ):
            return replace(self, is_ignored=True)
        return None


def commit_of(root: Path) -> tuple[str, bool]:
    """The git commit that the folder is at, and whether git sees changes in the folder.

    The commit is empty without git, or if it does not have the folder.
    """
    with suppress(FileNotFoundError, subprocess.CalledProcessError):
        commit, _ = _git(str(root), "rev-parse", "HEAD", "HEAD:./").split()
        status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=normal", ".")
        return commit, bool(_git(str(root), *status))
    return "", False


def walk(root: Path) -> Iterator[SentPath]:
    """Each entry to send, by name, and a folder before what is in it. No link is followed."""
    # A stack and no recursion, since folders may be nested deeper than Python's calls.
    stack = [_children(str(root), _rules_above(root))]
    unsent: list[str] = []  # Ignored folders, which are sent only if something in them is.
    while stack:
        if not (found := next(stack[-1], None)):
            stack.pop()
            del unsent[-1:]
            continue
        entry, rules = found
        if rules.is_ignored:
            unsent.append(entry.path)
        else:
            yield from (SentPath(path, rules.asked_by) for path in (*unsent, entry.path))
            unsent.clear()
        if entry.is_dir(follow_symlinks=False):
            stack.append(_children(entry.path, rules))


def _children(folder: str, outer: _Rules) -> Iterator[tuple[os.DirEntry[str], _Rules]]:
    rules = outer.entering(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if inner := rules.judge(entry.path, is_folder=entry.is_dir(follow_symlinks=False)):
            yield entry, inner


def _rules_above(root: Path) -> _Rules:
    """Those of the repository that the folder is in, unless they ignore the folder itself."""
    way = [str(step) for step in (root, *root.parents)]
    top = next((at for at, step in enumerate(way) if os.path.lexists(f"{step}/.git")), None)
    rules = _Rules() if top is not None else _Rules(gits=_users(way[0]))
    for at in range(top or 0, 0, -1):
        rules = rules.entering(way[at])
        pattern = _deciding((*rules.ours, *rules.gits), way[at - 1], is_folder=True)
        if pattern and pattern.ignores:
            return _Rules(gits=_users(way[0]), tracked=rules.tracked)
    return rules


def _deciding(files: tuple[IgnoreFile, ...], path: str, is_folder: bool) -> Pattern | None:
    return next(filter(None, (file.deciding(path, is_folder=is_folder) for file in files)), None)


def _is_environment(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in _FILES_OF_ENVIRONMENTS)


def _users(top: str) -> tuple[IgnoreFile, ...]:
    """Git's global ignore file. Only git knows all the places where its name may be set."""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    name = f"{settings}/git/ignore"
    with suppress(FileNotFoundError, subprocess.CalledProcessError):  # No git, or no setting.
        name = _git(top, "config", "--path", "--get", "core.excludesFile").removesuffix("\n")
    return _read(top, name)


def _read(folder: str, name: str) -> tuple[IgnoreFile, ...]:
    file = IgnoreFile(folder, name)
    return (file,) if file.patterns else ()


def _git(folder: str, *words: str) -> str:
    env = {name: text for name, text in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    ran = subprocess.run(["git", *words], cwd=folder, env=env, capture_output=True, check=True)
    return os.fsdecode(ran.stdout)
