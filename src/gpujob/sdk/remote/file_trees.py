"""What a copy needs of the files at either of its ends, and the end that is on this machine."""

import asyncio
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from gpujob.sdk.remote.archives import OnSkip, walk

_BLOCK = 1024 * 1024


class Writer(Enum):
    """How a process has a file open."""

    NONE = auto()
    APPENDS = auto()
    WRITES = auto()

    @classmethod
    def of(cls, flags: int) -> "Writer":
        """Read the flags that Linux shows in /proc/PID/fdinfo, whatever system this is."""
        return cls.NONE if not flags & 0o3 else cls.APPENDS if flags & 0o2000 else cls.WRITES


class FileState(NamedTuple):
    inode: tuple[int, int]
    """With its device."""
    size: int
    modified: int
    """In whole seconds, as tar keeps it."""
    changed: str
    """The time of its last change, as exactly as the file system knows it."""
    writer: Writer = Writer.NONE
    is_recent: bool = False
    """Whether it has only just changed, so that a writer on another machine may not be done."""


class Beginning(NamedTuple):
    size: int
    """Of the whole file."""
    digest: str


class Tree(Protocol):
    """A folder, or a single file, whose name is then the empty string."""

    async def states(self) -> dict[str, FileState]:
        """Of the regular files, by their paths within the tree."""

    async def beginnings(self, lengths: Mapping[str, int]) -> dict[str, Beginning]:
        """Hash so many bytes of each file. One that does not exist is left out."""


class StagedTree(Tree, Protocol):
    """A copy that waits beside its destination, under a hidden name."""

    async def commit(self, *, replace: bool, omit: list[str]) -> None:
        """Rename its files into place, but for those in `omit`. Nothing moves if any cannot."""

    async def remove(self) -> None: ...


def staging_name() -> str:
    return f".gpujob-{os.urandom(6).hex()}"


def add_writer(writers: dict[tuple[int, int], Writer], inode: tuple[int, int], flags: int) -> None:
    if (writer := Writer.of(flags)) is not Writer.NONE and writers.get(inode) is not Writer.WRITES:
        writers[inode] = writer


@dataclass(frozen=True)
class LocalTree:
    root: Path

    async def states(self) -> dict[str, FileState]:
        return await asyncio.to_thread(self._states)

    async def beginnings(self, lengths: Mapping[str, int]) -> dict[str, Beginning]:
        return await asyncio.to_thread(lambda: dict(self._beginnings(lengths)))

    def _states(self) -> dict[str, FileState]:
        writers, states = _local_writers(), {}
        for path in walk(self.root):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((found := path.lstat()).st_mode):
                    inode = found.st_dev, found.st_ino
                    name = "" if path == self.root else str(path.relative_to(self.root))
                    times = int(found.st_mtime), str(found.st_ctime_ns)
                    writer = writers.get(inode, Writer.NONE)
                    states[name] = FileState(inode, found.st_size, *times, writer)
        return states

    def _beginnings(self, lengths: Mapping[str, int]) -> Iterator[tuple[str, Beginning]]:
        for name, left in lengths.items():
            if not (self.root / name).is_file():
                continue
            with suppress(FileNotFoundError), (self.root / name).open("rb") as file:
                digest = hashlib.sha256()
                while block := file.read(min(left, _BLOCK)):
                    digest.update(block)
                    left -= len(block)
                yield name, Beginning(os.fstat(file.fileno()).st_size, digest.hexdigest())


@dataclass(frozen=True)
class StagedLocally(LocalTree):
    target: Path
    on_skip: OnSkip

    @classmethod
    def beside(cls, target: Path, on_skip: OnSkip) -> "StagedLocally":
        """Stage a copy under a hidden name beside `target`, or inside it if it is a folder.

        A folder that exists may be a mount point, or have a read-only parent.
        """
        return cls((target if target.is_dir() else target.parent) / staging_name(), target, on_skip)

    async def commit(self, *, replace: bool, omit: list[str]) -> None:
        await asyncio.to_thread(self._commit, replace, omit)

    async def remove(self) -> None:
        if self.root.is_dir():
            await asyncio.to_thread(shutil.rmtree, self.root, ignore_errors=True)
        elif self.root.exists():
            self.root.unlink()

    def _commit(self, replace: bool, omit: list[str]) -> None:
        for name in omit:
            (self.root / name).unlink(missing_ok=True)
        moves = [(new, old) for new, old in self._moves() if replace or not os.path.lexists(old)]
        for new, old in moves:
            if old.is_file() and not new.is_symlink():  # Or a power cut could leave neither.
                with new.open("rb") as file:
                    os.fsync(file.fileno())
        for new, old in moves:
            new.replace(old)

    def _moves(self) -> Iterator[tuple[Path, Path]]:
        pairs = [(self.root, self.target)]
        for new, old in pairs:  # It grows meanwhile.
            is_folder = new.is_dir() and not new.is_symlink()
            if is_folder and old.is_symlink():
                for path in walk(new):
                    if not path.is_dir() or path.is_symlink():
                        self.on_skip(str(path.relative_to(self.root)), "its path passes a link")
            elif is_folder and old.is_dir():
                pairs += ((entry, old / entry.name) for entry in sorted(new.iterdir()))
            elif old.exists() and not old.is_symlink() and is_folder != old.is_dir():
                problem = errno.ENOTDIR if is_folder else errno.EISDIR
                raise OSError(problem, os.strerror(problem), str(old))
            elif not os.access(old.parent, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(old))
            else:
                yield new, old


def _local_writers() -> dict[tuple[int, int], Writer]:
    """The files that processes have open for writing, by inode.

    Only Linux tells, and only of the processes that this user may look into.
    """
    writers: dict[tuple[int, int], Writer] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in (process / "fd").iterdir():
                with suppress(OSError, IndexError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        flags = (process / "fdinfo" / link.name).read_text().split()[3]
                        found = link.stat()
                        add_writer(writers, (found.st_dev, found.st_ino), int(flags, 8))
    return writers
