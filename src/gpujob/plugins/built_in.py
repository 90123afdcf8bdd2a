"""What the plugins in this package share. The registry finds a subclass by its module's name."""

from collections.abc import Iterator
from copy import deepcopy
from typing import ClassVar

from gpujob.api.draft import PodDraft
from gpujob.api.model import Object
from gpujob.api.types.spec import TaskSpec
from gpujob.plugins.base import Plugin
from gpujob.plugins.edits import share_memory
from gpujob.plugins.hosts import template_spec


class BuiltIn(Plugin):
    stage: ClassVar[int] = 0
    """Plugins edit a pod by stage, then by name. Each follows those that it implies or reads."""

    def warnings(self) -> Iterator[str]:
        """Names the user's variables that the plugin replaces, found by trying its edit."""
        for task in self.job.tasks.values():
            # Try the first pod and the last, since the user's value may happen to be right for one.
            indexes = {0, task.replicas - 1} if task.replicas else ()
            names = {name for index in indexes for name in self._replaced(task, index)}
            if names:
                yield (
                    f"the plugin replaces your {', '.join(sorted(names))} in task {task.name} "
                    "with its own; remove yours, or set it in the command"
                )

    def _replaced(self, task: TaskSpec, index: int) -> Iterator[str]:
        name = self.job.pod_name(task.name, index)
        metadata: Object = {"name": name, "labels": {}, "annotations": {}}
        pod = PodDraft(task, index, 0, metadata, deepcopy(template_spec(self.job, task.name)))
        written = [(container, [*container.get("env", ())]) for container in pod.all_containers]
        self.edit(pod)
        for container, entries in written:
            yield from (entry["name"] for entry in entries if entry not in container["env"])


class Framework(BuiltIn):
    """A plugin whose pods compute together. It implies `svc`, through which they meet."""

    def edit(self, pod: PodDraft) -> None:
        share_memory(pod)
