"""Packs a folder. The same content gives the same bytes, whoever packs it and when."""

import gzip
import io
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from gpujob.api.model import InvalidJob, Mistake, shortened
from gpujob.api.printable import printable
from gpujob.api.types.uploads import MAX_PACKED, PART_BYTES, Code
from gpujob.inpod.supervisor.protocol import digest_of
from gpujob.sdk.define.code import credentials
from gpujob.sdk.define.code.ignoring import commit_of, walk

# These two keep a refusal quick, however large the folder is and however well it packs.
MAX_UNPACKED = 256 << 20
MAX_ENTRIES = 50_000

_MOST_NAMED = 5
_MOST_CREDENTIALS_NAMED = 100
_LONGEST_PATH_SHOWN = 300


@dataclass(frozen=True)
class Snapshot:
    """A folder as it was when it was packed."""

    folder: Path
    files: int
    size: int
    archive: bytes
    warnings: tuple[str, ...]
    commit: str = ""
    dirty: bool = False

    @property
    def code(self) -> Code:
        parts = -(-len(self.archive) // PART_BYTES)
        return Code(digest_of(self.archive), parts, len(self.archive), self.commit, self.dirty)

    def __str__(self) -> str:
        files = f"{self.files:,} file{'s' * (self.files != 1)}"
        sizes = f"{_size(self.size)}, {_size(len(self.archive))} packed"
        return printable(f"{files} of {self.folder} ({sizes})")

    __repr__ = __str__


def pack(folder: str | os.PathLike[str], keep_home: Collection[str] = ()) -> Snapshot:
    """Pack the folder, without what is ignored, credentials, and files named as in `keep_home`.

    Raises `InvalidJob` if it cannot be read, is empty or is too large.
    """
    if not os.fspath(folder):  # As from a shell's variable that is not set.
        raise _refusal("name a folder, such as .")
    try:
        root = Path(folder).expanduser().resolve(strict=True)
        return Packer(root, keep_home).pack()
    except OSError as error:
        path = shortened(str(error.filename or folder), _LONGEST_PATH_SHOWN)
        raise _refusal(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeError as error:
        raise _refusal(str(error)) from None


class _BoundedBuffer(io.BytesIO):
    """Stops the packing at the limit, even in the middle of a large file."""

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > MAX_PACKED:
            raise OverflowError
        return super().write(data)


class Packer:
    """One look at a folder. `entries` has all that no ignore file keeps home."""

    def __init__(self, root: Path, keep_home: Collection[str]) -> None:
        self._root, self._keep_home = root, keep_home
        start = len(str(root).rstrip("/")) + 1
        found = [*islice(walk(root), MAX_ENTRIES + 1)]
        self._asked_by = {entry.path[start:]: entry.asked_by for entry in found}
        self.entries = {entry.path[start:]: os.lstat(entry.path) for entry in found}
        # Where each link really leads, and the reverse: what `.env` points to is a credential too.
        links = (name for name, status in self.entries.items() if stat.S_ISLNK(status.st_mode))
        self._links = {name: os.path.realpath(root / name) for name in links}
        self._links_to: dict[str, list[str]] = {}
        for name, target in self._links.items():
            self._links_to.setdefault(target, []).append(name)
        self._sent = Counter[str]()  # The files' sizes.
        self._credentials: list[str] = []
        self._with_tokens: list[str] = []
        self._special: list[str] = []

    def check_size(self) -> None:
        root, entries = self._root, self.entries
        if len(entries) > MAX_ENTRIES:
            raise _too_large(root, entries, f"has more than {MAX_ENTRIES:,} files and folders")
        if _sizes(entries).total() > MAX_UNPACKED:
            raise _too_large(root, entries, f"holds more than {_size(MAX_UNPACKED)}")

    def pack(self) -> Snapshot:
        root, entries = self._root, self.entries
        self.check_size()
        packed = _BoundedBuffer()
        try:
            with (
                gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as compressor,
                io.BufferedWriter(compressor, PART_BYTES) as stream,  # tarfile's writes are small.
                # GNU's format has long names, and BusyBox reads it.
                tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive,
            ):
                for member, content in filter(None, map(self.read, entries)):
                    with content:
                        archive.addfile(member, content)
        except OverflowError:
            raise _too_large(root, entries, f"packs to more than {_size(MAX_PACKED)}") from None
        if not self._sent:
            held = f" or a credential ({_some(self._credentials)})" if self._credentials else ""
            raise _refusal(f"{root} has no file that is not ignored{held}")
        files, size = len(self._sent), self._sent.total()
        return Snapshot(root, files, size, packed.getvalue(), self.warnings(), *commit_of(root))

    def read(self, name: str) -> tuple[tarfile.TarInfo, IO[bytes]] | None:
        """An entry as it goes into an archive, or None if it stays home. Close its content."""
        member, path, status = tarfile.TarInfo(name), self._root / name, self.entries[name]
        member.mode = status.st_mode & 0o777
        if stat.S_ISDIR(status.st_mode):
            member.type, member.mode = tarfile.DIRTYPE, member.mode | stat.S_IRWXU
            return member, io.BytesIO()
        if not (stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode)):
            self._special.append(name)
        elif self._has_credential_name(name) and not self._is_asked_for(name):
            self._credentials.append(name)
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
            return member, io.BytesIO()
        elif status.st_size > credentials.LARGEST_SEARCHED:
            file = path.open("rb")
            self._sent[name] = member.size = os.fstat(file.fileno()).st_size
            return member, file
        elif self._may_send(name, content := path.read_bytes()):
            self._sent[name] = member.size = len(content)
            return member, io.BytesIO(content)
        return None

    def basis_of(self, name: str) -> object:
        """All that `read` goes by for a file or a folder, short of reading it."""
        status = self.entries[name]
        names = [(other, self._asked_by.get(other)) for other in self._names_of(name)]
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, names

    def _names_of(self, name: str) -> list[str]:
        """The entry's own name, and those that links to it or to its folders give it."""
        names, path, rest = [name], str(self._root / name), ""
        while self._links_to and len(path) > len(str(self._root)):
            names += (link + rest for link in self._links_to.get(path, ()))
            path, _, last = path.rpartition("/")
            rest = f"/{last}{rest}"
        return names

    def _has_credential_name(self, name: str) -> bool:
        copied = credentials.originals_of(f"/{name}") if self._keep_home else ()
        if any(path.rpartition("/")[2] in self._keep_home for path in (name, *copied)):
            return True
        if credentials.is_template(target := self._links.get(name, name)):
            return False
        if name in self._links and os.path.isdir(target):  # noqa: PTH112
            return False
        paths = (f"{self._root}/{other}" for other in self._names_of(name))
        return any(map(credentials.has_credential_name, paths))

    def _is_asked_for(self, name: str) -> bool:
        names = self._names_of(name)
        return any(credentials.is_asked_for(n, self._asked_by.get(n, ())) for n in names)

    def _may_send(self, name: str, content: bytes) -> bool:
        """Judges a file by its content, and notes it for the warnings."""
        if self._is_asked_for(name):
            return True
        if credentials.has_credential_content(name, content):
            self._credentials.append(name)
            return False
        if credentials.is_source_with_token(name, content):
            self._with_tokens.append(name)
        return True

    def warnings(self) -> tuple[str, ...]:
        held = {*self._credentials}
        links = (name for name in self._links if name not in held)
        outside = [n for n in links if _leads_outside(n, os.readlink(self._root / n))]  # noqa: PTH115
        passed = [n for n in self._credentials if n.rpartition("/")[2] in self._keep_home]
        unpassed = [n for n in self._credentials if n.rpartition("/")[2] not in self._keep_home]
        remarks = {
            "these have the name of an --env-file, and are not sent": _some(passed),
            "these hold credentials and are not sent; pass variables with --env-file or "
            "--secret-env, or send a file with a line !NAME in .gpujobignore": _some(
                unpassed, _MOST_CREDENTIALS_NAMED
            ),
            "a token is written in these source files, which are sent; pass it with --secret-env "
            "instead": _some(self._with_tokens),
            "these links lead outside the folder, and what they point to is not sent": _some(
                outside
            ),
            "these are neither files, folders nor links, and are not sent": _some(self._special),
        }
        return tuple(f"{text}: {names}" for text, names in remarks.items() if names)


def _leads_outside(name: str, target: str) -> bool:
    return os.path.normpath(Path(name).parent / target).partition("/")[0] in ("", "..")


def _sizes(entries: dict[str, os.stat_result]) -> Counter[str]:
    return Counter({name: s.st_size for name, s in entries.items() if stat.S_ISREG(s.st_mode)})


def _too_large(root: Path, entries: dict[str, os.stat_result], how: str) -> InvalidJob:
    files, folders, counts = _sizes(entries), Counter[str](), Counter[str]()
    for name, size in files.items():
        top, slash, _ = name.partition("/")
        if slash:
            folders[top] += size
            counts[top] += 1
    order = counts if len(entries) > MAX_ENTRIES else folders
    rows = [
        *(
            f"{_size(folders[name]):>10}  {name}/ ({counts[name]:,} files)"
            for name, _ in order.most_common(_MOST_NAMED)
        ),
        *(f"{_size(size):>10}  {name}" for name, size in files.most_common(_MOST_NAMED)),
    ]
    advice = "List what the job does not need in .gpujobignore, and mount data with --volume."
    return _refusal("\n".join([f"{root} {how}, which is the limit. The largest:", *rows, advice]))


def _refusal(message: str) -> InvalidJob:
    return InvalidJob(Mistake(("code",), printable(message)))


def _some(names: list[str], most: int = _MOST_NAMED) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most]) + more)


def _size(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB" if size >= 1 << 20 else f"{size / 1024:.1f} KiB"
