"""Changes the pod's copy of the code from one snapshot to another, around what `setup` made."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..launch import Launch
from .peers import log
from .pod_files import remove

if TYPE_CHECKING:
    import tarfile


class Entry(NamedTuple):
    """A file, folder or link of a snapshot."""

    is_folder: bool
    mode: int
    target: str
    """Empty unless it is a link."""
    hash: bytes
    """Empty unless it is a file."""


Listing = dict[str, Entry]


def listing_of(archive: bytes) -> Listing:
    """The archive's entries by path, with each folder before its contents."""
    return {
        member.name: Entry(member.isdir(), member.mode, member.linkname, _hash(content))
        for member, content in _members(archive)
    }


class CodeFolder:
    def __init__(self, launch: Launch) -> None:
        self._top = Path(launch.own_code or launch.code)
        self._mounts = launch.code_mounts.splitlines()

    def update(self, old: Listing, new: Listing, archive: bytes) -> list[str]:
        """Delete and write what differs, and return the paths that were written."""
        for name in reversed(old):
            is_gone = name not in new or new[name].is_folder != old[name].is_folder
            if is_gone and not self._is_mounted(name) and (path := self._own(name)):
                _delete(path, is_folder=old[name].is_folder)
        written = []
        for member, content in _members(archive):
            before = old.get(name := member.name)
            if before == new[name] or name in self._mounts or not (path := self._own(name)):
                continue
            if before and before.hash and _differs(path, before):
                log(f"gpujob: setup had changed {name}; to redo that, restart with --rerun-setup")
            _write(path, new[name], content)
            written.append(name)
        return written

    def empty(self, folder: str = "") -> None:
        """Delete everything but the volumes that are mounted inside."""
        for path in (self._top / folder).iterdir():
            name = folder + path.name
            if any(mount.startswith(f"{name}/") for mount in self._mounts):
                self.empty(f"{name}/")
            elif name not in self._mounts:
                remove(str(path))

    def _is_mounted(self, name: str) -> bool:
        return any(f"{name}/".startswith(f"{mount}/") for mount in self._mounts)

    def _own(self, name: str) -> Path | None:
        """The entry's path, unless `setup` has removed its folder or made that a link.

        Such a link may lead to a claim, whose files are not ours to change.
        """
        path = Path(f"{self._top.resolve()}/{name}")
        return path if path.parent.is_dir() and path.parent.resolve() == path.parent else None


def _members(archive: bytes) -> Iterator[tuple[tarfile.TarInfo, bytes | None]]:
    import tarfile  # Not at the top: a Python without zlib can still run its first snapshot.

    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as members:
        for member in members:
            file = members.extractfile(member) if member.isfile() else None
            yield member, file.read() if file else None


def _hash(content: bytes | None) -> bytes:
    return b"" if content is None else hashlib.sha256(content).digest()


def _differs(path: Path, sent: Entry) -> bool:
    return path.is_file() and _hash(path.read_bytes()) != sent.hash


def _delete(path: Path, *, is_folder: bool) -> None:
    if is_folder:
        with suppress(OSError):  # It holds something that `setup` made.
            path.rmdir()
    elif path.is_symlink() or path.is_file():
        path.unlink()
        _forget_bytecode(path)


def _write(path: Path, entry: Entry, content: bytes | None) -> None:
    if entry.is_folder:
        if not path.is_symlink():
            path.mkdir(exist_ok=True)
            path.chmod(entry.mode)
        return
    path.unlink(missing_ok=True)
    _forget_bytecode(path)
    if content is None:
        path.symlink_to(entry.target)
    else:
        path.write_bytes(content)
        path.chmod(entry.mode)


def _forget_bytecode(path: Path) -> None:
    """Delete the `__pycache__` beside a Python file that changes.

    Python would trust the old bytecode if the file's size and second are the same as before.
    """
    if path.suffix == ".py" and os.path.lexists(cache := path.with_name("__pycache__")):
        remove(str(cache))
