"""Joins this terminal to a rank's debugger, or to the command of a job that was run with -i."""

import asyncio
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, nullcontext, suppress
from typing import Any

from gpujob import ApiError, AsyncClient, Breakpoint, GpuJob, JobNotFound, KubeError, RankNotRunning
from gpujob.cli import exec_io
from gpujob.cli.following.attach import Check, coloured
from gpujob.cli.printing.terminal import say, warn
from gpujob.sdk import Job, Narrator, exit_code, is_over

_LEAVE_KEY = b"\x1d"  # Ctrl-], as in telnet.
_TICK_SECONDS = 0.25
_TRIES_BEFORE_A_WARNING = 12
_REFUSED = (401, 403)
_EARLIER_LINES = 20


class _Left(Exception):
    """The user has pressed the key that leaves."""


class _Keyboard:
    """Passes standard input to a rank, and raises `_Left` at the key that leaves."""

    def __init__(self, *, is_raw: bool) -> None:
        self.is_raw = is_raw
        self._stdin = exec_io.SharedStdin()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stdin.read():
            if self.is_raw and _LEAVE_KEY in data:
                raise _Left
            yield data

    async def attach(self, client: AsyncClient, job: GpuJob, **options: Any) -> int:
        with exec_io.raw_keyboard() if self.is_raw else nullcontext():
            sizes = exec_io.window_sizes() if self.is_raw else None
            return (await client.attach(job, stdin=self, tty=sizes, **options)).exit_code or 0


async def debug(
    client: AsyncClient, job: GpuJob, rank: int | Breakpoint | None, task: str | None
) -> int:
    keyboard = _Keyboard(is_raw=sys.stdin.isatty())
    try:
        return await keyboard.attach(client, job, rank=rank, task=task, on_output=_print)
    except _Left:
        say("")
        return 0


class Terminal:
    """Keeps standard input attached to a rank's command, in one pod after another."""

    def __init__(
        self, client: AsyncClient, job: GpuJob, rank: int | None = None, task: str | None = None
    ) -> None:
        self._client, self._rank, self._task = client, rank, task
        self._clock = asyncio.get_running_loop().time
        self._narrator = Narrator(job, self._clock(), coloured)
        has_tty = any(Job(job).main_container(name).get("tty") for name in Job(job).tasks)
        self._keyboard = _Keyboard(is_raw=has_tty and sys.stdin.isatty())
        self._is_shown = True  # Whether output and news are for this object to print.
        self._tail: int | None = None
        self._lines_shown, self._has_connected = 0, False
        self._tried, self._failures = "", 0

    async def follow(self, check: Check | None = None, *, is_new: bool = True) -> int | None:
        """Show the command's output. Returns the job's exit code, or None if the user leaves."""
        self._tail = None if is_new else _EARLIER_LINES
        try:
            await self._until_over(check)
        except _Left:
            say("")
            return None
        await self._show_earlier_lines()
        self._tell()
        return exit_code(self._narrator.job)

    async def feed(self, following: Coroutine[Any, Any, int]) -> int:
        """Only pass the input on, while `following` prints the logs and finds the exit code."""
        self._is_shown = False
        feeding, code = asyncio.create_task(self._until_over(None)), asyncio.create_task(following)
        try:
            await asyncio.wait([feeding, code], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                with suppress(JobNotFound):  # `following` tells of that.
                    feeding.result()
            return await code
        finally:
            feeding.cancel()
            code.cancel()

    async def _until_over(self, check: Check | None) -> None:
        narrator = self._narrator

        async def watch() -> None:
            async with aclosing(self._client.watch(narrator.job)) as versions:
                async for version in versions:
                    narrator.see(version, self._clock())

        async def narrate() -> None:
            """Print the job's news until it is over.

            A restart in place, or a hold, may come while the terminal is attached.
            """
            while not is_over(narrator.job):
                self._tell()
                await asyncio.sleep(_TICK_SECONDS)

        watching, narrating = asyncio.create_task(watch()), asyncio.create_task(narrate())
        try:
            while not (watching.done() or is_over(job := narrator.job)):
                if check:
                    check([job], self._clock() - narrator.changed_at)
                is_running = job.status and any(task.running for task in job.status.tasks)
                if is_running and job.resource_version != self._tried:
                    await self._try(job)
                await asyncio.wait([watching], timeout=_TICK_SECONDS)
            await watching
        finally:
            watching.cancel()
            narrating.cancel()

    async def _try(self, job: GpuJob) -> None:
        """Attach, until the command ends or the connection drops."""
        await self._show_earlier_lines()
        try:
            where = {"rank": self._rank, "task": self._task, "terminal": True}
            await self._keyboard.attach(self._client, job, on_output=self._print, **where)
        except RankNotRunning:
            self._tried = job.resource_version  # Its start will change the job's status.
        except KubeError as error:
            # A few failures are usual, since a pod's status lags behind its container's end.
            if isinstance(error, ApiError) and error.status in _REFUSED:
                raise
            self._failures += 1
            if self._failures == _TRIES_BEFORE_A_WARNING:
                warn(f"cannot attach, and keeps trying: {error}")
        else:
            self._has_connected, self._failures = True, 0
            self._tried = job.resource_version
            if self._is_shown and job.spec.total_replicas > 1:
                say("The command has ended in this pod. Ctrl-C stops waiting for the others.")

    async def _show_earlier_lines(self) -> None:
        """Print what the command wrote before the first connection, which gets only new output."""
        if self._has_connected or not self._is_shown:
            return
        where: dict[str, Any] = {"ranks": [self._rank or 0], "tasks": [*filter(None, [self._task])]}
        job = self._narrator.job
        lines = [line.text async for line in self._client.logs(job, tail=self._tail, **where)]
        for text in lines[self._lines_shown :]:
            print(text, flush=True)
        self._lines_shown = max(self._lines_shown, len(lines))

    def _print(self, rank: object, stream: str, data: bytes) -> None:
        self._has_connected, self._failures = True, 0
        if self._is_shown:
            _print(rank, stream, data)

    def _tell(self) -> None:
        if self._is_shown and (news := self._narrator.news(self._clock())):
            text = "\n".join(news)
            say(text.replace("\n", "\r\n") + "\r" if self._keyboard.is_raw else text)


def _print(_: object, stream: str, data: bytes) -> None:
    exec_io.write(stream, data)
