"""Stored jobs with code, secrets, functions, sweeps, kept logs and restarts in place open whole."""

import json
import lzma

import msgspec
import pytest

import gpujob
from gpujob.kube import CONFIG_MAPS, PODS, SECRETS
from tests.support.stage import GPUJOBS, open_stage
from tests.upgrade.capture_features import FEATURES
from tests.upgrade.restoring import PROGRESS, as_tuples, restore

pytestmark = pytest.mark.slow

OBJECTS = json.loads(lzma.decompress(FEATURES.read_bytes()))
JOBS = {item["metadata"]["name"]: item for item in OBJECTS if item["kind"] == "GpuJob"}


@pytest.mark.parametrize("name", JOBS)
def test_no_field_is_lost(name):
    job = msgspec.to_builtins(msgspec.convert(JOBS[name], gpujob.GpuJob))
    assert job["status"] == as_tuples(JOBS[name]["status"])
    assert as_tuples(JOBS[name]["spec"]).items() <= as_tuples(job["spec"]).items()


async def versions(stage, kind):
    """A Secret or ConfigMap may be applied again, so only its UID and its data count."""
    return {
        name: item["metadata"]["resourceVersion"]
        if kind is PODS
        else (item["metadata"]["uid"], json.dumps(item.get("data"), sort_keys=True))
        for name, item in (await stage.all(kind)).items()
    }


async def test_the_jobs_carry_on_with_their_pods_secrets_and_logs(
    control_plane, namespace, tmp_path
):
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await restore(stage, OBJECTS)
        before = await stage.all(GPUJOBS)
        objects = {kind: await versions(stage, kind) for kind in (PODS, SECRETS, CONFIG_MAPS)}

        await stage.start_controller()
        await stage.quiet()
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
