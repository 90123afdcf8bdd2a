"""The class that every plugin extends."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from gpujob.api.draft import PodDraft, SideObject
from gpujob.api.job import Job
from gpujob.plugins.options import Options


class Plugin:
    """Wires a job's pods together, with no I/O, clock or randomness.

    It is made anew for each version of a job's spec. One instance serves every pod, so keep work
    that they share in a `functools.cached_property`.
    """

    options: Options
    """A plugin that takes arguments annotates this with its own subclass of `Options`."""

    fixes_membership: ClassVar[bool] = False
    """Whether pods learn the job's size at birth, so that scaling must start a new attempt."""

    def __init__(self, job: Job, options: Options) -> None:
        self.job = job
        self.options = options

    def implies(self) -> Mapping[str, Sequence[str]]:
        """Built-in plugins that this one needs, with arguments that the user's own override."""
        return {}

    def problems(self) -> Iterable[str]:
        """Why the plugin cannot serve this job. If there are any, no pod is made."""
        return ()

    def warnings(self) -> Iterable[str]:
        """What the user should hear about a job that can run all the same."""
        return ()

    def servers(self) -> Iterable[str]:
        """Tasks that serve until they are stopped. The job succeeds once all others have."""
        return ()

    def edit(self, pod: PodDraft) -> None:
        """Change one pod."""

    def objects(self) -> Iterable[SideObject]:
        """The objects that the pods need. Random data, such as keys, goes through `generate`."""
        return ()
