"""Packs a folder. The same content gives the same bytes, whoever packs it and when."""

import gzip
import hashlib
import io
import os
import re
import stat
import tarfile
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gpujob.api.model import InvalidJob, Mistake
from gpujob.api.types.uploads import MAX_PARTS, PART_BYTES, Code
from gpujob.sdk.define.code.ignoring import walk
from gpujob.sdk.text import printable

MAX_PACKED = MAX_PARTS * PART_BYTES
# These two keep a refusal quick, however large the folder is and however well it packs.
MAX_UNPACKED = 256 << 20
MAX_ENTRIES = 50_000

_MOST_NAMED = 5
_KEY_NAMES = re.compile(
    r"\.env(\.(?!example|sample|template).+)?|id_(rsa|dsa|ecdsa|ed25519)|.+\.(key|p12|pfx)"
    r"|\.netrc|\.pypirc|\.git-credentials|credentials(\.json)?|kubeconfig|kaggle\.json"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\r?\n|\\n)[A-Za-z]")


@dataclass(frozen=True)
class Snapshot:
    """A folder as it was when it was packed."""

    folder: Path
    files: int
    size: int
    archive: bytes
    warnings: tuple[str, ...]

    @property
    def code(self) -> Code:
        digest = hashlib.sha256(self.archive).hexdigest()[:32]
        return Code(digest, -(-len(self.archive) // PART_BYTES))

    def __str__(self) -> str:
        files = f"{self.files:,} file{'s' * (self.files != 1)}"
        sizes = f"{_size(self.size)}, {_size(len(self.archive))} packed"
        return printable(f"{files} of {self.folder} ({sizes})")

    __repr__ = __str__


def pack(folder: str | os.PathLike[str]) -> Snapshot:
    """Raises `InvalidJob` if the folder cannot be read, is empty or is too large."""
    if not os.fspath(folder):  # As from a shell's variable that is not set.
        raise _refusal("name a folder, such as .")
    try:
        root = Path(folder).expanduser().resolve(strict=True)
        return _pack(root, _list(root))
    except OSError as error:
        raise _refusal(
            f"cannot read {error.filename or folder}: {error.strerror or error}"
        ) from None
    except UnicodeError as error:
        raise _refusal(str(error)) from None


def _list(root: Path) -> dict[str, os.stat_result]:
    start = len(str(root).rstrip("/")) + 1
    found = islice(walk(root), MAX_ENTRIES + 1)
    entries = {entry.path[start:]: entry.stat(follow_symlinks=False) for entry in found}
    if len(entries) > MAX_ENTRIES:
        raise _too_large(root, entries, f"has more than {MAX_ENTRIES:,} files and folders")
    if sum(_sizes(entries).values()) > MAX_UNPACKED:
        raise _too_large(root, entries, f"holds more than {_size(MAX_UNPACKED)}")
    if not _sizes(entries):
        raise _refusal(f"{root} has no file that is not ignored")
    return entries


def _pack(root: Path, entries: dict[str, os.stat_result]) -> Snapshot:
    packed = io.BytesIO()
    keys, strays, special = [], [], []
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as compressor,
        io.BufferedWriter(compressor, PART_BYTES) as stream,  # tarfile's writes are small.
        # GNU's format has long names, and BusyBox reads it.
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name, status in entries.items():
            member, path, content = tarfile.TarInfo(name), root / name, b""
            member.mode = status.st_mode & 0o777
            if stat.S_ISDIR(status.st_mode):
                member.type, member.mode = tarfile.DIRTYPE, member.mode | stat.S_IRWXU
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
                if _leads_outside(name, member.linkname):
                    strays.append(name)
            elif stat.S_ISREG(status.st_mode):
                content = path.read_bytes()  # At once: it may be growing, as a log does.
                member.size = len(content)
                if _KEY_NAMES.fullmatch(path.name) or _PRIVATE_KEY.search(content):
                    keys.append(name)
            else:
                special.append(name)
                continue
            archive.addfile(member, io.BytesIO(content))
            if packed.tell() > MAX_PACKED:
                break
    if packed.tell() > MAX_PACKED:
        raise _too_large(root, entries, f"packs to more than {_size(MAX_PACKED)}")
    remarks = {
        "these look like keys and are sent; list them in .gpujobignore, and use --secret-env": keys,
        "these links lead outside the folder, and what they point to is not sent": strays,
        "these are neither files, folders nor links, and are not sent": special,
    }
    warnings = tuple(f"{text}: {_some(names)}" for text, names in remarks.items() if names)
    sizes = _sizes(entries)
    return Snapshot(root, len(sizes), sum(sizes.values()), packed.getvalue(), warnings)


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


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return printable(", ".join(names[:_MOST_NAMED]) + more)


def _size(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB" if size >= 1 << 20 else f"{size / 1024:.1f} KiB"
