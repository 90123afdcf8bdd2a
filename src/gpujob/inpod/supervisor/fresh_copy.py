"""Gives each attempt the folder of `spec.code` as the first one found it, after `setup`."""

from __future__ import annotations

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


class FreshCopy:
    def __init__(self, folder: Path, parts: Path) -> None:
        self._folder = folder
        self._parts = parts
        self._mounts = _mount_points()
        self._first = dict(self._survey(folder))

    def restore(self) -> None:
        """A file that `setup` made has no other copy, so an attempt's changes to it stay."""
        found = dict(self._survey(self._folder))
        changed = {path for path, stamp in self._first.items() if found.get(path) != stamp}
        for path in sorted(found.keys() - self._first.keys(), reverse=True):
            _remove(path)
        if not changed:
            return
        parts = sorted(part for part in self._parts.iterdir() if not part.name.startswith("."))
        with tarfile.open(fileobj=io.BytesIO(b"".join(map(Path.read_bytes, parts)))) as archive:
            # It was unpacked once already, in this very place.
            archive.extraction_filter = lambda member, _: member
            for member in archive:
                if (path := self._folder / member.name) in changed:
                    _remove(path)
                    member.uid, member.gid = os.getuid(), os.getgid()
                    archive.extract(member, self._folder, numeric_owner=True)
                    self._first[path] = _stamp(path.lstat())

    def _survey(self, folder: Path) -> Iterator[tuple[Path, tuple[int, ...]]]:
        """Leaves out what is mounted below it, such as a claim with the checkpoints."""
        with suppress(OSError):
            for path in list(folder.iterdir()):
                if str(path) not in self._mounts:
                    found = path.lstat()
                    yield path, _stamp(found)
                    if stat.S_ISDIR(found.st_mode):
                        yield from self._survey(path)


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(found.st_mode):
        return (found.st_mode,)
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ino


def _remove(path: Path) -> None:
    """A folder goes only if it is empty, and so never takes a mount's files along."""
    with suppress(OSError):
        path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def _mount_points() -> set[str]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (line.split()[4] for line in lines)  # A space is written as \040.
    return {os.fsdecode(name.decode("unicode_escape").encode("latin-1")) for name in escaped}
