"""Everything that a user does with jobs, for asyncio. `gpujob.sdk.blocking` wraps it."""

import builtins
import logging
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
from typing import TYPE_CHECKING, Any, Self, overload

from gpujob import kube
from gpujob.api.model import Object
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Failure, Phase
from gpujob.sdk import logs
from gpujob.sdk.arguments import checked_methods
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs import actions, outcome, reading, waiting
from gpujob.sdk.jobs.editing import Edit, Guard, edit_spec
from gpujob.sdk.jobs.reading import GPUJOBS, JobEvent, Selector, Target, as_job, selector_text
from gpujob.sdk.logs import Gap, LogLine, Selection
from gpujob.sdk.logs.lines import KEPT_LINES
from gpujob.sdk.logs.since import moment
from gpujob.sdk.remote import commands, forwarding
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
    from gpujob.sdk.jobs.submitting import Submitter

logger = logging.getLogger(__name__)

JobRef = str | GpuJob
"""A name in the client's namespace, or a job that the client returned, and never its namesake."""


@checked_methods
class AsyncClient:
    """The jobs of the cluster that kubectl would use: `async with AsyncClient() as client`."""

    def __init__(
        self,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self.kube = kube.connect(kubeconfig=kubeconfig, context=context)
        """The connection, for objects other than jobs."""
        self.namespace = namespace or self.kube.namespace

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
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

    async def rerun(self, /, job: JobRef, command: Sequence[str] = (), **changes: Any) -> GpuJob:
        """Submit a new job with this one's spec and code. `changes` are as for `gpujob.job`."""
        from gpujob.sdk.define import options

        return await self.submit(options.job(command, like=await self.get(job), **changes))

    async def result(self, job: JobRef, *, timeout: float | None = None) -> Any:
        """Wait, as `wait` does, for what the job's function returns on rank 0."""
        from gpujob.sdk.define.functions import calls

        found = await self.get(job)
        calls.require_function(found)
        found = await self.wait(found, timeout=timeout)
        lines = self.logs(found, ranks=[0], pattern=calls.RESULT_LINE)
        return calls.result_in(found, [line.text async for line in lines])

    async def get(self, job: JobRef) -> GpuJob:
        """The job as it is now."""
        return as_job(await reading.read_document(self.kube, self._target(job)))

    async def list(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
    ) -> builtins.list[GpuJob]:
        """The jobs with these labels, such as `team=vision`, or these names, or else all jobs."""
        found = await self.list_documents(
            selector, all_namespaces=all_namespaces, names=names, phase=phase
        )
        return [*map(as_job, found)]

    async def list_documents(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
    ) -> builtins.list[Object]:
        """As `list`, but as the server has them, with any fields newer than this program."""
        if names and (selector or all_namespaces):
            raise ValueError("names cannot go with a selector or all_namespaces")
        if names:
            found = await reading.read_documents(self.kube, [*map(self._target, names)])
        else:
            namespace = None if all_namespaces else self.namespace
            found = await reading.list_documents(self.kube, namespace, selector)
        phases = [*map(outcome.parse_phase, phase)]
        return [job for job in found if not phases or outcome.listed_as(as_job(job)) in phases]

    async def failures(self, job: JobRef) -> tuple[Failure, ...]:
        """The first cause of each of the job's latest incidents, newest last."""
        status = (await self.get(job)).status
        return status.failures if status else ()

    async def why(self, job: JobRef) -> "Explanation":
        """Why the job waits, failed or is silent, with live numbers and the next step."""
        from gpujob.sdk import insight  # Here and below: most commands never need it.

        found = await self.get(job)
        return await insight.explain(self.kube, found.name, namespace=found.namespace)

    async def describe(self, job: JobRef) -> "Description":
        """The job with its attempts, the state of each rank, and its GPU time so far."""
        from gpujob.sdk import insight

        target = self._target(job)
        found = await insight.describe(self.kube, target.name, namespace=target.namespace)
        if target.uid not in ("", found.job.uid):
            raise target.missing()
        return found

    async def summaries(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        names: Collection[JobRef] = (),
        phase: Collection[str] = (),
    ) -> "builtins.list[Summary]":
        """The rows of `gpujob list`: each job with the reason why it waits or ended."""
        from gpujob.sdk import insight

        if not (names or phase):
            return await insight.summarize(self.kube, **self._scope(selector, all_namespaces))
        jobs = await self.list(selector, all_namespaces=all_namespaces, names=names, phase=phase)
        return [*map(insight.summary_of, jobs)]

    async def top(
        self, selector: Selector = None, *, all_namespaces: bool = False
    ) -> "AsyncGenerator[Overview]":
        """Jobs, and the GPUs in use on each node: at once, and then every second."""
        from gpujob.sdk import insight

        overviews = insight.follow_overview(self.kube, **self._scope(selector, all_namespaces))
        async with aclosing(overviews):
            async for overview in overviews:
                yield overview

    async def usage(
        self,
        selector: Selector = None,
        *,
        all_namespaces: bool = False,
        by: str = "job",
        since: str | timedelta | datetime | None = None,
    ) -> "Usage":
        """GPU-hours, useful and lost, by `job`, `namespace` or `label:KEY`.

        `since`, a time or a length such as `7d`, leaves out the jobs that had stopped by then.
        """
        from gpujob.sdk import insight

        start = None if since is None else moment(since)
        scope = self._scope(selector, all_namespaces)
        return await insight.sum_usage(self.kube, by=by, since=start, **scope)

    async def progress(
        self, *jobs: JobRef, rank: int | None = None, tail: int | None = KEPT_LINES
    ) -> "builtins.list[Progress]":
        """For each job: the step, the time left and the metrics in its log's last `tail` lines."""
        from gpujob.sdk import insight

        found = await self.list(names=jobs) if jobs else []
        return await insight.read_progress(self.kube, found, rank=rank, tail=tail)

    async def doctor(self) -> "builtins.list[Check]":
        """Check the CRD, the controller, permissions, GPUs, gangs and what jobs need here."""
        from gpujob.sdk import insight

        return await insight.check_cluster(self.kube, namespace=self.namespace)

    async def watch_all(
        self, selector: Selector = None, *, all_namespaces: bool = False
    ) -> AsyncGenerator[JobEvent]:
        """A list of the jobs and then each change, without end. It lists again if it must."""
        namespace = None if all_namespaces else self.namespace
        async with aclosing(
            reading.events(self.kube, namespace, selector_text(selector))
        ) as events:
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
        endings = await waiting.wait_for_all(self.kube, found, goal, timeout)
        for error in filter(None, (error for _, error in endings)):
            raise error
        return [last for last, _ in endings] if isinstance(job, list) else endings[0][0]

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
        """The lines of all the job's pods. With `follow`, of every attempt until it is over."""
        found = await self.get(job)
        selection = Selection(
            tasks,
            ranks,
            re.compile(pattern) if pattern else None,
            tail,
            since=None if since is None else moment(since),
            attempt=attempt,
            previous=previous,
        )
        selection.check([found], follow=follow)
        read = logs.follow if follow else logs.snapshot
        async with aclosing(read(self.kube, found, selection)) as items:
            async for item in items:
                if isinstance(item, LogLine):
                    yield item
                elif isinstance(item, Gap):
                    logger.warning("%s", item)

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
        request = commands.Command(command, stdin, tty, timeout, on_output)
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
        request = commands.Command(command, stdin, None, timeout, on_output)
        return await commands.run_on_all(self.kube, await self.get(job), request, task, container)

    async def stacks(self, job: JobRef) -> Stacks:
        """Every rank's Python stack, with equal ones folded. Raises `JobError` if there is none."""
        return await read_stacks(self.kube, await self.get(job))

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
        """Copy a file or a folder, as `cp -r` does. One of the two is a string `JOB:PATH`."""
        from gpujob.sdk.remote.copying import Copier, parse_copy  # Only this needs tarfile.

        copy = parse_copy(source, destination)
        found = await self.get(copy.job)
        chosen = await find_rank(self.kube, found, rank, task, container)
        await Copier(self.kube, found.namespace, chosen, on_progress).run(copy)

    async def suspend(self, job: JobRef) -> GpuJob:
        """Stop the pods and free their GPUs, until `resume`."""
        return await self._edit(job, actions.suspend)

    async def resume(self, job: JobRef) -> GpuJob:
        """Start a new attempt of a job that is suspended, or that a policy aborted."""
        return await self._edit(job, actions.Requester(Action.RESUME_JOB))

    async def restart(self, job: JobRef) -> GpuJob:
        """Restart all ranks, without spending a retry."""
        return await self._edit(job, actions.Requester(Action.RESTART_JOB))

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

    async def delete(self, job: JobRef) -> None:
        """Delete the job. Its pods and its other objects follow."""
        target = self._target(job)
        try:
            await self.kube.delete(
                GPUJOBS, target.name, namespace=target.namespace, uid=target.uid or None
            )
        except kube.NotFound as error:
            unserved = reading.is_unserved(error)
            raise (reading.not_installed() if unserved else target.missing()) from None
        except kube.Conflict:
            raise target.missing() from None

    async def install(
        self,
        *values: Object | str | os.PathLike[str],
        namespace: str | None = None,
        on_apply: Callable[[Object], object] | None = None,
    ) -> None:
        """Install or upgrade the controller, by default in the namespace gpujob-system.

        `values` are the Helm chart's, as mappings or files. Later ones override earlier ones.
        """
        from gpujob.sdk.installing import install

        await install(self.kube, values, namespace, on_apply)

    def _submitter(self, replace: bool) -> "Submitter":
        from gpujob.sdk.jobs.submitting import (
            Submitter,  # Only submitting needs YAML and the plugins.
        )

        return Submitter(self.kube, self.namespace, replace)

    def _scope(self, selector: Selector, all_namespaces: bool) -> dict[str, Any]:
        return {
            "namespace": self.namespace,
            "all_namespaces": all_namespaces,
            "selector": selector_text(selector),
        }

    async def _edit(
        self, job: JobRef, edit: Edit, *, repeatable: bool = True, check: Guard | None = None
    ) -> GpuJob:
        target = self._target(job)
        return as_job(await edit_spec(self.kube, target, edit, repeatable=repeatable, check=check))

    def _disruption(self, force: bool) -> Guard:
        from gpujob.sdk.jobs.disruption import check_edit  # It needs the plugins.

        return partial(check_edit, self.kube, force=force)

    def _target(self, job: JobRef) -> Target:
        if isinstance(job, str):
            return Target(self.namespace, job)
        if not job.name:
            raise JobError("this job has no name yet; use the one that `submit` returned")
        return Target(job.namespace or self.namespace, job.name, job.uid)
