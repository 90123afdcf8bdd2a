"""The local half of a copy: writing and reading a tar stream. All of it blocks."""

import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

_BUFFER = 64 * 1024

OnSkip = Callable[[str, str], object]  # A name, and why it was left out.


def walk(source: Path, name: PurePosixPath) -> Iterator[tuple[Path, PurePosixPath]]:
    """Each path with its name in the archive. No link is followed."""
    if name.name:  # An entry for "." would change the mode of a folder that is already there.
        yield source, name
    if source.is_dir() and not source.is_symlink():
        for entry in sorted(source.iterdir()):
            yield from walk(entry, name / entry.name)


def size_of(source: Path) -> int:
    paths = (path for path, _ in walk(source, PurePosixPath("all")))
    return sum(path.stat().st_size for path in paths if path.is_file() and not path.is_symlink())


def pack(stream: IO[bytes], source: Path, name: PurePosixPath, on_skip: OnSkip) -> None:
    # GNU's format has long names and large sizes, and BusyBox reads both.
    with tarfile.open(
        fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BUFFER
    ) as archive:
        for path, entry in walk(source, name):
            if path.is_symlink() or path.is_file() or path.is_dir():
                archive.add(path, str(entry), recursive=False)
            else:
                on_skip(str(path), "it is not a file, a folder or a link")


def unpack_file(stream: IO[bytes], target: Path) -> None:
    """Whatever the archive holds, only `target` is written."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER) as archive:
        member = archive.next()
        if member is None or not member.isfile():
            raise tarfile.ReadError("it does not begin with a file")
        _extract(archive, member.replace(name=target.name, deep=False), target.parent)


def unpack_folder(stream: IO[bytes], root: Path, on_skip: OnSkip) -> None:
    """The pod chooses every byte of the archive, and must not be able to write outside `root`."""
    with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER) as archive:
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
                    _extract(archive, member, root)
                except tarfile.SpecialFileError:
                    on_skip(str(name), "it is not a file, a folder or a link")
                except tarfile.FilterError:
                    on_skip(str(name), "it is a link to something outside the folder")


def _is_direct(root: Path, path: PurePosixPath) -> bool:
    """No honest archive goes through a link, and chains of them have fooled the `data` filter."""
    if path.is_absolute() or ".." in path.parts:
        return False
    return not any((root / step).is_symlink() for step in (path, *path.parents) if step.parts)


def _is_plain_file(root: Path, path: PurePosixPath) -> bool:
    return _is_direct(root, path) and (root / path).is_file()


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    """A file replaces its namesake only once it is whole."""
    if member.isdir():
        archive.extract(member, root, filter="data")
        return
    partial = PurePosixPath(member.name).with_name(f".gpujob-{os.urandom(6).hex()}")
    try:
        archive.extract(member.replace(name=str(partial), deep=False), root, filter="data")
        (root / partial).replace(root / member.name)
    except OSError as error:
        error.filename = root / member.name  # The user does not know the other.
        raise
    finally:
        (root / partial).unlink(missing_ok=True)
