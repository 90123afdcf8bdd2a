"""Notes each pod's rank where the tools that build HCCL's rank table look for it."""

from functools import cached_property

from gpujob.api.draft import PodDraft
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.hosts import Ranks
from gpujob.plugins.options import Options, TaskName

_ANNOTATION = "hccl/rankIndex"


class HcclRankOptions(Options, frozen=True):
    master: TaskName = "master"
    worker: TaskName = "worker"


class HcclRank(BuiltIn):
    options: HcclRankOptions
    stage = 1

    def edit(self, pod: PodDraft) -> None:
        given = pod.annotations.get(_ANNOTATION) or _rank_variable(pod)
        rank = given or self._ranks.of(pod.task.name, pod.index)
        if rank is not None:
            pod.annotations[_ANNOTATION] = str(rank)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.job, self.options.master, self.options.worker)


def _rank_variable(pod: PodDraft) -> str | None:
    """The pod's `RANK` if it is a number. What the kubelet makes of `$(INDEX)` is unknown."""
    entries = (entry for container in pod.containers for entry in container.get("env", ()))
    values = (entry.get("value", "") for entry in entries if entry["name"] == "RANK")
    return next((value for value in values if value.isdecimal()), None)
