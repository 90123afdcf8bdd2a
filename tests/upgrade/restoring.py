"""Puts stored objects back into a cluster."""

import json
import re
from datetime import UTC, datetime

from gpujob.api.model import fingerprint
from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.stage import GPUJOBS

KINDS = {kind.kind: kind for kind in (GPUJOBS, SECRETS, SERVICES, CONFIG_MAPS, PODS)}
PROGRESS = ("phase", "attempt", "retryCount", "disruptionCount", "tasks", "failures", "timers")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


async def restore(stage, objects):
    """Each object gets a new UID, as do the references to it and the names made from it."""
    renamed = {}
    for stored in sorted(_as_of_now(objects), key=_owners_first):
        text = json.dumps(stored)
        for old, new in renamed.items():
            text = text.replace(old, new)
        item, kind = json.loads(text), KINDS[stored["kind"]]
        name, old = item["metadata"]["name"], item["metadata"]["uid"]
        kept = ("name", "labels", "annotations")
        metadata = {key: value for key, value in item["metadata"].items() if key in kept}
        owners = item["metadata"].get("ownerReferences", ())
        metadata["ownerReferences"] = [each for each in owners if each["uid"] in renamed.values()]
        new = (await stage.create(kind, item | {"metadata": metadata}))["metadata"]["uid"]
        renamed |= {old: new, fingerprint(old): fingerprint(new)}
        renamed[fingerprint([name, old])] = fingerprint([name, new])
        if kind in (GPUJOBS, PODS):
            made = await stage.patch(kind, name, {"status": item["status"]}, subresource="status")
        if kind is GPUJOBS:
            assert made["status"] == item["status"], "the CRD dropped something"
            assert made["spec"] == item["spec"], "the CRD changed something"
        if "deletionTimestamp" in item["metadata"]:
            await stage.delete(kind, name)


def _as_of_now(objects):
    """Moves every time by as much as has passed, so that no stored deadline has run out."""
    latest = max(item["metadata"]["creationTimestamp"] for item in objects)
    passed = datetime.now(UTC) - datetime.fromisoformat(latest)

    def moved(time):
        return f"{datetime.fromisoformat(time[0]) + passed:%Y-%m-%dT%H:%M:%SZ}"

    return json.loads(_TIME.sub(moved, json.dumps(objects)))


def _owners_first(item):
    owners = item["metadata"].get("ownerReferences", ())
    return any(owner["kind"] != "GpuJob" for owner in owners), list(KINDS).index(item["kind"])


def as_tuples(value):
    if isinstance(value, dict):
        return {key: as_tuples(item) for key, item in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value
