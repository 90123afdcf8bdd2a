"""Which system a queue's name belongs to. Kueue reads a label, and schedulers `spec.queue`."""

from contextlib import suppress

from gpujob.api.model import Object
from gpujob.gang import BACKENDS, Kind, queues_of
from gpujob.gang.admission.kueue.names import QUEUE_LABEL
from gpujob.kube import Client, Forbidden, NotFound, Resource


def _kinds(title: str) -> tuple[Kind, ...]:
    queues = queues_of(title)
    return queues.kinds if queues else ()


QUEUE_KINDS = {
    "Kueue": _kinds("Kueue"),
    "Volcano": _kinds("Volcano"),
    "KAI": (Kind("scheduling.run.ai/v2", "Queue"),),
}


async def first_served(client: Client, kinds: tuple[Kind, ...]) -> Resource | None:
    for kind in kinds:
        with suppress(Forbidden, NotFound):
            return await client.resource_for(*kind)
    return None


async def with_queue_placed(client: Client, document: Object, namespace: str) -> Object:
    """A short-form job whose `queue` is one of Kueue's gets Kueue's label in its place."""
    spec, metadata = document["spec"], document["metadata"]
    labels = metadata.get("labels") or {}
    is_open = not (spec.get("tasks") or spec.get("schedulerName") or QUEUE_LABEL in labels)
    if not (spec.get("queue") and is_open and await _is_kueues(client, spec["queue"], namespace)):
        return document
    return document | {
        "metadata": metadata | {"labels": labels | {QUEUE_LABEL: spec["queue"]}},
        "spec": {field: value for field, value in spec.items() if field != "queue"},
    }


async def _is_kueues(client: Client, name: str, namespace: str) -> bool:
    if not (local_queues := await first_served(client, QUEUE_KINDS["Kueue"])):
        return False
    with suppress(Forbidden, NotFound):
        await client.get(local_queues, name, namespace=namespace)
        return True
    # A misspelt name must wait for Kueue and not run outside its quota, unless it may be a
    # scheduler's. YuniKorn serves no kind, but the path of each of its queues starts alike.
    schedulers = (backend.kinds[0] for backend in BACKENDS.values() if backend.has_queues)
    rivals = [await first_served(client, kinds) for kinds in schedulers]
    return not any(rivals) and not name.startswith("root.")
