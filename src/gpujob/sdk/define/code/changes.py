"""Tells what a folder has that differs from what was sent, by the rules of a snapshot."""

import gzip
import hashlib
import io
import stat
import tarfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpujob.sdk.define.code.snapshot import Packer

FOLDER = "folder"


@dataclass(frozen=True)
class FolderChanges:
    versions: dict[str, str]
    """Of every entry that a snapshot would have now, by its path."""
    changed: list[str]
    archive: bytes
    """Has the changed entries."""
    warnings: tuple[str, ...]


def version_of_file(mode: int, digest: str) -> str:
    return f"{mode & 0o777:o} {digest}"


class LocalFolder:
    """Remembers its last look, so that the next reads only the files that have changed since."""

    def __init__(self, root: Path, keep_home: Collection[str]) -> None:
        self.root, self._keep_home = root, keep_home
        self._known: dict[str, tuple[object, str | None]] = {}  # None: it stays home.

    def changes(self, sent: Mapping[str, str], touched: Collection[str] = ()) -> FolderChanges:
        """Compare with these versions. Raises `OSError`, or `InvalidJob` as packing would.

        The paths in `touched` are read in any case, since a file's times are coarse.
        """
        packer = Packer(self.root, self._keep_home)
        packer.check_size()
        known, changed, packed = {}, [], io.BytesIO()
        with (
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as stream,
            tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive,
        ):
            for name, status in packer.entries.items():
                basis = packer.basis_of(name)
                before, version = self._known.get(name, (None, None))
                is_stale = before != basis or name in touched or stat.S_ISLNK(status.st_mode)
                if is_stale or version not in (None, sent.get(name)):
                    found = _read(packer, name)
                    version = _version(*found) if found else None
                    if found and version != sent.get(name):
                        archive.addfile(found[0], io.BytesIO(found[1]))
                        changed.append(name)
                known[name] = basis, version
        self._known = known
        versions = {name: version for name, (_, version) in known.items() if version}
        return FolderChanges(versions, changed, packed.getvalue(), packer.warnings())


def _read(packer: Packer, name: str) -> tuple[tarfile.TarInfo, bytes] | None:
    """Read once, so that what is hashed is what is sent."""
    if not (found := packer.read(name)):
        return None
    member, content = found
    with content:
        data = content.read(member.size)
    member.size = len(data)
    return member, data


def _version(member: tarfile.TarInfo, content: bytes) -> str:
    if member.isreg():
        return version_of_file(member.mode, hashlib.sha256(content).hexdigest())
    return FOLDER if member.isdir() else f"link {member.linkname}"
