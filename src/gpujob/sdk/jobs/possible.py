"""Which actions a job would accept, for a front end that offers them."""

from contextlib import suppress

from gpujob.api.facts.history import is_record
from gpujob.api.types.policies import Action
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.jobs import actions
from gpujob.sdk.jobs.editing import Edit


def possible_actions(job: GpuJob) -> list[str]:
    """Those of `suspend`, `resume`, `restart`, `terminate` and `delete` that would do something."""
    if is_record(job) or job.metadata.deletion_timestamp:
        return []
    edits: dict[str, Edit] = {
        "suspend": actions.suspend,
        "resume": actions.Requester(Action.RESUME_JOB),
        "restart": actions.Requester(Action.RESTART_JOB),
        "terminate": actions.Requester(Action.TERMINATE_JOB),
    }
    if job.spec.suspend or job.suspended:
        del edits["suspend"]
    accepted = []
    for name, edit in edits.items():
        with suppress(ActionRefused):
            edit(job, {})
            accepted.append(name)
    return [*accepted, "delete"]
