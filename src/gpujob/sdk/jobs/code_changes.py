"""Compares a job's new snapshot with its present one, for what the user should be told."""

import asyncio
import base64
import re
from posixpath import normpath

from gpujob.api.facts.outputs import CODE_IN_POD
from gpujob.api.facts.setup import has_setup
from gpujob.api.job import Job
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import PART_KEY, Code
from gpujob.inpod.supervisor.code_folder import listing_of
from gpujob.kube import SECRETS, Client, Forbidden, NotFound
from gpujob.manifests.launch import launch_of
from gpujob.plugins.commands import command_of
from gpujob.sdk.define.code.snapshot import Snapshot
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.insight.formatting import some

_DEPENDENCIES = re.compile(
    r"(.*/)?((requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]+|[^/]*[.-]lock(\.\w+)?"
    r"|pylock[^/]*\.toml|pyproject\.toml|setup\.(py|cfg)|Pipfile|pixi\.toml|environment[^/]*\.ya?ml)"
)
_WORD = re.compile(r"[\w.+/-]+")
# `pip install .` and `pip install ./lib`, with no `-e` before the folder.
_INSTALLS_A_COPY = re.compile(
    r"\binstall\b[^\n;&|]*(?<!-e)(?<!--editable)(?<!-r)(?<!-c)[ \t]['\"]?\.(?![\w.])"
)


async def check(client: Client, old: GpuJob, new: GpuJob, snapshot: Snapshot) -> list[str]:
    """The remarks on the change. Raises `ActionRefused` for what looks like the wrong folder."""
    assert old.spec.code
    is_asked = old.spec.setup_run != new.spec.setup_run
    if old.spec.code.digest == snapshot.code.digest:
        is_all_the_same = not is_asked and old.spec.command == new.spec.command
        return [f"the code of {old.name} is the same as before"] * is_all_the_same
    if not (archive := await _read(client, old.namespace, old.spec.code)):
        return []
    before, after = listing_of(archive), listing_of(snapshot.archive)
    job = Job(new)
    if lost := sorted(_scripts(job) & before.keys() - after.keys()):
        raise ActionRefused(
            printable(
                f"{old.name} is left as it is, because it runs {lost[0]}, which {snapshot.folder} "
                "lacks or ignores; give the right folder, or a new command after --"
            )
        )
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    why = "" if is_asked else why_set_up_again(job, changed)
    advice = f"`gpujob restart {old.name} --rerun-setup` does that"
    return [printable(f"{why}, and setup has not run again; {advice}")] if why else []


def why_set_up_again(job: Job, changed: set[str]) -> str:
    setup = job.spec.setup or ""
    if not has_setup(job):
        return ""
    named = {normpath(word) for word in _WORD.findall(setup)}
    if files := sorted(name for name in changed if name in named or _DEPENDENCIES.fullmatch(name)):
        return f"{some(files)} changed"
    return "setup installed a copy of the old code" if _INSTALLS_A_COPY.search(setup) else ""


def _scripts(job: Job) -> set[str]:
    """The paths in the code's folder of the scripts that the commands name."""
    return {
        normpath(f"{launch_of(job, task).start_in}/{word}").removeprefix(f"{CODE_IN_POD}/")
        for task in job.tasks
        for word in _WORD.findall(" ".join(command_of(job.main_container(task))))
        if word.endswith((".py", ".sh"))
    }


async def _read(client: Client, namespace: str, code: Code) -> bytes:
    """A stored snapshot's archive, or nothing if it is gone or may not be read."""
    try:
        secrets = await asyncio.gather(
            *(client.get(SECRETS, name, namespace=namespace) for name in code.part_secrets)
        )
    except (Forbidden, NotFound):
        return b""
    return b"".join(base64.b64decode(secret["data"][PART_KEY]) for secret in secrets)
