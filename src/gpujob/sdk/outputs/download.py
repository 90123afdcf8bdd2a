"""Lists and downloads files on a claim. A download that was cut short goes on where it stopped.

It is a copy as in `remote.copying`, with the same checks for files that change meanwhile. But its
hidden folder has a fixed name and outlasts an interruption, with a record of what it is a copy of.
"""

import asyncio
import json
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from gpujob.api.facts.outputs import FILES
from gpujob.api.model import fingerprint
from gpujob.kube.websocket import CHUNK
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote import archives
from gpujob.sdk.remote.changed_files import States
from gpujob.sdk.remote.copying import (
    OnProgress,
    Route,
    as_job_errors,
    carry,
    local_target,
    on_a_thread,
    report_skip,
)
from gpujob.sdk.remote.file_trees import FileState, LocalTree, StagedLocally, Writer
from gpujob.sdk.remote.pod_files import PodTree

_BLOCK = 1 << 20
_LARGE = 8 << 20  # A file of this size is fetched by itself, and smaller ones in one archive.
_SENT = 'cd "$1" && if [ -f sent ]; then stat -c %Y stamp && cat sent; fi'
_SEND_FROM = f'exec dd if="$1" bs={_BLOCK} skip="${{2#./}}"'
_SEND_LISTED = 'cd "$1" && xargs -0 tar -cf - || exit 1'
# A folder that vanishes meanwhile is no error, but one that may not be read is.
_LINKS = """
cd "$1" || exit 2
! { find . -type l -print0 2>&1 >&3 | grep 'Permission denied' >&2; } 3>&1
"""


@dataclass(frozen=True, slots=True)
class KeptFile:
    """A file that a run has written."""

    path: str
    """From the run's working folder."""
    size: int
    modified: datetime


@dataclass(frozen=True)
class KeptTree(PodTree):
    """A file or a folder on a claim, less the code that was sent and Python's caches."""

    run_folder: str = ""
    """The folder of the run that it is part of, if any."""
    is_in_use: bool = False
    """Whether a pod may be writing there. The reader cannot see which files it has open."""

    async def states(self, limit: int | None = None) -> States:
        states, (sent, stamp) = await super().states(limit), await self._sent()
        return {
            name: state._replace(
                writer=Writer.WRITES if state.is_recent and self.is_in_use else Writer.NONE
            )
            for name, state in states.items()
            if not (state.modified == stamp and name in sent)
            if "__pycache__" not in (parts := name.split("/")) and ".." not in parts
            if not name.startswith("/")
        }

    async def files(self, limit: int | None = None) -> list[KeptFile]:
        return [
            KeptFile(name, state.size, datetime.fromtimestamp(state.modified, UTC))
            for name, state in sorted((await self.states(limit)).items())
        ]

    async def links(self) -> list[str]:
        """The links that the command made, such as `last.ckpt`."""
        found, (sent, _) = await self.shell.ask(_LINKS, self.root), await self._sent()
        names = (line.removeprefix("./") for line in found.split("\0") if line)
        return [name for name in names if name not in sent]

    async def _sent(self) -> tuple[set[str], int | None]:
        """The sent files below the root, and the time that those have which nothing has changed."""
        answer = await self.shell.ask(_SENT, self.run_folder) if self.run_folder else ""
        stamp, *paths = answer.split("\n")
        prefix = f".{self.root.removeprefix(f'{self.run_folder}/{FILES}')}/"
        below = {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
        return below, int(stamp) if stamp.isdecimal() else None


@dataclass(frozen=True)
class _Partial(StagedLocally):
    """The files so far. They stay, for the next try, until a download has ended."""

    is_committed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def _record(self) -> Path:
        return self.root.with_name("record")

    async def commit(self, *, replace: bool, omit: list[str]) -> None:
        await super().commit(replace=replace, omit=omit)
        self.is_committed.set()

    async def remove(self) -> None:
        if self.is_committed.is_set():
            await asyncio.to_thread(shutil.rmtree, self.root.parent, ignore_errors=True)

    def renew(self, wanted: States) -> dict[str, int]:
        """Drop what is no part of the wanted files as they are now, and return the rest's sizes."""
        # The device's number and the inode's may differ from one mount of the claim to the next.
        now = {name: [state.size, state.modified, state.changed] for name, state in wanted.items()}
        self.root.parent.mkdir(exist_ok=True)
        earlier, sizes = {}, {}
        with suppress(OSError, ValueError):
            earlier = json.loads(self._record.read_text())
        for path in reversed([*archives.walk(self.root)] if self.root.exists() else []):
            name = "" if path == self.root else str(path.relative_to(self.root))
            if path.is_dir() and not path.is_symlink():
                with suppress(OSError):  # It still holds something.
                    path.rmdir()
            elif name in now and earlier.get(name) == now[name] and not path.is_symlink():
                sizes[name] = path.stat().st_size
            else:
                path.unlink()
        self._record.write_text(json.dumps(now))
        return sizes


async def download(
    source: KeptTree, name: str, destination: str, on_progress: OnProgress | None
) -> None:
    """Copy a file or a folder as `cp -r` does. `name` is the source as the user wrote it."""
    kind = await source.shell.look(source.root)
    if kind not in ("file", "folder"):
        raise JobError(f"{source.shell.rank} keeps no file or folder {name}")
    with as_job_errors(source.shell.rank, name, destination):
        target = local_target(name, destination, is_folder=kind == "folder")
        hidden = f".gpujob-partial-{fingerprint([source.root, os.fsencode(target.name)])}"
        folder = (target if target.is_dir() else target.parent) / hidden
        partial = _Partial(folder / "copy", target, report_skip)

        async def transfer(count: Callable[[int], None]) -> None:
            wanted = await source.states()
            sizes = await asyncio.to_thread(partial.renew, wanted)
            small = []
            for path, state in wanted.items():
                if not path or path in sizes or state.size >= _LARGE:
                    await _fetch_rest(source, path, state, partial.root / path, count)
                else:
                    small.append(path)
            if kind == "folder":
                partial.root.mkdir(exist_ok=True)
                if listed := [*small, *await source.links()]:
                    await _fetch_listed(source, listed, partial.root, count)

        await carry(Route(name, source, LocalTree(target), partial, transfer), on_progress)


async def _fetch_rest(
    source: KeptTree, name: str, state: FileState, path: Path, count: Callable[[int], None]
) -> None:
    """Add to a file's copy what it lacks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:

        async def write(data: bytes) -> None:
            count(file.write(data))

        if file.tell() == state.size:
            count(state.size)
        else:
            blocks = file.tell() // _BLOCK
            count(file.truncate(blocks * _BLOCK))
            await source.shell.run(_SEND_FROM, source.path_of(name), str(blocks), out=write)
    os.utime(path, (state.modified, state.modified))


async def _fetch_listed(
    source: KeptTree, paths: list[str], root: Path, count: Callable[[int], None]
) -> None:
    def unpack(stream: IO[bytes]) -> None:
        archives.unpack_folder(stream, root, report_skip)

    async def names() -> AsyncIterator[bytes]:
        data = os.fsencode("".join(f"./{path}\0" for path in paths))
        for start in range(0, len(data), CHUNK):
            yield data[start : start + CHUNK]

    async with on_a_thread(unpack, "rb") as pipe:

        async def write(data: bytes) -> None:
            await asyncio.get_running_loop().sock_sendall(pipe, data)
            count(len(data))

        await source.shell.run(_SEND_LISTED, source.root, stdin=names(), out=write)
