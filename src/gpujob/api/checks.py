"""What the API server cannot check. The controller does, before it creates any pod."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from gpujob.api.core_types import core_schema
from gpujob.api.job import Job, dependencies
from gpujob.api.model import Mistake, Object
from gpujob.api.names import GPU
from gpujob.api.spec import TaskSpec
from gpujob.api.usage import requests_of
from gpujob.api.validation import Path, check


def late_mistakes(job: Job) -> Iterator[Mistake]:
    yield from _dependency_cycle(job)
    if job.spec.resources:
        yield from _short_form_resources(job.spec.resources)
    for position, task in enumerate(job.spec.tasks):
        for path, container in _containers(task, ("spec", "tasks", position)):
            yield from _quantities(container.get("resources") or {}, (*path, "resources"))
            if task.topology_policy not in (None, "none") and not _has_whole_cpus(container):
                message = f"topologyPolicy {task.topology_policy} needs a whole number of CPUs"
                yield Mistake((*path, "resources", "requests", "cpu"), message)


def _dependency_cycle(job: Job) -> Iterator[Mistake]:
    try:
        TopologicalSorter({name: dependencies(task) for name, task in job.tasks.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = ("spec", "tasks", list(job.tasks).index(cycle[0]), "dependsOn")
        yield Mistake(path, f"the tasks wait for each other in a cycle: {' -> '.join(cycle)}")


def _short_form_resources(resources: Object) -> Iterator[Mistake]:
    yield from _quantities(resources, ("spec", "resources"))
    for side in ("limits", "requests"):
        if GPU in (resources.get(side) or {}):
            yield Mistake(("spec", "resources", side, GPU), "ask for GPUs with spec.gpus")


def _quantities(resources: Object, path: Path) -> Iterator[Mistake]:
    return check(resources, core_schema("ResourceRequirements"), path)


def _containers(task: TaskSpec, path: Path) -> Iterator[tuple[Path, Object]]:
    pod_spec = task.template.get("spec") or {}
    for kind in ("initContainers", "containers"):
        for position, container in enumerate(pod_spec.get(kind) or ()):
            yield (*path, "template", "spec", kind, position), container


def _has_whole_cpus(container: Object) -> bool:
    cpus = requests_of(container).get("cpu", 0)
    return cpus > 0 and cpus == int(cpus)
