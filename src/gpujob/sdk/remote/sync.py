"""Keeps a dev box's folder in step with one on this machine. `inpod/sync.sh` is the pod's end."""

import asyncio
import logging
import os
import stat
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import count
from pathlib import Path

import watchfiles

from gpujob.api.facts.phases import current_phase
from gpujob.api.model import InvalidJob
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client, Forbidden, KubeError, Unauthorized
from gpujob.sdk import tasks
from gpujob.sdk.define.build import env_files_of
from gpujob.sdk.define.code.changes import FOLDER, FolderChanges, LocalFolder, version_of_file
from gpujob.sdk.errors import JobError, JobFailed, JobNotFound
from gpujob.sdk.insight.formatting import some
from gpujob.sdk.jobs import outcome, reading
from gpujob.sdk.remote.ranks import RankNotRunning, find_rank
from gpujob.sdk.remote.shell_session import ScriptFailed, ShellSession, open_shell
from gpujob.sdk.warn import warn

logger = logging.getLogger(__name__)

_STEP = 'sh "$GPUJOB_LAUNCH_SYNC_SCRIPT" "$@"'
_IS_SET_UP = '[ ! -s "$GPUJOB_LAUNCH_STATE/environment.sh" ] || echo yes'

_QUIET_MILLISECONDS = 50  # An editor's save is several events, such as a write and two renames.
_LONGEST_BURST_MILLISECONDS = 500
# No event tells of a change to git's index or to its global ignore file, and some file systems have
# no events at all. So there is also a look after a pause, which is longer for a large folder.
_PAUSE_SECONDS, _PAUSE_IN_LOOKS = 3, 20
_RETRY_SECONDS = 0.3
_PATIENCE_SECONDS, _SLOWEST_BYTES_A_SECOND = 60, 10_000  # Or the connection counts as lost.
_MOST_LOOKS = 5
_PATHS_AT_ONCE = 200
_MOST_NAMED = 10


class _Unreadable(Exception):
    """The folder cannot be sent as it is now."""


