"""Stored jobs with code, secrets, functions, sweeps, kept logs and restarts in place open whole."""

import json
import lzma
import re
from datetime import UTC, datetime

import msgspec
import pytest

import gpujob
from gpujob.api.model import fingerprint
from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.stage import GPUJOBS, install_crd, open_stage
from tests.upgrade.capture_features import FEATURES
from tests.upgrade.test_stored_jobs import PROGRESS, as_tuples

TEXT = lzma.decompress(FEATURES.read_bytes()).decode()
JOBS = {item["metadata"]["name"]: item for item in json.loads(TEXT) if item["kind"] == "GpuJob"}
KINDS = {kind.kind: kind for kind in (GPUJOBS, SECRETS, CONFIG_MAPS, SERVICES, PODS)}
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


@pytest.mark.parametrize("name", JOBS)
def test_no_field_is_lost(name):
    job = msgspec.to_builtins(msgspec.convert(JOBS[name], gpujob.GpuJob))
    assert job["status"] == as_tuples(JOBS[name]["status"])
    assert as_tuples(JOBS[name]["spec"]).items() <= as_tuples(job["spec"]).items()


def as_of_now(text):
    """Moves every time by as much as has passed, so that no stored deadline has run out."""
    stamps = [item["metadata"]["creationTimestamp"] for item in json.loads(text)]
    passed = datetime.now(UTC) - datetime.fromisoformat(max(stamps))
    return TIME.sub(lambda t: f"{datetime.fromisoformat(t[0]) + passed:%Y-%m-%dT%H:%M:%SZ}", text)


async def restore(stage):
    """Owners come first. Each object gets a new UID, and so do the names that are made from it."""
    renamed, created = {}, {}
    stored = json.loads(as_of_now(TEXT))
    for item in sorted(stored, key=lambda item: list(KINDS).index(item["kind"])):
        text = json.dumps(item)
        for old, new in renamed.items():
            text = text.replace(old, new)
        item, kind = json.loads(text), KINDS[item["kind"]]
        name, old = item["metadata"]["name"], item["metadata"]["uid"]
        kept = ("name", "labels", "annotations", "ownerReferences")
        metadata = {key: value for key, value in item["metadata"].items() if key in kept}
        new = (await stage.create(kind, item | {"metadata": metadata}))["metadata"]["uid"]
        renamed |= {old: new, fingerprint(old): fingerprint(new)}
        renamed[fingerprint([name, old])] = fingerprint([name, new])
        if kind in (GPUJOBS, PODS):
            await stage.patch(kind, name, {"status": item["status"]}, subresource="status")
        if kind is GPUJOBS:
            created[name] = item
    return created


async def versions(stage, kind):
    return {name: i["metadata"]["resourceVersion"] for name, i in (await stage.all(kind)).items()}


async def test_the_jobs_carry_on_with_their_pods_secrets_and_logs(
    control_plane, namespace, tmp_path
):
    install_crd(control_plane)
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        before = await restore(stage)
        for name, job in (await stage.all(GPUJOBS)).items():
            parts = job["spec"], job["status"]
            assert parts == (before[name]["spec"], before[name]["status"]), "the CRD dropped some"
        objects = {kind: await versions(stage, kind) for kind in (PODS, SECRETS, CONFIG_MAPS)}

        await stage.start_controller()
        await stage.quiet(0.5)
        for name, job in (await stage.all(GPUJOBS)).items():
            now, then = job["status"], before[name]["status"]
            assert [now.get(key) for key in PROGRESS] == [then.get(key) for key in PROGRESS], name
        # A restart that is half done must go on, which its pods are told.
        for kind, earlier in objects.items():
            changed = dict(earlier.items() - (await versions(stage, kind)).items())
            assert [name for name in changed if not name.startswith("evicted-worker")] == []

    options = {"kubeconfig": control_plane.kubeconfig, "namespace": namespace}
    async with gpujob.AsyncClient(**options) as client:
        for name in "new-pods", "suspended":
            lines = [line.text async for line in client.logs(name, attempt=0)]
            assert "ValueError: fault in attempt 0" in lines
