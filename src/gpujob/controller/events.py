"""Posts Kubernetes Events about a job."""

import logging
from datetime import datetime

from gpujob.api.job import Job
from gpujob.api.names import FIELD_MANAGER
from gpujob.controller.writes import Written
from gpujob.kube import EVENTS, Client, KubeError
from gpujob.lifecycle import Announcement
from gpujob.manifests.ownership import owned

logger = logging.getLogger(__name__)


async def post(client: Client, job: Job, event: Announcement, now: datetime) -> None:
    """Post an Event, at most once. The status has the same facts, so it is never retried."""
    logger.info("%s/%s: %s", job.namespace, job.name, event.message)
    time = now.replace(microsecond=0)
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{job.name}-"},
        "involvedObject": {
            "apiVersion": job.stored.api_version,
            "kind": job.stored.kind,
            "namespace": job.namespace,
            "name": job.name,
            "uid": job.uid,
        },
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        await client.create(EVENTS, owned(job, body), field_manager=FIELD_MANAGER, into=Written)
    except KubeError as error:
        logger.warning("Cannot post an Event for %s/%s: %s", job.namespace, job.name, error)
