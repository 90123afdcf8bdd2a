"""Copies files to and from a rank, as a tar stream through `exec`.

A copy is unpacked under a hidden name beside its destination, and checked against its source.
Only then is it renamed into place, so that no interruption or change replaces a good file.
"""

import asyncio
import logging
import os
import re
import socket
import tarfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from gpujob.api.printable import printable
from gpujob.kube import Client, KubeError
from gpujob.kube.websocket import CHUNK
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote import archives
from gpujob.sdk.remote.changed_files import States, Verdict, judge
from gpujob.sdk.remote.file_trees import LocalTree, StagedLocally, StagedTree, Tree
from gpujob.sdk.remote.pod_files import STAGED_NAME, PodShell, PodTree, StagedInPod
from gpujob.sdk.remote.ranks import Rank
from gpujob.sdk.tasks import to_the_end

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int | None], object]  # Bytes so far, and about how many in all.

_REMOTE = re.compile(r"([a-z0-9][a-z0-9.-]*):(.*)", re.DOTALL)
_PAUSES = (0.5, 1, 2)  # In seconds, before each further try of a source that changed.
_RETRY_SECONDS = 30
_CLEAN_UP_SECONDS = 10
_MOST_NAMED = 3

_SEND_FOLDER = 'cd "$1" && exec tar -cf - .'
_SEND_FILE = 'exec tar -chf - "$1"'


class CopyRequest(NamedTuple):
    job: str
    is_download: bool
    source: str
    destination: str


def parse_copy(source: str | Path, destination: str | Path) -> CopyRequest:
    """Work out a copy's job and direction from its two ends, of which one must be `JOB:PATH`.

    A `Path`, or `./a:b`, is on this machine.
    """
    origin, goal = (
        isinstance(end, str) and _REMOTE.fullmatch(end) for end in (source, destination)
    )
    if origin and not goal and destination:
        return CopyRequest(origin[1], True, origin[2] or ".", str(destination))
    if goal and not origin and source:
        return CopyRequest(goal[1], False, str(source), goal[2] or ".")
    raise JobError(
        "one end of a copy must be JOB:PATH, and the other a path on this machine; "
        "write ./ before a local name that has a colon"
    )


@dataclass(frozen=True, slots=True)
class Route:
    """One direction of a copy."""

    name: str
    source: Tree
    target: Tree
    staged: StagedTree
    transfer: Callable[[Callable[[int], None]], Awaitable[None]]
    """Fills `staged`, and reports each further count of bytes."""


@dataclass(frozen=True, slots=True)
class Copier:
    """Copies files to or from one rank.

    Names mean what they do to `cp -r`: into a folder that exists, and else under that name.
    """

    client: Client
    namespace: str
    rank: Rank
    on_progress: OnProgress | None

    async def run(self, copy: CopyRequest) -> None:
        plan = self._download if copy.is_download else self._upload
        with as_job_errors(self.rank, copy.source, copy.destination):
            await carry(await plan(copy.source, copy.destination), self.on_progress)

    @property
    def _shell(self) -> PodShell:
        return PodShell(self.client, self.namespace, self.rank)

    async def _download(self, source: str, destination: str) -> Route:
        if not hasattr(tarfile, "data_filter"):
            raise JobError("a safe download needs Python 3.11.4 or later")
        kind = await self._shell.look(source)
        if kind not in ("file", "folder"):
            raise JobError(f"{self.rank} has no file or folder {source}")
        target = local_target(source, destination, is_folder=kind == "folder")
        staged = StagedLocally.beside(target, report_skip)

        def unpack(stream: IO[bytes]) -> None:
            if kind == "folder":
                archives.unpack_folder(stream, staged.root, report_skip)
            else:
                archives.unpack_file(stream, staged.root)
            while stream.read(CHUNK):  # The padding after the last entry.
                pass

        async def transfer(count: Callable[[int], None]) -> None:
            async with on_a_thread(unpack, "rb") as pipe:

                async def write(data: bytes) -> None:
                    await asyncio.get_running_loop().sock_sendall(pipe, data)
                    count(len(data))

                script = _SEND_FOLDER if kind == "folder" else _SEND_FILE
                await self._shell.run(script, source, out=write)

        return Route(source, PodTree(self._shell, source), LocalTree(target), staged, transfer)

    async def _upload(self, source: str, destination: str) -> Route:
        path, is_folder = _local_source(source)
        parent, target = await self._remote_target(source, destination, is_folder=is_folder)
        staged = StagedInPod.within(self._shell, parent, target)

        def pack(stream: IO[bytes]) -> None:
            archives.pack(stream, path, STAGED_NAME, report_skip)

        async def transfer(count: Callable[[int], None]) -> None:
            async with on_a_thread(pack, "wb") as pipe:

                async def read() -> AsyncIterator[bytes]:
                    while data := await asyncio.get_running_loop().sock_recv(pipe, CHUNK):
                        yield data
                        count(len(data))

                await staged.receive(read())

        return Route(source, LocalTree(path), PodTree(self._shell, target), staged, transfer)

    async def _remote_target(
        self, source: str, destination: str, *, is_folder: bool
    ) -> tuple[str, str]:
        """A folder that exists, for the copy to wait in, and the path that the copy will have."""
        kind, path = await self._shell.look(destination), PurePosixPath(destination)
        if kind == "folder":
            target = str(path / _own_name(source))
            is_there = is_folder and await self._shell.look(target) == "folder"
            return target if is_there else destination, target
        if kind == "no-parent":
            raise JobError(f"{self.rank} has no folder {path.parent}")
        if kind == "special" or (kind == "file" and (is_folder or destination.endswith("/"))):
            raise JobError(f"{destination} exists on {self.rank}, and is not a folder")
        return str(path.parent), str(
            path / (_own_name(source) if destination.endswith("/") else "")
        )


