"""What plugins and schedulers add to a job: changes to its pods, and objects beside them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from gpujob.api.job import main_container
from gpujob.api.model import Object
from gpujob.api.types.spec import TaskSpec


@dataclass(frozen=True, slots=True)
class PodDraft:
    """One pod, on its way to being created. `metadata` and `spec` are its own, to change freely."""

    task: TaskSpec
    index: int
    attempt: int
    metadata: Object
    spec: Object

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = self.metadata["labels"]
        return labels

    @property
    def annotations(self) -> dict[str, str]:
        annotations: dict[str, str] = self.metadata["annotations"]
        return annotations

    @property
    def containers(self) -> list[Object]:
        """The regular containers."""
        return list(self.spec["containers"])

    @property
    def main_container(self) -> Object:
        """The one that runs the job's command."""
        return main_container({"spec": self.spec})

    @property
    def init_containers(self) -> list[Object]:
        return list(self.spec.get("initContainers", ()))

    @property
    def all_containers(self) -> list[Object]:
        return self.init_containers + self.containers

    def add_volume(self, volume: Object, mount: Object, containers: Iterable[Object]) -> None:
        """Mount a volume in each container that has nothing at that path already."""
        volumes = self.spec.setdefault("volumes", [])
        if all(other["name"] != volume["name"] for other in volumes):
            volumes.append(volume)
        for container in containers:
            mounts = container.setdefault("volumeMounts", [])
            if all(other["mountPath"] != mount["mountPath"] for other in mounts):
                mounts.append({"name": volume["name"], **mount})


@dataclass(frozen=True, slots=True)
class SideObject:
    """An object that exists before the job's pods do. The controller adds namespace and owner."""

    manifest: Object
    generate: Callable[[], Object] | None = None
    """Makes entries for `data` once, at creation. They survive updates, as keys must."""
    outlives_run: bool = False
    """Whether it stays when the job finishes, until the job is deleted."""

    @classmethod
    def config_map(cls, name: str, data: dict[str, str]) -> Self:
        return cls(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        )


def literal(text: str) -> str:
    """Escape `$` in a variable or a command, so that the kubelet does not expand `$(VAR)`."""
    return text.replace("$", "$$")
