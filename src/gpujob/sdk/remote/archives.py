"""The local half of a copy: writing and reading a tar stream. All of it blocks."""

import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

_BUFFER = 64 * 1024

OnSkip = Callable[[str, str], object]  # A name, and why it was left out.


def walk(source: Path) -> Iterator[Path]:
    """A path and all below it, each folder before what it holds. No link is followed."""
    todo = [source]
    while todo:
        yield (path := todo.pop())
        if path.is_dir() and not path.is_symlink():
            with suppress(FileNotFoundError):
                todo += sorted(path.iterdir(), reverse=True)


def pack(stream: IO[bytes], source: Path, name: str, on_skip: OnSkip) -> None:
    """Write `source` into the archive as `name`."""
    # GNU's format has long names and large sizes, and BusyBox reads both.
    with tarfile.open(
        fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BUFFER
    ) as archive:
        for path in walk(source):
            if path.is_symlink() or path.is_file() or path.is_dir():
                entry = PurePosixPath(name, path.relative_to(source))
                archive.add(path, str(entry), recursive=False)
            elif path.exists():
                on_skip(str(path), "it is not a file, a folder or a link")


def unpack_file(stream: IO[bytes], target: Path) -> None:
    """Write the archive's first file to `target`, whatever its name and whatever else is there."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER) as archive:
        member = archive.next()
        if member is None or not member.isfile():
            raise tarfile.ReadError("it does not begin with a file")
        archive.extract(member.replace(name=target.name, deep=False), target.parent, filter="data")


def unpack_folder(stream: IO[bytes], root: Path, on_skip: OnSkip) -> None:
    """Unpack into `root`. The pod chooses every byte, and must not be able to write outside.

    The stream may be several archives, one after another.
    """
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER, ignore_zeros=True) as archive:
        root.mkdir(exist_ok=True)
        for member in archive:
            name = PurePosixPath(member.name)
            if not name.parts:
                continue
            if not _is_direct(root, name if member.isdir() else name.parent) or name.name == "..":
                on_skip(str(name), "its path leaves the folder or passes through a link")
            elif member.islnk() and not _is_plain_file(root, PurePosixPath(member.linkname)):
                on_skip(str(name), "it is a hard link to something that was not copied")
            else:
                try:
                    if not member.isdir():  # Or a second entry would be written through a link.
                        (root / name).unlink(missing_ok=True)
                    archive.extract(member, root, filter="data")
                except tarfile.SpecialFileError:
                    on_skip(str(name), "it is not a file, a folder or a link")
                except tarfile.FilterError:
                    on_skip(str(name), "it is a link to something outside the folder")


def _is_direct(root: Path, path: PurePosixPath) -> bool:
    """Whether the path passes no link. Chains of links have fooled tarfile's `data` filter."""
    if path.is_absolute() or ".." in path.parts:
        return False
    return not any((root / step).is_symlink() for step in (path, *path.parents) if step.parts)


def _is_plain_file(root: Path, path: PurePosixPath) -> bool:
    return _is_direct(root, path) and (root / path).is_file()
