"""Tells each pod its index within its task."""

from gpujob.api.draft import PodDraft
from gpujob.plugins.built_in import BuiltIn
from gpujob.plugins.edits import set_env


class Env(BuiltIn):
    stage = -3

    def edit(self, pod: PodDraft) -> None:
        set_env(pod.all_containers, {"VK_TASK_INDEX": pod.index, "VC_TASK_INDEX": pod.index})
