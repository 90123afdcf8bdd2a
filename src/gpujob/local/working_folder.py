"""Makes a job start in its submitter's folder, on a cluster that was started in another."""

from pathlib import Path

from msgspec.structs import replace

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob


def starting_in(job: GpuJob, folder: Path) -> GpuJob:
    """Return the job with each `workingDir` counted from `folder`. An absolute one stays."""
    spec = job.spec
    if spec.tasks:
        tasks = (replace(t, template=_template(t.template, folder)) for t in spec.tasks)
        return replace(job, spec=replace(spec, tasks=tuple(tasks)))
    return replace(job, spec=replace(spec, working_dir=str(folder / (spec.working_dir or ""))))


def _template(template: Object, folder: Path) -> Object:
    pod = template["spec"]
    moved = {
        kind: [c | {"workingDir": str(folder / c.get("workingDir", ""))} for c in pod[kind]]
        for kind in ("initContainers", "containers")
        if kind in pod
    }
    return template | {"spec": pod | moved}
