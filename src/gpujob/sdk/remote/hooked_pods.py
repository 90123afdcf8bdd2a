"""Runs a Python program in every pod that has the hook, through `exec`."""

import asyncio
from importlib.resources import files
from typing import TypeVar

import msgspec

from gpujob.api.facts.hooks import NoHook, interpreter, is_python, why_no_hook
from gpujob.api.job import Job
from gpujob.api.names import STACKS_ANNOTATION
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.commands import ExecRequest, ExecResult, run_on_all
from gpujob.sdk.remote.ranks import Rank

T = TypeVar("T")

_PATIENCE_SECONDS = 30
_BARE = ["-I", "-S"]
# An environment that only the command activates has a Python that is on no other's PATH.
_FIND_PYTHON = """\
for p in /proc/[0-9]*/exe; do case $(readlink "$p") in */python3*) exec "$p" "$@";; esac; done
for p in python3 python; do command -v $p >/dev/null && exec $p "$@"; done
exit 127"""
_TURN_ON = f'the annotation {STACKS_ANNOTATION}: "true"'
_WHY_NO_HOOK = {
    NoHook.NOT_ASKED: "it has none of code, the pytorch plugin, stallTimeout, recovery and stop. "
    f"Run it with one of them, or with {_TURN_ON}",
    NoHook.TURNED_OFF: f'its annotation {STACKS_ANNOTATION} is "false"',
    NoHook.NO_COMMAND: "it runs the image's own entry point. Give it a command",
    NoHook.UNKNOWN_PROGRAM: "its command is neither Python, a launcher nor a shell. "
    f"If the image has sh, run it with {_TURN_ON}",
}
NO_PROCESS = (
    "no Python process there has gpujob's hook. Python has not started, runs with -I, -E or -S or "
    "with a PYTHONPATH that replaces the pod's, or the pod is older than the job's settings"
)


def source_of(module: str) -> str:
    package, _, name = module.rpartition(".")
    return files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")


async def ask_each_pod(
    client: Client, stored: GpuJob, program: str, answer: type[T], seconds: float = 0
) -> tuple[list[tuple[Rank, T]], dict[str, str]]:
    """What the program printed as JSON in each pod, and for each of the others why it did not.

    All tasks run it at once. `seconds` is how long it is meant to take.
    """
    job, found, missing = Job(stored), [], {}
    if stored.status and stored.status.phase is Phase.HELD:
        return [], dict.fromkeys(job.tasks, "it is held after a failure, and its ranks have ended")

    async def ask(task: str) -> None:
        command = ExecRequest(
            [*python_of(job, task), "-"], program.encode(), None, _PATIENCE_SECONDS + seconds
        )
        try:
            results = await run_on_all(client, stored, command, task, None)
        except JobError as error:
            missing[task] = str(error)
            return
        for result in results:
            try:
                found.append((result.rank, msgspec.json.decode(result.stdout, type=answer)))
            except msgspec.DecodeError:
                missing[str(result.rank)] = printable(_why_no_answer(result))

    reasons = {name: why_no_hook(job, name) for name, task in job.tasks.items() if task.replicas}
    missing |= {name: _WHY_NO_HOOK[reason] for name, reason in reasons.items() if reason}
    await asyncio.gather(*(ask(name) for name, reason in reasons.items() if not reason))
    return found, missing


def python_of(job: Job, task: str) -> list[str]:
    """The words that start the pod's Python, with none of the user's settings."""
    program = interpreter(job.main_container(task)["command"]) or "sh"
    if job.spec.code or job.spec.setup:  # Either may have brought its own.
        program = "sh"
    return [program, *_BARE] if is_python(program) else [program, "-c", _FIND_PYTHON, "sh", *_BARE]


def _why_no_answer(result: ExecResult) -> str:
    if result.error:
        return str(result.error)
    last = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"it takes Python 3.9 or later, and the pod's said: {last}" if last else NO_PROCESS