@contextmanager
def as_job_errors(rank: Rank, source: str, destination: str) -> Iterator[None]:
    """Raise what goes wrong on this machine, or in an archive, as a `JobError`."""
    try:
        yield
    except OSError as error:
        # The user does not know the hidden name.
        is_known = error.filename and ".gpujob-" not in str(error.filename)
        name = error.filename if is_known else destination if error.filename else source
        raise JobError(printable(f"cannot copy {name}: {error.strerror or error}")) from error
    except tarfile.TarError as error:
        raise JobError(f"{rank} sent a broken archive: {error}") from error


async def carry(route: Route, on_progress: OnProgress | None) -> None:
    """Try until the source holds still for long enough."""
    deadline = time.monotonic() + _RETRY_SECONDS
    for pause in (*_PAUSES, None):
        try:
            verdict = await _try(route, on_progress)
            is_last = pause is None or time.monotonic() > deadline
            if is_last or not (verdict.unsound or verdict.doubtful):
                # Files that belong together are replaced together, or not at all.
                if "" not in (unsound := verdict.unsound):
                    await to_the_end(route.staged.commit(replace=not unsound, omit=unsound))
                break
        finally:
            await to_the_end(_clean_up(route.staged))
        await asyncio.sleep(pause or 0)
    _report(route.name, verdict)


async def _try(route: Route, on_progress: OnProgress | None) -> Verdict:
    before = await route.source.states()
    try:
        await route.transfer(_counter(sum(state.size for state in before.values()), on_progress))
    except (JobError, OSError, tarfile.TarError):
        # tar gives up on a file that shrinks or vanishes under it.
        if _has_lost_data(before, await route.source.states()):
            return Verdict(unsound=[""])
        raise
    return await judge(
        route.source, route.staged, route.target, before, await route.source.states()
    )


def _counter(total: int, on_progress: OnProgress | None) -> Callable[[int], None]:
    done = 0

    def count(more: int) -> None:
        nonlocal done
        done += more
        if on_progress:
            on_progress(done, max(total, done))

    return count


def _has_lost_data(before: States, after: States) -> bool:
    """Whether any file may have shrunk or gone. One that ended up longer is taken for a log."""
    return any(
        (now := after.get(name)) is None
        or (now.changed != state.changed and now.size <= state.size)
        for name, state in before.items()
    )


def _report(source: str, verdict: Verdict) -> None:
    def named(names: list[str]) -> str:
        paths = [str(PurePosixPath(source, name)) for name in names[:_MOST_NAMED]]
        return printable(", ".join(paths)) + " and others" * (len(names) > _MOST_NAMED)

    if verdict.unsound:
        raise JobError(
            f"{named(verdict.unsound)} kept changing or is still being written, so no file was "
            "replaced; try again once it is saved"
        )
    if verdict.unfinished:
        logger.warning("%s is still being written", named(verdict.unfinished))


async def _clean_up(staged: StagedTree) -> None:
    with suppress(JobError, KubeError, OSError):  # The pod may be gone, and its files with it.
        await asyncio.wait_for(staged.remove(), _CLEAN_UP_SECONDS)


@asynccontextmanager
async def on_a_thread(
    work: Callable[[IO[bytes]], None], mode: Literal["rb", "wb"]
) -> AsyncIterator[socket.socket]:
    """Join blocking `work` to the loop by a pipe, which bounds memory and ends it when closed."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    def run() -> None:
        with theirs, theirs.makefile(mode) as stream:
            work(stream)

    thread = asyncio.ensure_future(asyncio.to_thread(run))
    hang_up = None
    try:
        with ours:
            yield ours
    except ConnectionError as error:  # If it was the thread that hung up, that will say why.
        hang_up = error
    finally:
        [failure] = await asyncio.gather(thread, return_exceptions=True)
        # A failure on this machine explains any in the pod, and so is raised first. Otherwise the
        # pod's error is the cause.
        if isinstance(failure, OSError) and not isinstance(failure, ConnectionError):
            raise failure
    if failure := failure or hang_up:
        raise failure


def _own_name(source: str) -> str:
    """The path's last name. It is empty for `folder/.`, which stands for what the folder holds."""
    name = source.rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") else name


def _local_source(source: str) -> tuple[Path, bool]:
    path = Path(os.path.realpath(source))
    if not (path.is_file() or path.is_dir()):
        raise JobError(f"there is no file or folder {source}")
    return path, path.is_dir()


def local_target(source: str, destination: str, *, is_folder: bool) -> Path:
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


def report_skip(name: str, why: str) -> None:
    logger.warning("%s", printable(f"left out {name}: {why}"))
