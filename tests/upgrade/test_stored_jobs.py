"""Jobs that earlier versions stored must open whole, and carry on."""

import json

import msgspec
import pytest

from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import CONFIG_MAPS, PODS, SERVICES
from tests.support.stage import eventually, install_crd, open_stage
from tests.upgrade.capture import STORED

FILES = sorted(STORED.glob("*/*.jsonl"))
KINDS = {kind.kind: kind for kind in (PODS, SERVICES, CONFIG_MAPS)}
PROGRESS = ("phase", "attempt", "retryCount", "disruptionCount", "tasks", "failures", "timers")
# The phase that each reaches with no more trouble, and how many attempts that adds.
ENDS = {"Aborting": ("Succeeded", 1), "Aborted": ("Succeeded", 1), "Terminating": ("Terminated", 0)}
every_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("folder", sorted({path.parent for path in FILES}), ids=lambda f: f.name)
def test_every_phase_is_stored(folder):
    assert {load(path)[0]["status"]["phase"] for path in folder.glob("*.jsonl")} == set(Phase)


@every_file
def test_no_field_of_a_status_is_lost(path):
    job = load(path)[0]
    assert msgspec.to_builtins(msgspec.convert(job, GpuJob).status) == as_tuples(job["status"])


def as_tuples(value):
    if isinstance(value, dict):
        return {key: as_tuples(item) for key, item in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


@pytest.fixture(scope="module")
def cluster(control_plane):
    install_crd(control_plane)
    return control_plane


async def restore(stage, job, objects):
    def as_new(item):
        kept = ("name", "labels", "annotations")
        return item | {"metadata": {k: v for k, v in item["metadata"].items() if k in kept}}

    uid = (await stage.create(stage.resource, as_new(job)))["metadata"]["uid"]
    await stage.patch(stage.resource, "job", {"status": job["status"]}, subresource="status")
    assert (await stage.status()) == job["status"], "the CRD dropped something"
    for item in objects:
        body, kind, name = as_new(item), KINDS[item["kind"]], item["metadata"]["name"]
        (owner,) = item["metadata"]["ownerReferences"]
        body["metadata"]["ownerReferences"] = [owner | {"uid": uid}]
        await stage.create(kind, body)
        if kind is PODS:
            await stage.set_pod_status(name, **item["status"])
            if "deletionTimestamp" in item["metadata"]:
                await stage.delete(PODS, name)


@every_file
async def test_a_stored_job_carries_on_and_no_pod_is_touched(path, cluster, namespace, tmp_path):
    job, *objects = load(path)
    before = job["status"]
    async with open_stage(cluster, namespace, tmp_path) as stage:
        await restore(stage, job, objects)
        await stage.start_controller()
        await stage.quiet(0.3)
        now = await stage.status(observedGeneration=1)
        assert [now.get(field) for field in PROGRESS] == [before.get(field) for field in PROGRESS]
        assert {r.verb for r in stage.proxy.requests(resource="pods")} <= {"list", "watch"}

        async def finish():
            for name, pod in (await stage.all(PODS)).items():
                uid = pod["metadata"]["uid"]
                if "deletionTimestamp" in pod["metadata"] or (
                    before.get("timers") and pod["status"]["phase"] == "Failed"
                ):
                    await stage.delete(PODS, name, grace_seconds=0, uid=uid)
                elif pod["status"]["phase"] in ("Pending", "Running"):
                    await stage.exit(name, 0)
            status = await stage.status()
            return "completionTime" in status and status

        await stage.edit(suspend=False)
        after = await eventually(finish)
    unchanged = before["phase"] if "completionTime" in before else "Succeeded"
    phase, attempts = ENDS.get(before["phase"], (unchanged, int("timers" in before)))
    assert (after["phase"], after["attempt"]) == (phase, before["attempt"] + attempts)
    assert after["retryCount"] == before["retryCount"]
