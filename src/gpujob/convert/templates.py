"""What every converter does to pod templates."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpujob.api.facts.gpus import count_gpus
from gpujob.api.model import Mistake, Object
from gpujob.api.pods.requests import pod_requests
from gpujob.api.validation.document import Path

_GROUP_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "volcano.sh/queue-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group-name",
)
# Labels that other controllers set, and none of our plugins does.
_NOT_SUPPLIED = re.compile(
    r"(batch\.kubernetes\.io/)?controller-uid|batch\.kubernetes\.io/job-index-[a-z-]+"
    r"|jobset\.sigs\.k8s\.io/(jobset-uid|job-key|group-[a-z]+|job-group-index|job-restart-attempt)"
    r"|training\.kubeflow\.org/operator-name"
)


def leaves(owner: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each plain value's path and the mapping or list that holds it, which may be changed."""
    for step, value in list(owner.items() if isinstance(owner, dict) else enumerate(owner)):
        if isinstance(value, dict | list):
            yield from leaves(value, (*path, step))
        else:
            yield (*path, step), owner


def own_groups(template: Object, path: Path) -> Iterator[Mistake]:
    """Warnings for a template that joins a scheduler's group or queue by itself."""
    for field in ("labels", "annotations"):
        for key in _GROUP_KEYS:
            if key in template.get("metadata", {}).get(field, {}):
                message = (
                    "replaced when gpujob places the job with that scheduler, as it makes the "
                    "job's group itself; use the job's queue and minimum in its place"
                )
                yield Mistake((*path, "metadata", field, key), message)


def missing_labels(template: Object, path: Path) -> Iterator[Mistake]:
    for where, owner in leaves(template["spec"], (*path, "spec")):
        if mention := _NOT_SUPPLIED.search(f"{where[-1]} {owner[where[-1]]}"):
            yield Mistake(where, f"a GpuJob's pods lack {mention[0]}")


def containers(task: Object) -> list[Object]:
    found: list[Object] = task["template"]["spec"]["containers"]
    return found


def gpus(container: Object) -> int:
    return count_gpus(pod_requests({"containers": [container]}))


def add_variables(container: Object, variables: Mapping[str, object]) -> None:
    """Add the variables that the container lacks.

    They go after its own, so that the paths in messages about those stay right.
    """
    env = container.setdefault("env", [])
    own = {entry["name"] for entry in env}
    env += [{"name": k, "value": str(v)} for k, v in variables.items() if k not in own]


def first_address(task: str) -> str:
    """Of a task's pod 0, for a variable. It holds for a generated name too."""
    return f"$(GPUJOB_NAME)-{task}-0.$(GPUJOB_NAME)"
