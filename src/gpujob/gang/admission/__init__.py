"""One module for each system that admits jobs against a quota. Each defines `ADMISSION`."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.reader import PodMetadata
from gpujob.api.pods.record import Pod, Queued
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.status import Status
from gpujob.gang.kinds import Kind, Permission, Queues
from gpujob.gang.reads import FindAny


class Admission(Protocol):
    """Holds pods back until there is quota for them. It composes with every back end."""

    title: str
    """As `Waiting.system` and `Queued.system` spell it."""
    permissions: tuple[Permission, ...]
    queues: Queues | None
    job_labels: tuple[str, ...]
    """Those that it reads. Unlike the spec, they change within a generation."""
    pod_label: str
    """Marks the pods that it has taken."""
    takes_unasked: tuple[Kind, ...]
    """Where one of these is served it may take any pod, so every gang joins it."""

    def read_pod(self, metadata: PodMetadata) -> Queued:
        """Read from a pod's metadata how it stands with this system.

        It is called for each event of a pod with `pod_label`, so it must be quick.
        """

    def applies(self, job: Job) -> bool:
        """Whether the job asks for it."""

    def fixes_membership(self, job: Job) -> bool:
        """Whether scaling the job must replace all its pods."""

    def needs(self, job: Job, pods: Collection[Pod]) -> FindAny | None:
        """The objects that `waiting` and `place_holder` want to see. `pods` are all the job's."""

    def waiting(self, job: Job, pods: Collection[Pod], found: Sequence[Object]) -> Waiting | None:
        """Why it holds the pods back, if it does."""

    def place_holder(self, job: Job, pods: Collection[Pod], found: Sequence[Object]) -> Pod | None:
        """A deleted pod that keeps the job's place in the queue, should its attempt be over.

        It is not given to `release`, and once it has stopped, the next attempt starts without it.
        """

    def ignored(self, job: Job, pods: Collection[Pod]) -> list[str]:
        """What the job asks of it in vain."""

    def join(
        self, job: Job, status: Status | None, pods: Collection[Pod], starting: Collection[str]
    ) -> Callable[[PodDraft], None]:
        """Hands it the pods of the `starting` tasks. `pods` are this attempt's, and its holder."""

    def release(self, pods: Collection[Pod], attempt: int | None) -> list[tuple[Pod, Object]]:
        """Strategic patches to its pods that give quota back. `attempt` is going on, if any."""
