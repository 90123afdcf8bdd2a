"""Every rank's Python stack, asked for through `exec`."""

from gpujob.api.model import Model
from gpujob.api.reasons.stacks import PodStacks, RankStack, StackGroup, fold
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobError
from gpujob.sdk.remote.hooked_pods import NO_PROCESS, ask_each_pod, source_of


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
    program = source_of("gpujob.inpod.supervisor.ranks")
    answers, missing = await ask_each_pod(client, stored, program, list[RankStack])
    missing |= {str(rank): NO_PROCESS for rank, stacks in answers if not stacks}
    return [
        PodStacks(rank.pod, rank.pod_rank, stacks) for rank, stacks in answers if stacks
    ], missing
