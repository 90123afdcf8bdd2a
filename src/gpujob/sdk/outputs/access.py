"""What `outputs`, `read_output`, `cp` and `result` read from claims."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from gpujob.api.facts.outputs import CODE_IN_POD, FILES, OUTPUTS_IN_POD, claim_of
from gpujob.api.job import Job
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.manifests.volumes import claim_name
from gpujob.sdk.define.functions.runner import RESULT_FILE
from gpujob.sdk.errors import JobError, JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.editing import delete_job
from gpujob.sdk.jobs.reading import JobRef, Target, as_job, read_document
from gpujob.sdk.outputs.download import KeptFile, KeptTree, download
from gpujob.sdk.outputs.reader import open_claim
from gpujob.sdk.outputs.runs import NoOutputs, open_run, purge
from gpujob.sdk.remote.copying import Copier, CopyRequest, OnProgress
from gpujob.sdk.remote.ranks import RankNotRunning, find_rank, while_running
from gpujob.sdk.tasks import stop

# A job may make links, even while this runs. So the folder is checked once it has been entered, and
# the file once it is open.
_SEND = """
top=$(pwd -P)
refuse() { echo "it is not a plain file of the outputs" >&2; exit 2; }
cd "$1" 2>/dev/null && [ "$(pwd -P)" = "$top/${1#./}" ] && [ -f "$2" ] || refuse
exec 3<"$2"
[ "$(stat -c %d:%i "$2")" = "$(stat -Lc %d:%i /dev/fd/3)" ] || refuse
exec cat <&3
"""
_BUFFERED = 8


@asynccontextmanager
async def _open_files(
    client: Client,
    namespace: str,
    job: GpuJob | str,
    path: str = ".",
    *,
    claim: str | None = None,
    run: str | None = None,
) -> AsyncIterator[KeptTree]:
    async with open_run(client, namespace, job, claim=claim, run=run) as (shell, kept):
        is_in_use = isinstance(job, GpuJob) and not outcome.is_over(job)
        yield KeptTree(
            shell, posixpath.normpath(f"{kept.path}/{FILES}/{path}"), kept.path, is_in_use
        )


async def read_outputs(
    client: Client,
    target: Target,
    job: JobRef,
    destination: str | Path | None,
    claim: str | None,
    run: str | None,
    on_progress: OnProgress | None,
    limit: int | None,
) -> list[KeptFile]:
    """List a run's files. With `destination`, first download them into that folder."""
    found = await job_or_name(client, target, job)
    async with _open_files(client, target.namespace, found, claim=claim, run=run) as tree:
        if destination is not None:
            await download(tree, ".", _made_folder(Path(destination)), on_progress)
        return await tree.files(limit)


async def job_or_name(client: Client, target: Target, job: JobRef) -> JobRef:
    """The job as it is now or, if it is deleted, whatever still identifies its outputs."""
    try:
        return as_job(await read_document(client, target))
    except JobNotFound:
        return job if target.uid else target.name


async def purge_job(client: Client, target: Target, job: JobRef) -> None:
    """Delete a job, if it still exists, and then its outputs."""
    if isinstance(found := await job_or_name(client, target, job), GpuJob):
        with suppress(JobNotFound):
            await delete_job(client, Target.of(found, target.namespace))
    await purge(client, target.namespace, found)


async def copy_path(
    client: Client,
    target: Target,
    copy: CopyRequest,
    rank: int | None,
    task: str | None,
    container: str | None,
    on_progress: OnProgress | None,
) -> None:
    """Copy to or from a rank. If none is running, a download reads what the job has kept."""
    if copy.is_download:
        found = await job_or_name(client, target, target.name)
    else:
        found = as_job(await read_document(client, target))
    if isinstance(found, GpuJob):
        can_do_without = copy.is_download and (claim_of(found) or found.spec.volumes)
        with suppress(RankNotRunning) if can_do_without else nullcontext():
            chosen = await find_rank(client, found, rank, task, container)
            with while_running(chosen):
                await Copier(client, found.namespace, chosen, on_progress).run(copy)
            return
    await _copy_kept(client, target.namespace, found, copy, on_progress)


async def _copy_kept(
    client: Client,
    namespace: str,
    job: GpuJob | str,
    copy: CopyRequest,
    on_progress: OnProgress | None,
) -> None:
    """Download a path of a job that has no running pod: from its outputs or one of its volumes."""
    path = _in_pod(job, copy.source)
    stored = job if isinstance(job, GpuJob) else None
    for mount_path, claim in _deepest_first(stored) if stored else ():
        if inside := _below(path, mount_path):
            async with open_claim(client, namespace, claim, job=stored) as shell:
                tree = KeptTree(shell, inside)
                await download(tree, copy.source, copy.destination, on_progress)
            return
    inside = _below(path, CODE_IN_POD) or _below(path, OUTPUTS_IN_POD)
    if inside is None:
        raise NoOutputs(f"{copy.source} is not in the outputs of {copy.job}, and no pod is running")
    async with _open_files(client, namespace, job, inside) as tree:
        await download(tree, copy.source, copy.destination, on_progress)


async def kept_result(client: Client, namespace: str, job: GpuJob | str) -> str:
    """The text of a function's result, or nothing if the job's outputs lack it."""
    with suppress(NoOutputs, JobNotFound):
        async with _open_files(client, namespace, job, RESULT_FILE) as tree:
            return await tree.shell.ask('[ ! -f "$1" ] || cat "$1"', tree.root)
    return ""


def _in_pod(job: GpuJob | str, path: str) -> str:
    """The absolute path. As in a running pod, a relative one starts from the code's top folder."""
    start = CODE_IN_POD if isinstance(job, str) or job.spec.code else job.spec.working_dir
    return posixpath.normpath(posixpath.join(start or OUTPUTS_IN_POD, path))


def _deepest_first(job: GpuJob) -> list[tuple[str, str]]:
    """The path and the claim of each of the job's volumes."""
    mounts = ((v.mount_path.rstrip("/"), claim_name(Job(job), v)) for v in job.spec.volumes)
    return sorted(mounts, reverse=True)


def _below(path: str, folder: str) -> str | None:
    """The path from that folder, if it is inside."""
    return posixpath.relpath(path, folder) if f"{path}/".startswith(f"{folder}/") else None


def _made_folder(path: Path) -> str:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobError(f"cannot make the folder {path}: {error.strerror}") from None
    return str(path)


async def read_file(
    client: Client, target: Target, job: JobRef, path: str
) -> AsyncGenerator[bytes]:
    """Stream one file of a run's outputs, and nothing that lies outside them."""
    if {"", ".", ".."} & {*path.split("/")} or "\0" in path:
        raise JobError(printable(f"{path!r} is not a path inside the outputs of {target.name}"))
    found = await job_or_name(client, target, job)
    async with open_run(client, target.namespace, found) as (shell, run):
        folder, name = posixpath.split(f"{run.path}/{FILES}/{path}")
        chunks = asyncio.Queue[bytes | Exception | None](_BUFFERED)

        async def send() -> None:
            try:
                await shell.run(_SEND, folder, name, out=chunks.put)
            except Exception as error:
                await chunks.put(error)
            else:
                await chunks.put(None)

        sending = asyncio.create_task(send())
        try:
            while (chunk := await chunks.get()) is not None:
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk
        finally:
            await stop(sending)
