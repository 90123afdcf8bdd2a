"""Running a command on one rank, or on all."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal

from gpujob.api.job import Job, main_container
from gpujob.api.types.resource import GpuJob
from gpujob.inpod.launch import STATE_VARIABLE, as_rank
from gpujob.kube import PODS, Client, Forbidden, KubeError, Unauthorized
from gpujob.kube.exec import run_command
from gpujob.plugins.commands import command_of
from gpujob.sdk.errors import JobError, WaitTimeout
from gpujob.sdk.remote.hangup import with_hangup
from gpujob.sdk.remote.ranks import (
    Rank,
    RankNotRunning,
    find_rank,
    list_ranks,
    not_running,
    while_running,
)

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Rank, Stream, bytes], object]


@dataclass(frozen=True, slots=True)
class ExecResult:
    """How a command ended on one rank. The output is empty if `on_output` took it."""

    rank: Rank
    exit_code: int | None
    stdout: bytes = b""
    stderr: bytes = b""
    error: JobError | KubeError | None = None
    """Why there is no exit code. Only `exec_all` sets it; `exec` raises it."""


@dataclass(frozen=True, slots=True)
class ExecRequest:
    words: Sequence[str] | None
    """None attaches to the container's own command."""
    stdin: bytes | AsyncIterable[bytes] | None = None
    tty: AsyncIterable[os.terminal_size] | None = None
    timeout: float | None = None
    on_output: OnOutput | None = None

    def __post_init__(self) -> None:
        if isinstance(self.words, str) or (self.words is not None and not self.words):
            raise JobError("the command must be a list of words, such as ['sh', '-c', 'ls /']")


async def run_on_rank(
    client: Client,
    job: GpuJob,
    command: ExecRequest,
    number: int | None,
    task: str | None,
    container: str | None,
) -> ExecResult:
    result = await run_on(
        client, job, await find_rank(client, job, number, task, container), command
    )
    if result.error:
        raise result.error
    return result


async def run_on_all(
    client: Client, job: GpuJob, command: ExecRequest, task: str | None, container: str | None
) -> list[ExecResult]:
    """Run a command on all ranks at once, since they may wait for each other.

    Trouble on one rank stops no other.
    """
    ranks = await list_ranks(client, job, task, container)
    if not any(rank.pod for rank in ranks):
        raise not_running(job, None, container)

    async def run(rank: Rank) -> ExecResult:
        if rank.pod:
            return await run_on(client, job, rank, command)
        return ExecResult(rank, None, error=not_running(job, rank, container))

    ranks.sort(key=lambda rank: (rank.number is None, rank.number))
    try:
        async with asyncio.TaskGroup() as tasks:
            runs = [tasks.create_task(run(rank)) for rank in ranks]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [run.result() for run in runs]


async def run_on(client: Client, job: GpuJob, rank: Rank, command: ExecRequest) -> ExecResult:
    kept = {"stdout": bytearray(), "stderr": bytearray()}

    async def take(stream: Stream, data: bytes) -> None:
        if command.on_output:
            command.on_output(rank, stream, data)
        else:
            kept[stream] += data

    stdin = _once(command.stdin) if isinstance(command.stdin, bytes) else command.stdin
    code: int | None = None
    error: JobError | KubeError | None = None
    session: AbstractAsyncContextManager[Sequence[str] | None] = nullcontext(command.words)
    if command.words and command.tty and job.spec.idle_timeout and _is_main(job, rank):
        session = with_hangup(client, job.namespace, rank, command.words)
    try:
        async with asyncio.timeout(command.timeout), session as words:
            with while_running(rank):
                code = await run_command(
                    client,
                    rank.pod,
                    words and await as_rank_words(client, job, rank, words),
                    namespace=job.namespace,
                    container=rank.container,
                    stdin=stdin,
                    stdout=partial(take, "stdout"),
                    stderr=partial(take, "stderr"),
                    tty=command.tty,
                )
    except (Forbidden, Unauthorized):
        raise  # It is the same for every rank.
    except (KubeError, RankNotRunning) as failure:
        error = failure
    except TimeoutError:
        error = WaitTimeout(f"the command on {rank} did not end within {command.timeout:g} s")
    return ExecResult(rank, code, bytes(kept["stdout"]), bytes(kept["stderr"]), error)


async def as_rank_words(
    client: Client, job: GpuJob, rank: Rank, words: Sequence[str]
) -> Sequence[str]:
    """The words that run a command with the ranks' variables, and in their folder.

    Kubernetes gives it those that the container began with, before `setup` or a restart in place.
    """
    if not (job.spec.code or job.spec.setup or job.spec.recovery or job.spec.idle_timeout):
        return words
    main = main_container(await client.get(PODS, rank.pod, namespace=job.namespace))
    has_state = any(entry["name"] == STATE_VARIABLE for entry in main.get("env", ()))
    is_main = rank.container in ("", main["name"])
    return as_rank(command_of(main), words) if has_state and is_main else words


def _is_main(job: GpuJob, rank: Rank) -> bool:
    return bool(rank.container == Job(job).main_container(rank.task)["name"])


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
