"""Submits the jobs of `gpujob run`, and follows them unless it detaches."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import click

from gpujob import AsyncClient, GpuJob, JobError, JobExists, KubeError
from gpujob.cli.attaching import Terminal
from gpujob.cli.following.attach import Check, attach
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.cli.local_cluster import targeted
from gpujob.cli.parsing.options import given
from gpujob.cli.printing.output import print_data
from gpujob.cli.printing.terminal import say
from gpujob.cli.session import with_client
from gpujob.sdk import SWEEP_LABEL, folder_of

if TYPE_CHECKING:
    from gpujob.local import PersistentCluster

_MOST_NAMED = 5
_ACCOUNT_WIDTH = 72


@dataclass(frozen=True)
class Style:
    """How log lines are printed."""

    prefix: bool
    folded: bool


def detached(jobs: Sequence[GpuJob], output: str, *, replace: bool) -> None:
    """Submit the jobs and print those that were stored, even if a later one fails."""
    submitted: list[GpuJob] = []
    if local := targeted():
        jobs = _for_local_cluster(local, jobs)
    try:
        with_client(partial(_submit, jobs=jobs, submitted=submitted, replace=replace))
    finally:
        if submitted:
            print_data(submitted, output)


def on_cluster(jobs: Sequence[GpuJob], style: Style, *, replace: bool) -> int:
    """Submit and follow the jobs, and return the exit code. An interruption leaves them running."""
    submitted: list[GpuJob] = []
    if local := targeted():
        jobs = _for_local_cluster(local, jobs)

    async def work(client: AsyncClient) -> int:
        await _submit(client, jobs, submitted, replace)
        code = await _follow(client, submitted, style, local.check_progress if local else None)
        if code is None:
            arguments = _arguments([submitted[0].name], jobs[0].namespace)
            say(f"Detached. The job is still there. To return: gpujob attach {arguments}")
        return code or 0

    try:
        return with_client(work)
    except (KeyboardInterrupt, KubeError, JobError, OSError):
        if submitted:
            say(_how_to_return(jobs, submitted))
        raise


def locally(jobs: Sequence[GpuJob], style: Style, nodes: int, gpus_per_node: int | None) -> int:
    """Run the jobs on a temporary local cluster, and return the exit code."""
    from gpujob.local import LocalCluster

    cluster = LocalCluster.for_jobs(
        jobs, nodes, gpus_per_node, notify=say, namespace=given("namespace")
    )

    async def work(client: AsyncClient) -> int:
        submitted.extend(await client.submit_all(jobs))
        code = await _follow(client, submitted, style, cluster.check_progress)
        if code is None:  # The job ends with its cluster, as after Ctrl-C.
            raise KeyboardInterrupt
        return code

    submitted: list[GpuJob] = []
    try:
        with cluster:
            if any(job.spec.recovery and job.spec.recovery.hold for job in jobs):
                kubeconfig = shlex.quote(str(cluster.kubeconfig))
                say(f"For `gpujob restart` in another terminal: export KUBECONFIG={kubeconfig}")
            return with_client(work, kubeconfig=cluster.kubeconfig)
    finally:
        _say_where_files_are(submitted)


def _for_local_cluster(local: "PersistentCluster", jobs: Sequence[GpuJob]) -> list[GpuJob]:
    """Refuse jobs that the cluster of `local up` cannot run, and make the rest start here."""
    local.check_jobs(jobs)
    say(local.kind)
    return [*map(local.starting_here, jobs)]


async def _submit(
    client: AsyncClient, jobs: Sequence[GpuJob], submitted: list[GpuJob], replace: bool
) -> None:
    try:
        await client.submit_all(jobs, on_submit=submitted.append, replace=replace)
    except JobExists as error:
        elsewhere = "" if error.namespace == client.namespace else error.namespace
        arguments = _arguments([error.name], elsewhere)
        raise click.ClickException(
            f"{error}. Follow it with `gpujob logs -f {arguments}`, "
            "or add --replace to run it again once it is over."
        ) from error
    _say_where_outputs_go(submitted, client.namespace)


def _say_where_outputs_go(jobs: Sequence[GpuJob], namespace: str) -> None:
    """Name each claim that keeps outputs, with the command that fetches its first job's."""
    commands: dict[str, str] = {}
    for job in jobs:
        if folder := folder_of(job):
            elsewhere = "" if job.namespace == namespace else job.namespace
            commands.setdefault(folder.claim, _arguments([job.name, "DEST"], elsewhere))
    for claim, arguments in commands.items():
        say(f"Keeping outputs on the claim {claim}. To fetch them: gpujob outputs {arguments}")


def _say_where_files_are(jobs: Sequence[GpuJob]) -> None:
    from gpujob.local import claims_folder

    for job in jobs:
        if folder := folder_of(job):
            files = claims_folder() / job.namespace / folder.claim / folder.path / "files"
            if files.is_dir():
                say(f"The outputs of {job.name} are in {files}")


async def _follow(
    client: AsyncClient, jobs: Sequence[GpuJob], style: Style, check: Check | None = None
) -> int | None:
    """Return the exit code, or None if the user has left the job's terminal."""
    code: int | None
    printer = LogPrinter(jobs, prefix=style.prefix, folded=style.folded, following=True)
    if len(jobs) > 1 or not jobs[0].spec.stdin:
        code = await attach(client, jobs, printer, check)
    elif jobs[0].spec.tty:
        code = await Terminal(client, jobs[0]).follow(check)
    else:
        code = await Terminal(client, jobs[0]).feed(attach(client, jobs, printer, check))
    if len(jobs) == 1:
        with suppress(JobError, KubeError):  # It may have been deleted.
            await _account_for_time(client, await client.get(jobs[0]))
    return code


async def _account_for_time(client: AsyncClient, job: GpuJob) -> None:
    """Say where the GPU time of a job went, if it has restarted."""
    if job.status and job.status.gpus and job.status.attempt > job.status.first_attempt:
        from gpujob.cli.screens.gpu_time import account

        if lines := [*account((await client.describe(job)).gpu_time, _ACCOUNT_WIDTH)]:
            say("\n".join(["Where its GPU time went:", *(line.plain.rstrip() for line in lines)]))


def _how_to_return(jobs: Sequence[GpuJob], submitted: Sequence[GpuJob]) -> str:
    """The message that says how to follow the submitted jobs again, or stop them."""
    groups = defaultdict(list)
    for written, stored in zip(jobs, submitted, strict=False):
        groups[written.namespace].append(stored)
    lines = [f"\nDetached. The {'job is' if len(submitted) == 1 else 'jobs are'} still there."]
    for namespace, group in groups.items():
        arguments = _arguments(_naming(group), namespace)
        lines += [
            f"  Reattach: gpujob logs -f {arguments}",
            f"  Stop:     gpujob terminate {arguments}",
        ]
    return "\n".join(lines)


def _naming(jobs: Sequence[GpuJob]) -> list[str]:
    """The arguments that choose these jobs: their names, or a large sweep's label."""
    sweep, *others = {job.metadata.labels.get(SWEEP_LABEL) for job in jobs}
    if sweep and not others and len(jobs) > _MOST_NAMED:
        return ["-l", f"{SWEEP_LABEL}={sweep}"]
    return [job.name for job in jobs]


def _arguments(names: Sequence[str], namespace: str) -> str:
    """What another command needs in order to find these jobs."""
    flags = {
        "-n": namespace or given("namespace"),
        "--context": given("context"),
        "--kubeconfig": given("kubeconfig"),
    }
    return shlex.join(
        [*names, *(word for f, value in flags.items() if value for word in (f, value))]
    )
