"""Copying files to and from a rank, as a tar stream through `exec`."""

import asyncio
import logging
import os
import re
import socket
import tarfile
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from gpujob.kube import Client
from gpujob.kube.exec import ExecError, Write, run_command
from gpujob.kube.websocket import CHUNK
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote import archives
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.text import printable

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int | None], object]  # Bytes so far, and about how many in all.

_REMOTE = re.compile(r"([a-z0-9][a-z0-9.-]*):(.*)", re.DOTALL)
_COMPLAINT_BYTES = 2000
_MEASURE_SECONDS = 2
_CHANGED = ": file changed as we read it"

# Paths are arguments, never part of a script. GNU tar would read a backslash in one as an escape.
_PREAMBLE = "export LC_ALL=C TAR_OPTIONS=--no-unquote; "
_LOOK = """
if ! command -v tar >/dev/null; then echo no-tar
elif [ -d "$1" ]; then echo folder
elif [ -f "$1" ]; then echo file
elif [ -e "$1" ]; then echo special
elif [ -d "$2" ]; then echo absent
else echo no-parent; fi
"""
_MEASURE = 'du -skL "$1"'
_SEND_FOLDER = 'cd "$1" && exec tar -cf - .'
_SEND_FILE = 'exec tar -chf - "$1"'
_RECEIVE = 'cd "$1" && exec tar -xmof -'


class Copy(NamedTuple):
    job: str
    is_download: bool
    source: str
    destination: str


def parse_copy(source: str | Path, destination: str | Path) -> Copy:
    """A `Path`, or `./a:b`, is on this machine."""
    origin, goal = (
        isinstance(end, str) and _REMOTE.fullmatch(end) for end in (source, destination)
    )
    if origin and not goal and destination:
        return Copy(origin[1], True, origin[2] or ".", str(destination))
    if goal and not origin and source:
        return Copy(goal[1], False, str(source), goal[2] or ".")
    raise JobError(
        "one end of a copy must be JOB:PATH, and the other a path on this machine; "
        "write ./ before a local name that has a colon"
    )


@dataclass(frozen=True, slots=True)
class Copier:
    """Names mean what they do to `cp -r`: into a folder that exists, and else under that name."""

    client: Client
    namespace: str
    rank: Rank
    on_progress: OnProgress | None

    async def run(self, copy: Copy) -> None:
        carry = self._download if copy.is_download else self._upload
        try:
            await carry(copy.source, copy.destination)
        except OSError as error:
            name = error.filename or copy.source
            raise JobError(printable(f"cannot copy {name}: {error.strerror or error}")) from error
        except tarfile.TarError as error:
            raise JobError(f"{self.rank} sent a broken archive: {error}") from error

    async def _download(self, source: str, destination: str) -> None:
        if not hasattr(tarfile, "data_filter"):
            raise JobError("a safe download needs Python 3.11.4 or later")
        kind = await self._look(source)
        if kind not in ("file", "folder"):
            raise JobError(f"{self.rank} has no file or folder {source}")
        target = _local_target(source, destination, is_folder=kind == "folder")
        count = self._counter(await self._measure(source))

        def unpack(stream: IO[bytes]) -> None:
            if kind == "folder":
                archives.unpack_folder(stream, target, _report_skip)
            else:
                archives.unpack_file(stream, target)
            while stream.read(CHUNK):  # The padding after the last entry.
                pass

        async with _on_a_thread(unpack, "rb") as pipe:

            async def write(data: bytes) -> None:
                await asyncio.get_running_loop().sock_sendall(pipe, data)
                count(len(data))

            await self._shell(_SEND_FOLDER if kind == "folder" else _SEND_FILE, source, out=write)

    async def _upload(self, source: str, destination: str) -> None:
        path, is_folder = _local_source(source)
        folder, name = await self._remote_target(source, destination, is_folder=is_folder)
        total = await asyncio.to_thread(archives.size_of, path) if self.on_progress else None
        count = self._counter(total)

        def pack(stream: IO[bytes]) -> None:
            archives.pack(stream, path, name, _report_skip)

        async with _on_a_thread(pack, "wb") as pipe:

            async def read() -> AsyncIterator[bytes]:
                while data := await asyncio.get_running_loop().sock_recv(pipe, CHUNK):
                    yield data
                    count(len(data))

            await self._shell(_RECEIVE, folder, stdin=read())

    async def _remote_target(
        self, source: str, destination: str, *, is_folder: bool
    ) -> tuple[str, PurePosixPath]:
        """The folder to unpack in, and the source's name there."""
        kind, path = await self._look(destination), PurePosixPath(destination)
        if kind == "folder":
            return destination, PurePosixPath(_own_name(source))
        if kind == "no-parent":
            raise JobError(f"{self.rank} has no folder {path.parent}")
        if kind == "special" or (kind == "file" and (is_folder or destination.endswith("/"))):
            raise JobError(f"{destination} exists on {self.rank}, and is not a folder")
        inside = _own_name(source) if destination.endswith("/") else ""
        return str(path.parent), PurePosixPath(path.name, inside)

    async def _look(self, path: str) -> str:
        pure = PurePosixPath(path)
        try:
            kind = await self._ask(_LOOK, str(pure), str(pure.parent))
        except ExecError as error:
            raise JobError(printable(f"copying needs sh and tar in the image: {error}")) from None
        if kind == "no-tar":
            raise JobError(f"the image of {self.rank} has no tar, which copying needs")
        return kind

    async def _measure(self, path: str) -> int | None:
        """Only for the progress bar, so the image need not have du, nor du be quick."""
        if self.on_progress:
            with suppress(JobError, TimeoutError, ValueError):
                answer = await asyncio.wait_for(self._ask(_MEASURE, path), _MEASURE_SECONDS)
                return int(answer.partition("\t")[0]) * 1024
        return None

    def _counter(self, total: int | None) -> Callable[[int], None]:
        done = 0

        def count(more: int) -> None:
            nonlocal done
            done += more
            if self.on_progress:
                self.on_progress(done, None if total is None else max(total, done))

        return count

    async def _ask(self, script: str, *paths: str) -> str:
        answer = _Head()
        await self._shell(script, *paths, out=answer.write)
        return str(answer)

    async def _shell(
        self,
        script: str,
        *paths: str,
        stdin: AsyncIterable[bytes] | None = None,
        out: Write | None = None,
    ) -> None:
        complaint = _Head()
        # After "./", no name is taken for an option or looked for in CDPATH.
        arguments = [path if path.startswith("/") else f"./{path}" for path in paths]
        code = await run_command(
            self.client,
            self.rank.pod,
            ["sh", "-c", _PREAMBLE + script, "sh", *arguments],
            namespace=self.namespace,
            container=self.rank.container,
            stdin=stdin,
            stdout=out or complaint.write,
            stderr=complaint.write,
        )
        lines = [line for line in str(complaint).split("\n") if "Removing leading" not in line]
        if code == 1 and lines and all(line.endswith(_CHANGED) for line in lines):
            logger.warning("%s", "\n".join(lines))  # As a running job's logs do.
        elif code:
            why = "\n".join(lines) or f"exit code {code}"
            raise JobError(f"the copy failed on {self.rank}: {why}")


