"""No verdict depends on a sentence: statuses that a controller stored are asked about twice."""

import asyncio
import json

import pytest

from gpujob.kube import Resource
from tests.sdk.insight.scenes import BUSY, TOO_LARGE
from tests.support.commands import copy_kubeconfig, invoke
from tests.support.specs import job_document, on, short
from tests.support.stage import GPUJOBS, eventually, open_stage

QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SERVICES = Resource("v1", "Service", "services")
NONSENSE = "Colourless green ideas sleep furiously"

SPECS = {
    "busy": short(gpus=1),
    "large": short(gpus=1),
    "quota": short(gpus=64),
    "clash": short(plugins={"svc": []}),
    "claim": short(volumes=[{"mountPath": "/d", "volumeClaimName": "data"}]),
    "suspended": short(suspend=True),
    "succeeded": short(),
    "failed": short(),
    "spent": short(maxRetry=1, policies=[on("PodFailed", "RestartJob")]),
}
TOPICS = {
    "busy": ["Busy"],
    "large": ["TooLarge"],
    "quota": ["Quota"],
    "clash": ["NameClash"],
    "claim": ["Claim"],
    "suspended": ["Phase"],
    "succeeded": ["Phase"],
    "failed": ["Failure"],
    "spent": ["Failure", "Phase"],
}
LASTING = ("Unschedulable", "QuotaExceeded", "NameTaken", "ClaimMissing")
EXIT_CODES = {"succeeded": 0, "failed": 7, "spent": 9}


def reworded(value):
    if isinstance(value, list):
        return [reworded(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: NONSENSE if key in ("message", "detail", "brief") else reworded(item)
        for key, item in value.items()
    }


async def bring_about(stage):
    hard = {"requests.nvidia.com/gpu": "8"}
    await stage.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": {"hard": hard}})
    await stage.create(SERVICES, {"metadata": {"name": "clash"}, "spec": {"clusterIP": "None"}})

    async def counted():
        return (await stage.get(QUOTAS, "gpus")).get("status", {}).get("used")

    await eventually(counted)
    await stage.start_controller()
    for name, spec in SPECS.items():
        await stage.submit(spec, name)
    await stage.pods(5)
    for name, words in (("busy", BUSY), ("large", TOO_LARGE)):
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        await stage.set_pod_status(name, conditions=[refusal | {"message": words}])
    for name, code in EXIT_CODES.items():
        await stage.exit(name, code)
    await stage.status("spent", attempt=1, where=lambda status: status["tasks"][0]["pending"])
    await stage.exit("spent", 9)
    for name, code in EXIT_CODES.items():
        await stage.status(name, phase="Failed" if code else "Succeeded")
    await stage.status("suspended", phase="Aborted")
    for name in ("busy", "large", "quota", "clash", "claim"):
        await stage.status(name, where=lambda s: s.get("waiting", {}).get("reason") in LASTING)
    await stage.stop_controller()


def verdicts(reader, admin):
    """`reader` may see nothing but jobs, so that `why` has only the status to go by."""
    topics = {}
    for name in SPECS:
        findings = json.loads(invoke(reader, "why", name, "-o", "json").stdout)["findings"]
        topics[name] = [finding["topic"] for finding in findings]
    assert topics == TOPICS
    listed = invoke(reader, "list").stdout
    assert "Too large for any node (nvidia.com/gpu)" in listed
    assert "Over the quota gpus (requests.nvidia.com/gpu=8)" in listed
    assert {name: invoke(admin, "wait", name).exit_code for name in EXIT_CODES} == EXIT_CODES
    return [line.split()[:5] for line in listed.splitlines()]


async def exit_code_of_run(stage, admin, name):
    """`run` submits a job of its own, which is then given this one's status."""
    twin = f"{name}-again"
    document = json.dumps(job_document(SPECS[name], twin))
    run = asyncio.create_task(asyncio.to_thread(invoke, admin, "run", "-f", "-", stdin=document))
    status = {"status": await stage.status(name)}
    await eventually(lambda: stage.patch(GPUJOBS, twin, status, subresource="status"))
    return (await run).exit_code


@pytest.fixture
def kubeconfigs(control_plane, namespace, tmp_path):
    create = ("-n", namespace, "create")
    control_plane.kubectl(*create, "role", "reader", "--verb=get,list", "--resource=gpujobs")
    control_plane.kubectl(*create, "rolebinding", "reader", "--role=reader", "--user=reader")
    return [
        copy_kubeconfig(control_plane.kubeconfig, tmp_path / name, namespace=namespace, user=user)
        for name, user in (("reader", "reader"), ("admin", None))
    ]


async def test_nonsense_in_every_sentence_changes_no_verdict(
    control_plane, namespace, tmp_path, kubeconfigs
):
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await bring_about(stage)
        before = await asyncio.to_thread(verdicts, *kubeconfigs)
        for name, stored in (await stage.all(GPUJOBS)).items():
            status = {"status": reworded(stored["status"])}
            patched = await stage.patch(GPUJOBS, name, status, subresource="status")
            assert patched["status"]["message"] == NONSENSE
        assert await asyncio.to_thread(verdicts, *kubeconfigs) == before
        for name, code in EXIT_CODES.items():
            assert await exit_code_of_run(stage, kubeconfigs[1], name) == code
