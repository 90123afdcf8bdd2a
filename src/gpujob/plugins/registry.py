"""Finds the plugins that a job names."""

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob, Mistake
from gpujob.plugins.base import Plugin

_BUILT_IN: dict[str, type[Plugin]] = {}


def load_plugins(job: Job) -> dict[str, Plugin]:
    """By name, in the order in which they edit a pod. Raises `InvalidJob`."""
    unknown = [name for name in job.spec.plugins if name not in _BUILT_IN]
    if unknown:
        raise InvalidJob(
            *(Mistake(("spec", "plugins", name), "unknown plugin") for name in unknown)
        )
    return {name: _BUILT_IN[name](job) for name in job.spec.plugins}
