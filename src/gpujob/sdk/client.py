"""Everything that a user does with jobs, for asyncio. `gpujob.sdk.blocking` wraps it.

A method only names the job and hands over to the module that does the work. It imports that module
itself unless most commands need it, so that the command line starts quickly.
"""

import asyncio
import builtins
import copy
import os
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import msgspec

from gpujob.api.model import Object
from gpujob.api.reasons.stacks import Breakpoint
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Failure, Phase
from gpujob.kube import Client as KubeClient
from gpujob.kube.config import Config, load_config
from gpujob.kube.transport import Transport
from gpujob.sdk.arguments import checked_methods
from gpujob.sdk.jobs import actions, listing, outcome, reading, waiting
from gpujob.sdk.jobs.editing import Edit, Guard, delete_job, edit_spec
from gpujob.sdk.jobs.history import job_or_record, job_with_logs, jobs_with_logs
from gpujob.sdk.jobs.reading import JobEvent, JobRef, Scope, Selector, Target, as_job
from gpujob.sdk.live import Informers
from gpujob.sdk.logs import Gap, LogLine, Selection
from gpujob.sdk.logs.jobs import logs_of, only_lines
from gpujob.sdk.logs.lines import KEPT_LINES, moment
from gpujob.sdk.logs.pods import list_pods_of
from gpujob.sdk.remote import attaching, commands, forwarding
from gpujob.sdk.remote.ranks import find_rank
from gpujob.sdk.remote.stacks import Stacks, read_stacks

if TYPE_CHECKING:
    from gpujob.sdk.insight import (
        Check,
        Description,
        Explanation,
        Overview,
        Progress,
        Summary,
        Usage,
    )
    from gpujob.sdk.insight.progress.collect import ProgressReader
    from gpujob.sdk.insight.view import AsyncLiveView
    from gpujob.sdk.jobs.submitting import Submitter
    from gpujob.sdk.outputs.download import KeptFile
    from gpujob.sdk.outputs.runs import KeptRun
    from gpujob.sdk.remote.profile import Profile
    from gpujob.sdk.remote.sync import Sync
    from gpujob.sdk.volumes import Volume

T = TypeVar("T")

_TOP_SECONDS = 1


