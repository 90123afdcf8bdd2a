"""The sentences about a job's spares. They are for people: no code may read them."""

from gpujob.api.pods.record import Pod
from gpujob.api.reasons.waiting import SchedulerMessage
from gpujob.api.types.spares import SpareFallback

_FALLBACKS = {
    SpareFallback.NOT_IN_PLACE: "it does not restart in place",
    SpareFallback.QUEUE: "{} admits a job at one size, and would hold it back for its spares",
    SpareFallback.SCHEDULER: "the scheduler {} must take the whole gang anew",
    SpareFallback.PLUGIN: "the plugin {} cannot move a rank to another pod",
    SpareFallback.TIED_TO_POD: "its use of {} ties each rank to one pod",
    SpareFallback.PROBE: "its {} would kill a spare",
}


def describe_spare_fallback(reason: SpareFallback, word: str) -> str:
    return f"The job has no spares and does not shrink, because {_FALLBACKS[reason].format(word)}"


def describe_spare(pod: Pod, refusal: SchedulerMessage | None) -> str:
    """What keeps a spare from running, if anything. `refusal` says why it has no node."""
    if ended := pod.disruption or pod.failure:
        return f"Spare {pod.name} has ended ({ended.reason}), and will be replaced"
    if refusal:
        return f"Spare {pod.name} cannot be placed: {refusal.brief or refusal.message}"
    return f"Spare {pod.name} cannot start ({pod.waiting.reason})" if pod.waiting else ""
