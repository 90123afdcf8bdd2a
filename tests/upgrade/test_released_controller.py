"""Jobs that a released controller runs are taken over by this one, and keep their pods."""

import asyncio
import json
import re

import pytest

from gpujob.api.model import fingerprint
from gpujob.kube import CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.control_plane import start_control_plane
from tests.support.specs import short, task
from tests.support.stage import GPUJOBS, eventually, install_crd, open_stage
from tests.upgrade.releases import FIRST, RELEASES, controller_process, crd_of

pytestmark = pytest.mark.slow

NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TRAIN = {"command": ["train"], "maxRetry": 2}
PYTORCH = short(2, gpus=2, plugins={"pytorch": []}, **TRAIN)
MPI = {"tasks": [task("master"), task("worker", 2, gpus=1)], "plugins": {"mpi": []}}
RAY = {
    "tasks": [task("head"), task("worker", gpus=1)],
    "plugins": {"ray": ["--headContainer=main", "--workerContainer=main"]},
}
# Each job's spec, and how many pods it has.
JOBS = {
    "short": (short(**TRAIN), 1),
    "gpus": (short(gpus=8, stallTimeout="1h", **TRAIN), 1),
    "pytorch": (PYTORCH, 2),
    "mpi": (MPI, 3),
    "ray": (RAY, 2),
    "waiting": (PYTORCH, 2),
    "restarting": (PYTORCH, 2),
    "crashing": (PYTORCH, 2),
}
PROGRESS = ("phase", "attempt", "retryCount", "disruptionCount", "failures")


async def pods_of(stage, job, attempt):
    async def all_there():
        """The job has all its pods of that attempt."""
        names = [
            name
            for name, pod in (await stage.all(PODS)).items()
            if pod["metadata"]["ownerReferences"][0]["name"] == job
            and pod["metadata"]["labels"]["gpucloud.dev/attempt"] == str(attempt)
        ]
        return len(names) == JOBS[job][1] and names

    return await eventually(all_there)


async def set_the_scene(stage):
    for job, (spec, _) in JOBS.items():
        await stage.submit(spec, job)
    for job in JOBS.keys() - {"waiting"}:
        await stage.run_pods(*await pods_of(stage, job, 0))
    no_room = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    for name in await pods_of(stage, "waiting", 0):
        await stage.set_pod_status(name, conditions=[no_room | {"message": "0/1 nodes are free"}])
    for job in JOBS:
        await stage.status(job, phase="Pending" if job == "waiting" else "Running")
    await stage.bind("restarting-worker-1", "node")  # So that it is slow to go.
    await stage.exit("restarting-worker-0", 1, "ValueError: NaN")
    await stage.status("restarting", phase="Restarting", retryCount=1)
    await settle(stage)


async def settle(stage):
    """A controller that keeps writing what the CRD keeps pruning never gets through this."""
    async with asyncio.timeout(30):
        await stage.quiet()


async def state(stage):
    jobs, pods = await stage.all(GPUJOBS), await stage.all(PODS)
    return (
        {name: [job["status"].get(field) for field in PROGRESS] for name, job in jobs.items()},
        {
            name: (p["metadata"]["uid"], p["metadata"]["resourceVersion"])
            for name, p in pods.items()
        },
    )


async def next_attempts(stage):
    """All that each job's second attempt is given, less what differs between any two namespaces."""
    await stage.delete(PODS, "restarting-worker-1", grace_seconds=0)
    for job in JOBS.keys() - {"restarting", "crashing"}:
        await stage.edit(job, request={"id": "1", "action": "RestartJob"})
    for job in JOBS:
        await pods_of(stage, job, 1)
    await settle(stage)
    made = {}
    for kind in (PODS, SERVICES, CONFIG_MAPS, SECRETS):
        for name, item in (await stage.all(kind)).items():
            meta = item["metadata"]
            if kind is PODS:
                made[name] = [meta["labels"], meta.get("annotations"), item["spec"]]
            elif "ownerReferences" in meta:
                data = item.get("data", {})
                content = sorted(data) if kind is SECRETS else data
                made[f"{kind.kind}/{name}"] = [content, item.get("spec", {}).get("ports")]
    text = json.dumps(made).replace(stage.namespace, "NAMESPACE")
    for job in (await stage.all(GPUJOBS)).values():
        uid = job["metadata"]["uid"]
        text = text.replace(uid, "UID").replace(fingerprint(uid), "UID")
    return json.loads(re.sub(r"kube-api-access-\w+", "kube-api-access", text))


async def crash(stage):
    await stage.exit("crashing-worker-0", 1, NO_MEMORY)
    await stage.run_pods(*await pods_of(stage, "crashing", 1))
    await settle(stage)
    return await stage.status("crashing", phase="Running", attempt=1, retryCount=1)


@pytest.mark.parametrize("commit", RELEASES)
async def test_an_upgrade_replaces_no_pod_and_the_next_attempt_gets_what_is_new(
    release, commit, tmp_path
):
    released = release(commit)
    (tmp_path / "plane").mkdir()
    with start_control_plane(tmp_path / "plane") as cluster:
        install_crd(cluster, crd_of(released))
        async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
            flags = f"--kubeconfig={stage.proxy.kubeconfig}", f"--namespace={stage.namespace}"
            with controller_process(released, *flags):
                await set_the_scene(stage)
            before = await state(stage)

            await stage.start_controller()
            await settle(stage)
            assert await state(stage) == before
            (failure,) = (await crash(stage))["failures"]
            assert ("diagnosis" in failure) == (commit != FIRST), "the first CRD prunes it"

            before = await state(stage)
            install_crd(cluster)
            await stage.restart_controller()
            await settle(stage)
            assert await state(stage) == before
            upgraded = await next_attempts(stage)

        async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
            await stage.start_controller()
            await set_the_scene(stage)
            assert (await crash(stage))["failures"][0]["diagnosis"] == "GpuOutOfMemory"
            assert upgraded == await next_attempts(stage)