class Sync:
    """A folder that is being kept in step with a dev box."""

    def __init__(self, client: Client, job: GpuJob, folder: Path | None) -> None:
        self.folder = folder
        """On this machine. None if nothing is sent."""
        self.conflicts: tuple[str, ...] = ()
        """The files that were changed in the pod as well as here, and so wait to be sent."""
        self._client, self._job = client, job
        self._local = folder and LocalFolder(folder, env_files_of(job))
        self._sent: dict[str, str] = {}  # The version of each entry that the pod was last offered.
        self._touched: set[str] = set()
        self._watched: set[str] = set()
        self._watchers: dict[asyncio.Task[None], asyncio.Event] = {}  # With what stops each.
        self._may_differ = asyncio.Event()
        self._has_begun = asyncio.Event()
        self._is_connected = self._is_ending = False
        self._said: set[str] = set()
        self._trouble = ""

    async def _run(self) -> None:
        """Connect again for as long as the job exists, also once it has been suspended."""
        try:
            for failures in count():
                try:
                    await self._connect()
                    return
                except (KubeError, RankNotRunning, TimeoutError) as error:
                    if isinstance(error, Forbidden | Unauthorized) and not self._has_begun.is_set():
                        raise
                    self._is_connected = False
                    if self._is_ending:
                        logger.warning("the last changes may have to wait until you rejoin")
                        return
                    # Keep quiet about the first few failures before the sync has begun: a pod whose
                    # `setup` fails also ends its connection.
                    if self._has_begun.is_set() or failures > 3:
                        why = str(error) or "it does not answer"
                        self._complain(f"cannot reach {self._job.name} ({why})", only_first=True)
                    await asyncio.sleep(_RETRY_SECONDS * min(failures + 1, 10))
        except JobNotFound:
            if not self._has_begun.is_set():
                raise
        finally:
            self._stop_watching()
            await asyncio.gather(*self._watchers)

    async def _connect(self) -> None:
        job = await self._running_job()
        if self._local and _folder_of(job) != _folder_of(self._job):
            self._is_connected = False
            problem = printable(f"{job.name} was taken over for the folder {_folder_of(job)}")
            if not self._has_begun.is_set():
                raise JobError(problem)
            logger.warning("%s, so saved files are sent no more", problem)
            return
        rank = await find_rank(self._client, job, None, None)
        async with open_shell(self._client, self._job.namespace, rank) as shell:
            while not await asyncio.wait_for(shell.run(_IS_SET_UP), _PATIENCE_SECONDS):  # noqa: ASYNC110
                await asyncio.sleep(_RETRY_SECONDS)
            self._is_connected = True
            if self._local:
                await self._keep_in_step(shell, self._local)
        self._has_begun.set()

    async def _running_job(self) -> GpuJob:
        async with aclosing(reading.versions(self._client, self._job)) as versions:
            while current_phase(job := await anext(versions)) is not Phase.RUNNING:
                if self._has_begun.is_set():
                    continue
                if outcome.is_over(job):
                    raise JobFailed(job)
                if outcome.is_suspended(job):
                    raise JobError(f"{job.name} is {outcome.state(job)}; `gpujob dev` wakes it")
        return job

    async def _keep_in_step(self, shell: ShellSession, local: LocalFolder) -> None:
        is_known = False
        while True:
            self._may_differ.clear()
            is_last, began = self._is_ending, time.monotonic()
            try:
                if not is_known:
                    self._sent, is_known = _versions(await _step(shell, "list")), True
                await self._send(shell, local)
                self._complain("")
            except ScriptFailed as error:
                is_known = False
                self._complain(f"{self._job.name} cannot take all files ({error})")
            except _Unreadable as error:
                self._complain(str(error))
            self._has_begun.set()
            if is_last:
                return
            pause = max(_PAUSE_SECONDS, _PAUSE_IN_LOOKS * min(time.monotonic() - began, 3))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._may_differ.wait(), pause)

    async def _look(self, local: LocalFolder) -> FolderChanges:
        """Find what has changed in the folder since it was last sent.

        It tries again if a file goes while it looks, as an editor's temporary ones do.
        """
        touched, self._touched, tries = self._touched, set(), _MOST_LOOKS
        while True:
            try:
                return await asyncio.to_thread(local.changes, self._sent, touched)
            except (OSError, UnicodeError, InvalidJob) as error:
                if not (isinstance(error, OSError) and (tries := tries - 1)):
                    raise _Unreadable(error) from None
            await asyncio.sleep(_QUIET_MILLISECONDS / 1000)

    async def _send(self, shell: ShellSession, local: LocalFolder) -> None:
        # This is asked even with no conflicts, and so finds out about a lost connection.
        for start in range(0, len(self.conflicts) or 1, _PATHS_AT_ONCE):
            free = await _step(shell, "free", self.conflicts[start : start + _PATHS_AT_ONCE])
            for name in _paths(free):
                self._sent.pop(name.removeprefix("./"), None)
        changes = await self._look(local)
        self._watch(local.root, changes)
        for text in changes.warnings:
            if text not in self._said:
                self._said.add(text)
                (logger.warning if self._has_begun.is_set() else warn)(f"code: {text}")
        gone, said = sorted(self._sent.keys() - changes.versions.keys()), bytearray()
        try:
            for start in range(0, len(gone), _PATHS_AT_ONCE):
                said += await _step(shell, "delete", gone[start : start + _PATHS_AT_ONCE])
            if changes.changed:
                said += await _step(shell, "write", data=changes.archive)
        except ScriptFailed as error:  # It has gone on with the other files.
            self._take_note(bytes(said) + error.output, changes)
            raise
        self._take_note(bytes(said), changes)
        self._sent = changes.versions

    def _take_note(self, said: bytes, changes: FolderChanges) -> None:
        """Tell of the files that the pod has left alone."""
        left = [text.split(" ./", 1) for text in _paths(said)]
        unwritten = [name for what, name in left if what == "not-written"]
        if undeleted := [name for what, name in left if what == "not-deleted"]:
            logger.warning("changed in the pod, and so not deleted there: %s", _some(undeleted))
        if new := [name for name in unwritten if name not in self.conflicts]:
            logger.warning(
                "changed in the pod, and so not overwritten: %s. Delete or rename it there, and "
                "your version follows.",
                _some(new),
            )
        waiting = ({*self.conflicts} - {*changes.changed}) & changes.versions.keys()
        self.conflicts = tuple(sorted({*waiting, *unwritten}))

    def _complain(self, trouble: str, *, only_first: bool = False) -> None:
        """Say once that saved files do not arrive, and with no trouble that they do again."""
        if trouble == self._trouble or (only_first and self._trouble):
            return
        self._trouble = trouble
        if trouble:
            logger.warning("%s", printable(f"saved files wait until this is over: {trouble}"))
        else:
            logger.warning("the folder of %s is in step again", self._job.name)

    def _watch(self, root: Path, changes: FolderChanges) -> None:
        """Watch each folder that is sent. A recursive watch would also crawl through data sets."""
        folders = {"", *(name for name, version in changes.versions.items() if version == FOLDER)}
        if folders == self._watched:
            return

        async def watch() -> None:
            self._may_differ.set()  # Files may have been saved since the look.
            try:
                async for events in watchfiles.awatch(
                    *(root / name for name in folders),
                    watch_filter=None,
                    stop_event=stop,
                    recursive=False,
                    step=_QUIET_MILLISECONDS,
                    debounce=_LONGEST_BURST_MILLISECONDS,
                ):
                    names = {path.removeprefix(f"{root}/") for _, path in events}
                    if names & folders:  # It may be a new folder of the same name.
                        self._watched = set()
                    self._touched |= names
                    self._may_differ.set()
            except FileNotFoundError:
                self._watched = set()
            except Exception as error:  # Its errors have many types, some inside groups.
                text = f"cannot watch {root} ({error}), so saved files take some seconds to arrive"
                logger.warning("%s", printable(text))

        self._stop_watching()
        self._watched, stop = folders, asyncio.Event()
        self._watchers[task := asyncio.create_task(watch())] = stop
        task.add_done_callback(self._watchers.pop)

    def _stop_watching(self) -> None:
        for stop in self._watchers.values():  # Cancelling would wait for the watcher's thread.
            stop.set()