@checked_methods
class AsyncClient:
    """The jobs of the cluster that kubectl would use: `async with AsyncClient() as client`."""

    kube: KubeClient
    """The connection, for objects other than jobs."""

    def __init__(
        self,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._connect(load_config(kubeconfig, context))
        self.namespace = namespace or self.kube.namespace

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._informers.close()
        await self.kube.__aexit__()

    async def submit(
        self, job: GpuJob | Mapping[str, Any], *, dry_run: bool = False, replace: bool = False
    ) -> GpuJob:
        """Create a job, and return it as stored. A mapping may be any kind that converts.

        With `replace`, a job of that name which is over runs again as this one.
        """
        if dry_run:
            return await self._submitter(replace).rehearse(job)
        return (await self.submit_all([job], replace=replace))[0]

    async def submit_all(
        self,
        jobs: Iterable[GpuJob | Mapping[str, Any]],
        *,
        on_submit: Callable[[GpuJob], object] | None = None,
        replace: bool = False,
    ) -> builtins.list[GpuJob]:
        """Create the jobs, or none if the cluster would refuse one.

        `on_submit` gets each as it is stored, which tells what an interruption has left behind.
        """
        return await self._submitter(replace).submit_all(jobs, on_submit)

    async def image_of(self, job: JobRef) -> str | None:
        """The image that a follower of this job or sweep gets if it names none, if there is one."""
        from gpujob.sdk.jobs.related import image_of

        return await image_of(self.kube, self._target(job))

    async def rerun(self, /, job: JobRef, command: Sequence[str] = (), **changes: Any) -> GpuJob:
        """Submit a new job with this one's spec and code. `changes` are as for `gpujob.job`."""
        from gpujob.sdk.define import options

        return await self.submit(options.job(command, like=await self.get(job), **changes))

    async def dev(
        self, /, *, replace: bool = False, dry_run: bool = False, **options: Any
    ) -> GpuJob:
        """Start a job to work in, or rejoin or wake it. `options` are as for `gpujob.job`.

        A box that runs takes other options only with `replace`. Follow this with `sync`.
        """
        from gpujob.sdk.jobs.dev_box import join

        return await join(self.kube, self.namespace, options, replace=replace, dry_run=dry_run)

    @asynccontextmanager
    async def sync(self, job: JobRef, folder: str | Path | None = None) -> "AsyncIterator[Sync]":
        """Wait until a dev box is ready. Inside the block, files arrive there as they are saved.

        `folder` is by default the current one, if the box was started from it.
        """
        from gpujob.sdk.jobs.dev_box import folder_to_sync
        from gpujob.sdk.remote.sync import keep_in_step

        found = job if isinstance(job, GpuJob) and job.uid else await self.get(job)
        async with keep_in_step(self.kube, found, folder_to_sync(found, folder)) as sync:
            yield sync

    async def result(self, job: JobRef, *, timeout: float | None = None) -> Any:
        """Wait, as `wait` does, for what the job's function returns on rank 0.

        If the job keeps outputs, that outlasts its pods and the job itself.
        """
        from gpujob.sdk.jobs.results import read_result

        return await read_result(self.kube, self._target(job), job, timeout)

    async def get(self, job: JobRef, *, history: bool = False) -> GpuJob:
        """The job as it is now. With `history`, a deleted job's record will do."""
        if history:
            return await job_or_record(self.kube, self._target(job))
        return as_job(await reading.read_document(self.kube, self._target(job)))

    async def list(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
        user: str | None = None,
        mine: bool = False,
        history: bool = False,
    ) -> builtins.list[GpuJob]:
        """The jobs with these labels, such as `team=vision`, or these names, or else all jobs.

        `user` or `mine` picks those that one person submitted. With `history`, deleted jobs follow,
        cut down to what the history keeps.
        """
        found = await self.list_documents(
            selector,
            all_namespaces=all_namespaces,
            names=names,
            phase=phase,
            user=user,
            mine=mine,
            history=history,
        )
        return [*map(as_job, found)]

    async def list_documents(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
        user: str | None = None,
        mine: bool = False,
        history: bool = False,
    ) -> builtins.list[Object]:
        """As `list`, but as the server has them, with any fields newer than this program."""
        scope = self._scope(selector, all_namespaces, names)
        wanted = listing.Filter.of(phase, user, mine, history)
        parts = self._in_parts(msgspec.json.decode, scope, names, wanted, listing.ALL)
        return [job async for part in parts for job in part]

    async def documents_in_parts(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
        user: str | None = None,
        mine: bool = False,
        history: bool = False,
    ) -> AsyncGenerator[builtins.list[Object]]:
        """As `list_documents`, some hundreds at a time. The first come before the rest are read."""
        scope = self._scope(selector, all_namespaces, names)
        wanted = listing.Filter.of(phase, user, mine, history)
        parts = listing.cut_up(self._in_parts(msgspec.Raw.copy, scope, names, wanted))
        async with aclosing(parts):
            async for part in parts:  # Each is decoded late, as a dict is far larger than its JSON.
                yield [*map(msgspec.json.decode, part)]

    async def failures(self, job: JobRef) -> tuple[Failure, ...]:
        """The first cause of each of the job's latest incidents, newest last."""
        status = (await self.get(job)).status
        return status.failures if status else ()

    async def why(self, job: JobRef) -> "Explanation":
        """Why the job waits, failed or is silent, with live numbers and the next step."""
        from gpujob.sdk.insight import reads
        from gpujob.sdk.insight.why.explanation import explain

        return await explain(self.kube, await self.get(job), partial(reads.cluster_use, self.kube))

    async def describe(self, job: JobRef) -> "Description":
        """The job with its attempts, the state of each rank, and its GPU time so far."""
        [found] = [description async for description in self.describe_all(names=[job])]
        return found

    async def describe_all(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
    ) -> "AsyncGenerator[Description]":
        """As `describe`, for the jobs that `list` would return, with few requests however many."""
        from gpujob.sdk.insight.reports.description import describe_all

        scope = self._scope(selector, all_namespaces, names)
        # The first part is small enough that its jobs' pods can be asked for by name.
        parts = self._in_parts(reading.read_job, scope, names, listing.Filter(), reading.MOST_NAMES)
        async with aclosing(parts):
            async for jobs in parts:
                async for description in describe_all(self.kube, jobs):
                    yield description

    async def summaries(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
        user: str | None = None,
        mine: bool = False,
        history: bool = False,
    ) -> "builtins.list[Summary]":
        """The rows of `gpujob list`: each job with the reason why it waits or ended."""
        parts = self.summaries_in_parts(
            selector,
            all_namespaces=all_namespaces,
            names=names,
            phase=phase,
            user=user,
            mine=mine,
            history=history,
        )
        return [row async for part in parts for row in part]

    async def summaries_in_parts(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
        user: str | None = None,
        mine: bool = False,
        history: bool = False,
    ) -> "AsyncGenerator[builtins.list[Summary]]":
        """As `summaries`, some hundreds at a time. The first come before the rest are read."""
        from gpujob.sdk.insight.reports.summaries import read_summary

        scope = self._scope(selector, all_namespaces, names)
        wanted = listing.Filter.of(phase, user, mine, history)
        parts = listing.cut_up(self._in_parts(read_summary, scope, names, wanted))
        async with aclosing(parts):
            async for part in parts:
                yield part

    def live(self, selector: Selector = None, *, all_namespaces: bool = False) -> "AsyncLiveView":
        """A view of these jobs that watches keep up to date, for the length of a `with` block.

        All the views and streams of one client share their watches.
        """
        from gpujob.sdk.insight.view import AsyncLiveView

        scope, progress = self._scope(selector, all_namespaces), self._progress_reader()
        return AsyncLiveView(self.kube, self._informers, progress, scope, self.namespace)

    async def top(
        self, selector: Selector = None, *, all_namespaces: bool = False, early: bool = False
    ) -> "AsyncGenerator[Overview]":
        """Jobs, and the GPUs in use on each node: at once, and then every second.

        With `early`, the first comes before the end of a long list of jobs, and says so.
        """
        async with self.live(selector, all_namespaces=all_namespaces) as view:
            while True:
                yield await view.overview(early=early)
                await asyncio.sleep(_TOP_SECONDS)

    @asynccontextmanager
    async def ui(
        self,
        *,
        port: int = 0,
        no_browser: bool = False,
        all_namespaces: bool = False,
        command_flags: str = "",
    ) -> AsyncIterator[str]:
        """Inside the block, the dashboard is served on loopback. It gives the URL, with its token.

        `command_flags`, such as ` --context prod`, go into the commands that its pages suggest.
        """
        from gpujob.ui.server import serve

        async with serve(self, port, no_browser, all_namespaces, command_flags) as url:
            yield url

    async def usage(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        by: str = "job",
        since: str | timedelta | datetime | None = None,
        on_part: Callable[["Usage"], object] | None = None,
    ) -> "Usage":
        """GPU-hours, useful and lost, by `job`, `namespace`, `user`, `day` or `label:KEY`.

        Deleted jobs count for as long as the history has them.
        `since`, a time or a length such as `7d`, leaves out the jobs that had stopped by then.
        During a long list, `on_part` now and then gets the sums of the jobs read so far.
        """
        from gpujob.sdk.insight.reports.usage import sum_usage

        scope = self._scope(selector, all_namespaces)
        return await sum_usage(self.kube, scope, by, moment(since), on_part)

    async def progress(
        self,
        *jobs: JobRef,
        selector: Selector = None,
        all_namespaces: bool = False,
        rank: int | None = None,
        tail: int | None = KEPT_LINES,
        sort: str | None = None,
        on_part: Callable[[builtins.list["Progress"]], object] | None = None,
    ) -> "builtins.list[Progress]":
        """For each job: the step, the time left and the metrics in its log's last `tail` lines.

        Unless `tail` is lowered, a later call reads only what the logs have gained. Before a long
        read, `on_part` gets what the very last lines say. `sort` orders the jobs by a metric's last
        value: least first, or with `-METRIC` greatest first.
        """
        from gpujob.sdk.insight.progress.report import sorted_by

        if selector or all_namespaces:
            found = await self.list(selector, all_namespaces=all_namespaces, names=jobs)
        else:
            found = await jobs_with_logs(self.kube, [*map(self._target, jobs)])
        pods = await list_pods_of(self.kube, found)
        read = await self._progress_reader().read(found, pods, rank, tail, on_part)
        return sorted_by(read, sort) if sort else read

    async def doctor(self) -> "builtins.list[Check]":
        """Check the CRD, the controller, permissions, GPUs, gangs and what jobs need here."""
        from gpujob.sdk.insight.doctor.collect import check_cluster

        return await check_cluster(self.kube, self.namespace)

    async def watch_all(
        self, selector: Selector = None, *, all_namespaces: bool = False
    ) -> AsyncGenerator[JobEvent]:
        """A list of the jobs and then each change, without end. It lists again if it must."""
        scope = self._scope(selector, all_namespaces)
        async with aclosing(self._informers.job_events(scope)) as events:
            async for event in events:
                yield event

    async def watch(self, job: JobRef) -> AsyncGenerator[GpuJob]:
        """The job now and after each change, until it is over."""
        async with aclosing(reading.versions(self.kube, await self.get(job))) as versions:
            async for version in versions:
                yield version
                if outcome.is_over(version):
                    return

    @overload
    async def wait(
        self, job: JobRef, *, until: Phase | str = ..., timeout: float | None = ...
    ) -> GpuJob: ...
    @overload
    async def wait(
        self, job: builtins.list[Any], *, until: Phase | str = ..., timeout: float | None = ...
    ) -> builtins.list[GpuJob]: ...
    async def wait(
        self,
        job: JobRef | builtins.list[JobRef],
        *,
        until: Phase | str = Phase.SUCCEEDED,
        timeout: float | None = None,
    ) -> GpuJob | builtins.list[GpuJob]:
        """Wait for a phase, by default for success. Raises `JobFailed` or `WaitTimeout`.

        A job that has succeeded has also been Pending and Running. Of a list, it waits for every
        job before it raises the first one's error.
        """
        goal, wanted = outcome.parse_phase(until), job if isinstance(job, list) else [job]
        found = await self.list(names=wanted) if wanted else []
        found = await waiting.wait_for(self.kube, found, goal, timeout)
        return found if isinstance(job, list) else found[0]

    async def wait_all(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        until: Phase | str = Phase.SUCCEEDED,
        timeout: float | None = None,
    ) -> AsyncGenerator[JobEvent]:
        """Wait for the jobs that `list` would return, and yield what becomes of each.

        A job has a Waiting event for each version, and ends with Reached, or with Missed and the
        `error` that `wait` would raise.
        """
        goal = outcome.parse_phase(until)
        found = await self.list(selector, all_namespaces=all_namespaces, names=names)
        async with aclosing(waiting.wait_for_all(self.kube, found, goal, timeout)) as events:
            async for event in events:
                yield event

    async def logs(
        self,
        job: JobRef,
        *,
        follow: bool = False,
        tasks: Collection[str] = (),
        ranks: Collection[int] = (),
        pattern: str | re.Pattern[str] | None = None,
        tail: int | None = None,
        since: str | timedelta | datetime | None = None,
        attempt: int | None = None,
        previous: bool = False,
    ) -> AsyncGenerator[LogLine]:
        """The lines of all the job's pods. With `follow`, of every attempt until it is over.

        If the job keeps outputs, its whole logs are there too, even once it is deleted.
        """
        found = await job_with_logs(self.kube, self._target(job))
        selection = Selection.of(tasks, ranks, pattern, tail, False, since, attempt, previous)
        lines = only_lines(logs_of(self.kube, [found], selection, follow=follow))
        async with aclosing(lines):
            async for line in lines:
                yield line

    async def logs_all(
        self,
        jobs: Sequence[GpuJob],
        *,
        follow: bool = False,
        tasks: Collection[str] = (),
        ranks: Collection[int] = (),
        pattern: str | re.Pattern[str] | None = None,
        tail: int | None = None,
        since: str | timedelta | datetime | None = None,
        attempt: int | None = None,
        previous: bool = False,
        redraws: bool = False,
    ) -> AsyncGenerator[builtins.list[LogLine] | Gap | JobEvent]:
        """As `logs`, for jobs that `list` or `submit` has just returned.

        It yields batches of lines, and a `Gap` for what cannot be read. Each job's lines end with a
        Listed event. With `follow`, they are mixed with Changed events until one shows that the
        job is over, or until Deleted. With `redraws`, every state of a progress bar is a line.
        """
        redraws = redraws and follow
        selection = Selection.of(tasks, ranks, pattern, tail, redraws, since, attempt, previous)
        async with aclosing(logs_of(self.kube, jobs, selection, follow=follow)) as items:
            async for item in items:
                yield item

    async def exec(
        self,
        job: JobRef,
        command: Sequence[str],
        *,
        rank: int | None = None,
        task: str | None = None,
        container: str | None = None,
        stdin: bytes | AsyncIterable[bytes] | None = None,
        tty: AsyncIterable[os.terminal_size] | None = None,
        timeout: float | None = None,
        on_output: commands.OnOutput | None = None,
    ) -> commands.ExecResult:
        """Run a command on one rank, by default 0. An exit code other than 0 is no error."""
        request = commands.ExecRequest(command, stdin, tty, timeout, on_output)
        found = await self.get(job)
        return await commands.run_on_rank(self.kube, found, request, rank, task, container)

    async def exec_all(
        self,
        job: JobRef,
        command: Sequence[str],
        *,
        task: str | None = None,
        container: str | None = None,
        stdin: bytes | None = None,
        timeout: float | None = None,
        on_output: commands.OnOutput | None = None,
    ) -> builtins.list[commands.ExecResult]:
        """Run a command on every rank at once. A rank where that fails has an `error`."""
        request = commands.ExecRequest(command, stdin, None, timeout, on_output)
        return await commands.run_on_all(self.kube, await self.get(job), request, task, container)

    async def breakpoints(self, job: JobRef) -> builtins.list[Breakpoint]:
        """The processes that wait at `breakpoint()`, by rank."""
        return (await attaching.find_breakpoints(self.kube, await self.get(job)))[0]

    async def attach(
        self,
        job: JobRef,
        *,
        rank: int | Breakpoint | None = None,
        task: str | None = None,
        stdin: bytes | AsyncIterable[bytes] = b"",
        tty: AsyncIterable[os.terminal_size] | None = None,
        terminal: bool = False,
        timeout: float | None = None,
        on_output: commands.OnOutput | None = None,
    ) -> commands.ExecResult:
        """Give pdb's commands to a rank that waits at a breakpoint, by default the lowest.

        If they end without `continue`, it keeps waiting. Where none waits, or with `terminal`, the
        input goes to the command of a job that has `stdin`, until that command ends.
        """
        streams = commands.ExecRequest(None, stdin, tty, timeout, on_output)
        return await attaching.attach(self.kube, await self.get(job), streams, rank, task, terminal)

    async def attach_all(
        self,
        job: JobRef,
        *,
        task: str | None = None,
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> builtins.list[tuple[Breakpoint, commands.ExecResult]]:
        """Give the same commands to every process that waits, and that nobody is attached to."""
        streams = commands.ExecRequest(None, stdin, None, timeout)
        return await attaching.attach_all(self.kube, await self.get(job), streams, task)

    async def stacks(self, job: JobRef) -> Stacks:
        """Every rank's Python stack, with equal ones folded. Raises `JobError` if there is none."""
        return await read_stacks(self.kube, await self.get(job))

    async def profile(self, job: JobRef, *, seconds: float = 5) -> "Profile":
        """Sample every rank for so long: where its time goes, and which the others wait for."""
        from gpujob.sdk.remote.profile import read_profile

        return await read_profile(self.kube, await self.get(job), seconds)

    @asynccontextmanager
    async def port_forward(
        self,
        job: JobRef,
        port: int,
        *,
        local_port: int = 0,
        address: str = forwarding.LOOPBACK,
        rank: int | None = None,
        task: str | None = None,
    ) -> AsyncIterator[forwarding.PortForward]:
        """Inside the block, a local port leads to the rank's, across restarts. 0 picks one."""
        found = await self.get(job)
        chosen = await find_rank(self.kube, found, rank, task)
        async with forwarding.listen(
            self.kube, found, chosen, port, address, local_port
        ) as forward:
            yield forward

    async def ssh(
        self,
        job: JobRef,
        command: str | Sequence[str] = (),
        *,
        rank: int | None = None,
        task: str | None = None,
        tty: bool = False,
    ) -> int:
        """Run this machine's `ssh` on this process's streams, and return its exit code.

        The command is shell text or a list of words. With none, the session is a shell.
        """
        from gpujob.sdk.remote.ssh.host import SshHost

        found = await self.get(job)
        await find_rank(self.kube, found, rank, task)
        return await SshHost(self._config, found, rank, task).run(command, tty=tty)

    async def ssh_config(
        self, job: JobRef, *, rank: int | None = None, task: str | None = None, save: bool = False
    ) -> str:
        """A block for `~/.ssh/config` whose `Host` is the job's name. `save` also puts it there."""
        from gpujob.sdk.remote.ssh.host import SshHost

        host = SshHost(self._config, await self.get(job), rank, task)
        if save:
            host.save()
        return host.block()

    async def ssh_stdio(
        self, job: JobRef, *, rank: int | None = None, task: str | None = None
    ) -> None:
        """Serve one ssh connection on standard input and output, as a `ProxyCommand` must."""
        from gpujob.sdk.remote.ssh.server import serve_stdio

        await serve_stdio(self.kube, await self.get(job), rank, task)

    async def cp(
        self,
        source: str | Path,
        destination: str | Path,
        *,
        rank: int | None = None,
        task: str | None = None,
        container: str | None = None,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> None:
        """Copy a file or a folder, as `cp -r` does. One of the two is a string `JOB:PATH`.

        With no pod running, a download reads the job's outputs or volumes.
        """
        from gpujob.sdk.outputs.access import copy_path  # Only copies need tarfile.
        from gpujob.sdk.remote.copying import parse_copy

        copy = parse_copy(source, destination)
        await copy_path(self.kube, self._target(copy.job), copy, rank, task, container, on_progress)

    async def outputs(
        self,
        job: JobRef | None = None,
        destination: str | Path | None = None,
        *,
        run: str | None = None,
        claim: str | None = None,
        limit: int | None = None,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> "builtins.list[KeptRun] | builtins.list[KeptFile]":
        """List the kept runs, or a job's files, or download those into the folder `destination`.

        The job may have been deleted; its name then stands for the latest run, unless `run` is
        given. A download that was cut short goes on where it stopped. A list of files ends, with a
        warning, at `limit`.
        """
        from gpujob.sdk.outputs import access, runs

        if job is None:
            if destination is not None or run:
                raise ValueError("destination and run need a job")
            return await runs.list_runs(self.kube, self.namespace, claim, sizes=True)
        return await access.read_outputs(
            self.kube, self._target(job), job, destination, claim, run, on_progress, limit
        )

    async def read_output(self, job: JobRef, path: str) -> AsyncGenerator[bytes]:
        """The bytes of one file that `outputs` lists. It follows no link, so it stays inside."""
        from gpujob.sdk.outputs.access import read_file

        async with aclosing(read_file(self.kube, self._target(job), job, path)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def suspend(self, job: JobRef) -> GpuJob:
        """Stop the pods and free their GPUs, until `resume`."""
        return await self._edit(job, actions.suspend)

    async def resume(self, job: JobRef) -> GpuJob:
        """Start a new attempt of a job that is suspended, or that a policy aborted."""
        return await self._edit(job, actions.Requester(Action.RESUME_JOB))

    async def restart(
        self,
        job: JobRef,
        command: Sequence[str] = (),
        *,
        code: str | os.PathLike[str] | None = None,
        rerun_setup: bool = False,
    ) -> GpuJob:
        """Restart all ranks, without spending a retry. `command` and `code` replace the job's.

        A job that restarts in place keeps its pods, where `setup` runs again only if asked.
        """
        if not (command or code is not None or rerun_setup):
            return await self._edit(job, actions.Requester(Action.RESTART_JOB))
        from gpujob.sdk.jobs.new_code import restart_with

        target = self._target(job)
        return await restart_with(self.kube, target, command, code, rerun_setup=rerun_setup)

    async def terminate(self, job: JobRef) -> GpuJob:
        """Stop the job for good. It ends as Terminated."""
        return await self._edit(job, actions.Requester(Action.TERMINATE_JOB))

    async def complete(self, job: JobRef) -> GpuJob:
        """Stop the job for good, and count it as Succeeded."""
        return await self._edit(job, actions.Requester(Action.COMPLETE_JOB))

    async def scale(
        self, job: JobRef, replicas: int, *, task: str | None = None, force: bool = False
    ) -> GpuJob:
        """Set the number of pods. `task` is needed if the job has several.

        A running job is not given a size that does not fit, unless with `force`.
        """
        edit = partial(actions.scale, replicas=replicas, task=task)
        return await self._edit(job, edit, check=self._disruption(force))

    async def update(
        self, job: JobRef, edit: Callable[[Object], object], *, force: bool = False
    ) -> GpuJob:
        """Let `edit` change the spec, a dict, in place. After a conflict it gets a fresh one."""

        def change(_: GpuJob, spec: Object) -> None:
            edit(spec)

        return await self._edit(job, change, repeatable=False, check=self._disruption(force))

    async def delete(self, job: JobRef, *, purge: bool = False) -> None:
        """Delete the job. Its pods and its other objects follow, but its outputs only with `purge`.

        That also takes the outputs of a job that is deleted already.
        """
        if purge:
            from gpujob.sdk.outputs.access import purge_job

            await purge_job(self.kube, self._target(job), job)
        else:
            await delete_job(self.kube, self._target(job))

    async def volume_create(
        self, name: str, *, size: str, storage_class: str | None = None, shared: bool = True
    ) -> "Volume":
        """Create a claim. Unless one storage class clearly fits, the `JobError` lists them all."""
        from gpujob.sdk import volumes

        return await volumes.create(self.kube, self.namespace, name, size, storage_class, shared)

    async def volume_list(self) -> "builtins.list[Volume]":
        """The namespace's claims, each with who uses it."""
        from gpujob.sdk import volumes

        return await volumes.list_all(self.kube, self.namespace)

    async def volume_delete(self, name: str, *, force: bool = False) -> None:
        """Delete a claim. One that is in use or holds outputs needs `force`."""
        from gpujob.sdk import volumes

        await volumes.delete(self.kube, self.namespace, name, force)

    async def install(
        self,
        *values: Object | str | os.PathLike[str],
        namespace: str | None = None,
        on_apply: Callable[[Object], object] | None = None,
        index_url: str | None = None,
        proxy: str | None = None,
        python_image: str | None = None,
        wait: bool = True,
    ) -> None:
        """Install or upgrade the controller, by default in the namespace gpujob-system.

        `values` are the Helm chart's, as mappings or files. Later ones override earlier ones.
        If they name no `image`, this gpujob is sent to a pod of `python_image`, which installs its
        dependencies from `index_url` through `proxy`. `wait` then raises `JobError` if that fails.
        To replace a controller that has an image in this way, name `python_image`.
        """
        from gpujob.sdk.installing import install, render_install

        stock = {"index_url": index_url, "proxy": proxy, "python_image": python_image}
        rendered = render_install(*values, namespace=namespace, **stock)
        await install(self.kube, rendered, on_apply, wait=wait, may_drop_image=bool(python_image))

    def _connect(self, config: Config) -> None:
        self._config = config
        self.kube = KubeClient(Transport(config), config.cluster.server, config.namespace)
        self._informers = Informers(self.kube)
        self._progress: ProgressReader | None = None

    def _for_another_loop(self) -> Self:
        """A client that shares no connection, for the same cluster whatever kubeconfig says now."""
        twin = copy.copy(self)
        twin._connect(self._config)
        return twin

    def _progress_reader(self) -> "ProgressReader":
        from gpujob.sdk.insight.progress.collect import ProgressReader

        self._progress = self._progress or ProgressReader(self.kube)
        return self._progress

    def _in_parts(
        self,
        read: Callable[[msgspec.Raw], T],
        scope: Scope,
        names: Collection[JobRef],
        wanted: listing.Filter,
        first: int | None = None,
    ) -> AsyncGenerator[builtins.list[T]]:
        if names:
            return listing.named(self.kube, [*map(self._target, names)], read, wanted)
        return listing.in_parts(self.kube, scope, read, wanted, first)

    def _submitter(self, replace: bool) -> "Submitter":
        from gpujob.sdk.jobs.submitting import Submitter  # It needs YAML and the plugins.

        return Submitter(self.kube, self.namespace, replace)

    def _scope(
        self, selector: Selector, all_namespaces: bool, names: Collection[JobRef] = ()
    ) -> Scope:
        if names and (selector or all_namespaces):
            raise ValueError("names cannot go with a selector or all_namespaces")
        return Scope(None if all_namespaces else self.namespace, reading.selector_text(selector))

    async def _edit(
        self, job: JobRef, edit: Edit, *, repeatable: bool = True, check: Guard | None = None
    ) -> GpuJob:
        target = self._target(job)
        return as_job(await edit_spec(self.kube, target, edit, repeatable=repeatable, check=check))

    def _disruption(self, force: bool) -> Guard:
        from gpujob.sdk.jobs.disruption import check_edit  # It needs the plugins.

        return partial(check_edit, self.kube, force=force)

    def _target(self, job: JobRef) -> Target:
        return Target.of(job, self.namespace)
