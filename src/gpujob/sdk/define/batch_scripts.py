"""Notices a script that was written for Slurm or another batch system.

Its `#SBATCH` lines are comments to a shell, so it would run at another size without a word.
"""

import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake
from gpujob.api.types.resource import GpuJob
from gpujob.files.errors import Unreadable
from gpujob.files.sources import read_text

# The word after one of these, and after any flags, is a program or a script.
_STARTS_A_SCRIPT = re.compile(r"(.*/)?((ba|da|k|z)?sh|python[\d.]*|sbatch|source|exec|\.)|[;&|]+")
_DIRECTIVE = re.compile(r"^#(SBATCH|PBS|BSUB|\$)[ \t]+(-.*?)(?:[ \t]#.*)?$", re.MULTILINE)
_COUNT = r" *(?:[\w.-]+:)?(\d+)\b"  # A count of GPUs may follow their model.
_NODES = r"(?: --nodes[= ]| -N| -nnodes |[ ,]nodes=| select=) *(\d+)\b"
_GPUS_OF_A_NODE = r"(?: --gpus-per-node[= ]| --gres[= ]\S*?gpu:|:n?gpus=)" + _COUNT
_GPUS_OF_A_TASK = r" --gpus-per-task[= ]" + _COUNT
_TASKS_OF_A_NODE = r" --ntasks-per-node[= ] *(\d+)"
_ALL_GPUS = r"(?: --gpus[= ]| -G)" + _COUNT
_ARRAY = r"(?: --array[= ]| -a) *(\d\S*)"
_TASK_ID = "SLURM_ARRAY_TASK_ID"


def check(
    job: GpuJob, code: str | os.PathLike[str] | None, given: Collection[str]
) -> list[Mistake]:
    """Warn of the directives in the command's script, if that is a file on this machine.

    Raises `InvalidJob` if they ask for more than the job has, unless that size was `given`: as
    with sbatch, a flag overrides the script.
    """
    folder = Path(code or ".", job.spec.working_dir or ".")
    for script in _scripts(job.spec.command):
        if not (found := _directives(folder / script)):
            continue
        mark, text = f"#{found[0][0]}", " ".join(flags for _, flags in found)
        if flags := " ".join(_flags_for(job, f" {text}", given)):
            problem = (
                f"the {mark} lines of {script} ask for more than this job has, and are only "
                f"comments here; add {flags}. Every pod runs the script, and there is no srun"
            )
            raise InvalidJob(Mistake(("spec", "command"), problem))
        problem = f"the {mark} lines of {script} have no effect: {text}"
        return [Mistake(("spec", "command"), problem)]
    return []


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """The words that may name a script that gets run, also within `sh -c '...'`."""
    is_next = True
    for word in command:
        if is_next:
            yield word  # A file's name may have spaces.
        for part in re.findall(r"[;&|]+|[^\s;&|]+", word):
            if not part.startswith("-"):
                if is_next:
                    yield part.strip("'\"")
                is_next = bool(_STARTS_A_SCRIPT.fullmatch(part))


def _directives(file: Path) -> list[tuple[str, str]]:
    with suppress(OSError, ValueError, Unreadable):  # Such as a binary, or a word that is no path.
        if file.is_file():
            lines = read_text(str(file.absolute())).splitlines()
            # sbatch reads no further than the first command.
            header = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines)
            return _DIRECTIVE.findall("\n".join(header))
    return []


def _flags_for(job: GpuJob, directives: str, given: Collection[str]) -> Iterator[str]:
    """The flags that would give the job what the directives ask for and it lacks."""

    def number(pattern: str) -> int:
        return int([0, *re.findall(pattern, directives)][-1])

    nodes, has = number(_NODES), Job(job)
    gpus = (
        number(_GPUS_OF_A_NODE)
        or number(_GPUS_OF_A_TASK) * (number(_TASKS_OF_A_NODE) or 1)
        or math.ceil(number(_ALL_GPUS) / (nodes or 1))
    )
    if not gpus and re.search(r"--gres[= ]\S*gpu", directives):
        gpus = 1
    if nodes > has.replicas and "replicas" not in given:
        yield f"--replicas {nodes}"
    if gpus > max(has.gpus_per_pod.values()) and "gpus" not in given:
        yield f"--gpus {gpus}"
    array = re.search(_ARRAY, directives)
    if array and all(variable["name"] != _TASK_ID for variable in job.spec.env):
        ids, _, most = array[1].partition("%")
        yield f"--sweep ID={re.sub('[-:]', '..', ids)} --env '{_TASK_ID}={{ID}}'"
        if most:
            yield f"--max-parallel {most}"