@asynccontextmanager
async def keep_in_step(client: Client, job: GpuJob, folder: Path | None) -> AsyncIterator[Sync]:
    """Enter once the box is set up and has the folder. The last changes are sent on leaving."""
    sync = Sync(client, job, folder)
    running, begun = asyncio.create_task(sync._run()), asyncio.create_task(sync._has_begun.wait())
    try:
        await asyncio.wait([running, begun], return_when=asyncio.FIRST_COMPLETED)
        if running.done():
            running.result()
        yield sync
        sync._is_ending = True
        sync._may_differ.set()
        await asyncio.wait([running], timeout=None if sync._is_connected else 0)
        if running.done():
            running.result()
    finally:
        await tasks.stop(running, begun)


async def _step(
    shell: ShellSession, step: str, names: Iterable[str] = (), data: bytes = b""
) -> bytes:
    async with asyncio.timeout(_PATIENCE_SECONDS + len(data) / _SLOWEST_BYTES_A_SECOND):
        return await shell.run(_STEP, step, *(f"./{name}" for name in names), data=data)


def _versions(listing: bytes) -> dict[str, str]:
    """Read the step `list`. A link, or a name that sha256sum garbles, is simply sent again."""
    entries, _, hashes = os.fsdecode(listing).partition("\0")
    digests = {
        name: digest for digest, _, name in (x.partition("  ./") for x in hashes.split("\n"))
    }
    versions = {}
    for entry in f"\n{entries}".removesuffix("\n").split("\n//")[1:]:
        text, _, name = entry.partition(" ./")
        mode = int(text, 16)
        versions[name] = (
            FOLDER if stat.S_ISDIR(mode) else version_of_file(mode, digests.get(name, ""))
        )
    return versions


def _folder_of(job: GpuJob) -> str:
    return job.spec.dev.folder if job.spec.dev else ""


def _paths(said: bytes) -> list[str]:
    return os.fsdecode(said).split("\0")[:-1]


def _some(names: list[str]) -> str:
    return printable(some(names, _MOST_NAMED))
