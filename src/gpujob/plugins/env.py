"""Tells each pod its index within its task."""

from gpujob.api.draft import PodDraft
from gpujob.plugins.base import Plugin
from gpujob.plugins.edits import set_env


class Env(Plugin):
    def edit(self, pod: PodDraft) -> None:
        set_env(pod.all_containers, {"VK_TASK_INDEX": pod.index, "VC_TASK_INDEX": pod.index})
