"""Every rank's Python stack, asked for through `exec`."""

from importlib.resources import files

import msgspec

from gpujob.api.facts.hooks import NoHook, interpreter, is_python, why_no_hook
from gpujob.api.job import Job
from gpujob.api.model import Model
from gpujob.api.names import STACKS_ANNOTATION
from gpujob.api.reasons.stacks import PodStacks, RankStack, StackGroup, fold
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.commands import Command, ExecResult, run_on_all
from gpujob.sdk.text import printable

_PATIENCE_SECONDS = 30
_BARE = ["-I", "-S", "-"]
# An environment that only the command activates has a Python that is on no other's PATH.
_FIND_PYTHON = """\
for p in /proc/[0-9]*/exe; do case $(readlink "$p") in */python3*) exec "$p" "$@";; esac; done
for p in python3 python; do command -v $p >/dev/null && exec $p "$@"; done
echo []"""
_TURN_ON = f'the annotation {STACKS_ANNOTATION}: "true"'
_WHY_NO_HOOK = {
    NoHook.NOT_ASKED: "it has none of code, the pytorch plugin, stallTimeout, recovery and stop. "
    f"Run it with one of them, or with {_TURN_ON}",
    NoHook.TURNED_OFF: f'its annotation {STACKS_ANNOTATION} is "false"',
    NoHook.NO_COMMAND: "it runs the image's own entry point. Give it a command",
    NoHook.UNKNOWN_PROGRAM: "its command is neither Python, a launcher nor a shell. "
    f"If the image has sh, run it with {_TURN_ON}",
}
_NO_PROCESS = (
    "no Python process there has gpujob's hook. Python has not started, runs with -I, -E or -S or "
    "with a PYTHONPATH that replaces the pod's, or the pod is older than the job's settings"
)


class Stacks(Model, frozen=True):
    groups: tuple[StackGroup, ...]
    """The odd one is first."""
    missing: dict[str, str]
    """For each pod that shows no stack, by task and index, why not."""


async def read_stacks(client: Client, stored: GpuJob) -> Stacks:
    found, missing = await ask_pods(client, stored)
    if not found:
        why = next(iter(missing.values()), "it has no pods")
        raise JobError(f"{stored.name} cannot show stacks: {why}")
    return Stacks(tuple(fold(found)), missing)


async def ask_pods(client: Client, stored: GpuJob) -> tuple[list[PodStacks], dict[str, str]]:
    """The stacks of each pod that shows any, and for each of the others why not."""
    job = Job(stored)
    program = files("gpujob.inpod.supervisor").joinpath("ranks.py").read_bytes()
    found, missing = [], {}
    for name in (name for name, task in job.tasks.items() if task.replicas):
        if reason := why_no_hook(job, name):
            missing[name] = _WHY_NO_HOOK[reason]
            continue
        command = Command(_python_of(job, name), program, timeout=_PATIENCE_SECONDS)
        try:
            results = await run_on_all(client, stored, command, name, None)
        except JobError as error:
            missing[name] = str(error)
            continue
        for result in results:
            if isinstance(stacks := _read(result), str):
                missing[str(result.rank)] = printable(stacks)
            else:
                number = result.rank.index if result.rank.number is None else result.rank.number
                found.append(PodStacks(result.rank.pod, number, stacks))
    return found, missing


def _python_of(job: Job, task: str) -> list[str]:
    """The command that runs a program from standard input with the pod's Python."""
    program = interpreter(job.main_container(task)["command"]) or "sh"
    if job.spec.code or job.spec.setup:  # Either may have brought its own.
        program = "sh"
    return [program, *_BARE] if is_python(program) else [program, "-c", _FIND_PYTHON, "sh", *_BARE]


def _read(result: ExecResult) -> list[RankStack] | str:
    """The pod's stacks, or why there are none."""
    if result.error:
        return str(result.error)
    try:
        return msgspec.json.decode(result.stdout, type=list[RankStack]) or _NO_PROCESS
    except msgspec.DecodeError:
        last = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"it takes Python 3.9 or later, and the pod's said: {last}"