class _Head:
    """The beginning of some output."""

    def __init__(self) -> None:
        self._data = b""

    async def write(self, data: bytes) -> None:
        self._data = (self._data + data)[:_COMPLAINT_BYTES]

    def __str__(self) -> str:
        return printable(self._data.decode(errors="replace")).strip()


@asynccontextmanager
async def _on_a_thread(
    work: Callable[[IO[bytes]], None], mode: Literal["rb", "wb"]
) -> AsyncIterator[socket.socket]:
    """Join blocking `work` to the loop by a pipe, which bounds memory and ends it when closed."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def run() -> None:
        with theirs, theirs.makefile(mode) as stream:
            work(stream)

    thread = asyncio.ensure_future(asyncio.to_thread(run))
    try:
        with ours, suppress(ConnectionError):  # The thread has hung up, and will say why.
            yield ours
    finally:
        [failure] = await asyncio.gather(thread, return_exceptions=True)
        # Trouble on this machine explains any in the pod. Otherwise it is the other way round.
        if isinstance(failure, OSError) and not isinstance(failure, ConnectionError):
            raise failure
    if failure:
        raise failure


def _own_name(source: str) -> str:
    """Empty for `folder/.`, which stands for what the folder holds."""
    name = source.rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") else name


def _local_source(source: str) -> tuple[Path, bool]:
    path = Path(os.path.realpath(source))
    if not (path.is_file() or path.is_dir()):
        raise JobError(f"there is no file or folder {source}")
    return path, path.is_dir()


def _local_target(source: str, destination: str, *, is_folder: bool) -> Path:
    target = Path(os.path.realpath(destination))
    if not target.parent.is_dir():
        raise JobError(f"there is no folder {target.parent}")
    if destination.endswith("/"):
        target.mkdir(exist_ok=True)
    if target.is_dir():
        target /= _own_name(source)
    fits = target.is_dir() and not target.is_symlink() if is_folder else target.is_file()
    if os.path.lexists(target) and not fits:
        raise JobError(f"{target} exists, and is not a {'folder' if is_folder else 'file'}")
    return target


def _report_skip(name: str, why: str) -> None:
    logger.warning("%s", printable(f"left out {name}: {why}"))
