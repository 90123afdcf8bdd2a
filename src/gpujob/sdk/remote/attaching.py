"""Reaching a rank that waits at a breakpoint, or the input of the job's own command."""

import asyncio
import os
import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime

from gpujob.api.facts.hooks import has_hook
from gpujob.api.facts.idleness import watches_idleness
from gpujob.api.job import Job
from gpujob.api.model import Model
from gpujob.api.reasons.stacks import Breakpoint, Frame, name_ranks
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import format_indexes
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.commands import ExecRequest, ExecResult, OnOutput, run_on
from gpujob.sdk.remote.hooked_pods import ask_each_pod, python_of, source_of
from gpujob.sdk.remote.ranks import Rank, find_rank, list_ranks, not_running
from gpujob.sdk.tasks import stop

_KILLED = 137
_FOR_PROGRAMS = re.compile(rb'\[gpujob\] \{"(attempt|stacks|idleCheck)":.*\n')
_DEFAULT_SIZE = os.terminal_size((80, 24))


class _Note(Model, frozen=True):
    """As `inpod.hook.gpujob_attach` lists it."""

    rank: int
    at: Frame
    pid: int
    until: float | None = None
    attached_pid: int = 0
    on_terminal: bool = False


async def find_breakpoints(client: Client, job: GpuJob) -> tuple[list[Breakpoint], dict[str, str]]:
    """Where the job's processes wait, by rank, and why each pod that did not say could not."""
    program = source_of("gpujob.inpod.hook.gpujob_attach")
    answers, missing = await ask_each_pod(client, job, program, list[_Note])
    found = [_breakpoint(rank, note) for rank, notes in answers for note in notes]
    return sorted(found, key=lambda each: (each.rank, each.task, each.pid)), missing


def _breakpoint(rank: Rank, note: _Note) -> Breakpoint:
    until = datetime.fromtimestamp(int(note.until), UTC) if note.until else None
    state = until, bool(note.attached_pid), note.on_terminal
    return Breakpoint(note.rank, note.at, rank.pod, rank.task, note.pid, *state)


async def attach(
    client: Client,
    job: GpuJob,
    streams: ExecRequest,
    wanted: int | Breakpoint | None,
    task: str | None,
    terminal: bool,
) -> ExecResult:
    """Join the streams to the first breakpoint of that rank, or else to the rank's command."""
    if not (terminal or isinstance(wanted, Breakpoint)):
        found, missing = await find_breakpoints(client, job)
        stops = [
            each for each in found if wanted in (None, each.rank) and task in (None, each.task)
        ]
        if not (stops or Job(job).takes_input):
            raise await _nothing_waits(client, job, found, missing)
        wanted = stops[0] if stops else wanted
    if isinstance(wanted, Breakpoint):
        result = await _to_breakpoint(client, job, streams, wanted, await _ranks(client, job))
    else:
        result = await _to_command(client, job, streams, await find_rank(client, job, wanted, task))
    if result.error:
        raise result.error
    return result


async def attach_all(
    client: Client, job: GpuJob, streams: ExecRequest, task: str | None
) -> list[tuple[Breakpoint, ExecResult]]:
    """Give the same commands to each process that waits. One that someone is using is left out."""
    found, missing = await find_breakpoints(client, job)
    if not (stops := [each for each in found if task in (None, each.task)]):
        raise await _nothing_waits(client, job, found, missing)
    if not (chosen := [each for each in stops if each.until]):
        raise JobError(f"someone has the prompt of every rank of {job.name} that has stopped")
    ranks = await _ranks(client, job)
    sessions = (_to_breakpoint(client, job, streams, each, ranks) for each in chosen)
    return list(zip(chosen, await asyncio.gather(*sessions), strict=True))


async def _to_breakpoint(
    client: Client, job: GpuJob, streams: ExecRequest, waiting: Breakpoint, ranks: dict[str, Rank]
) -> ExecResult:
    from gpujob.manifests.launch import HOOK_FOLDER  # It imports the plugins.

    if not (rank := ranks.get(waiting.pod)):
        raise not_running(job, f"rank {waiting.rank}", None)
    if waiting.on_terminal:
        return await _to_command(client, job, streams, rank)
    words = [*python_of(Job(job), rank.task), f"{HOOK_FOLDER}/gpujob_attach.py", str(waiting.pid)]
    # It makes its own terminal, since containerd would leave one open when the connection drops.
    size = await anext(_real_sizes(streams.tty)) if streams.tty else ()
    command = replace(streams, words=[*words, *map(str, size)], tty=None)
    result = await run_on(client, job, rank, command)
    # When the program has run to its end, its container takes our process along.
    return replace(result, exit_code=0) if result.exit_code == _KILLED else result


async def _to_command(client: Client, job: GpuJob, streams: ExecRequest, rank: Rank) -> ExecResult:
    """Join the streams to the container's own command, through Kubernetes' attach.

    That lasts until the container ends, and tells no exit code.
    """
    container = Job(job).main_container(rank.task)
    if not container.get("stdin"):
        raise JobError(f"the command of {rank} takes no input; run the job with -it")
    # At the end of the input a runtime hangs up, unless it is to pass that end on.
    stdin = streams.stdin if container.get("stdinOnce") else _without_end(streams.stdin)
    sizes = _real_sizes(streams.tty) if container.get("tty") else None
    write = streams.on_output
    on_output: OnOutput | None = write and (lambda r, s, data: write(r, s, _for_people(data)))
    # A pod cannot see who is attached, so an `exec` shows that it is in use.
    presence = ExecRequest(["sh", "-c", "read -r _"], _without_end(None))
    is_watched = watches_idleness(Job(job))
    showing = [asyncio.create_task(run_on(client, job, rank, presence))] if is_watched else []
    try:
        result = await run_on(
            client, job, rank, replace(streams, stdin=stdin, tty=sizes, on_output=on_output)
        )
    finally:
        await stop(*showing)
    return replace(result, exit_code=None, stdout=_for_people(result.stdout))


def _for_people(output: bytes) -> bytes:
    """Drop the lines that the pod prints for the controller, as `logs` does."""
    return _FOR_PROGRAMS.sub(b"", output)


async def _without_end(stdin: bytes | AsyncIterable[bytes] | None) -> AsyncIterator[bytes]:
    if isinstance(stdin, bytes):
        yield stdin
    elif stdin:
        async for data in stdin:
            yield data
    await asyncio.Event().wait()


async def _real_sizes(
    sizes: AsyncIterable[os.terminal_size] | None,
) -> AsyncIterator[os.terminal_size]:
    """The sizes, with a default for none. The bootstrap holds the command until it has one."""
    if not sizes:
        yield _DEFAULT_SIZE
        return
    async for size in sizes:
        yield size if all(size) else _DEFAULT_SIZE


async def _ranks(client: Client, job: GpuJob) -> dict[str, Rank]:
    return {rank.pod: rank for rank in await list_ranks(client, job, None, None)}


async def _nothing_waits(
    client: Client, job: GpuJob, found: list[Breakpoint], missing: dict[str, str]
) -> JobError:
    if not any(await _ranks(client, job)):
        return not_running(job, None, None)
    if found:
        others = name_ranks(format_indexes({each.rank for each in found}))
        return JobError(f"only {others} of {job.name} stopped at a breakpoint")
    if not has_hook(Job(job)):
        why = next(iter(missing.values()))
        return JobError(f"no breakpoint waits in {job.name}, since {why}")
    unknown = [f"; {who} could not be asked: {why}" for who, why in missing.items()]
    return JobError(f"no rank of {job.name} waits at a breakpoint{''.join(unknown[:1])}")
