"""What kubelets and container runtimes really report, through the API server to a verdict."""

import asyncio
from datetime import timedelta

import pytest

from gpujob.api.facts.node_faults import CONFIG_MAP
from gpujob.controller import start_probe
from gpujob.kube import CONFIG_MAPS, EVENTS, NODES, PODS
from gpujob.lifecycle import Timings
from tests.support.commands import invoke
from tests.support.specs import on, short, task
from tests.support.stage import container_status, eventually, exited, timestamp

RUNNING = {"running": {}}
HOOK = "error running hook: nvidia-container-cli: initialization error: nvml error: unknown error"


def ended(reason, code, message=""):
    state = {"terminated": exited(code, message)["terminated"] | {"reason": reason}}
    return {"containerStatuses": [container_status("job", state)]}


async def fail_on_node(stage, attempt, **status):
    await stage.pods(1, attempt)
    await stage.bind("job", "gpu-1")
    await stage.set_pod_status("job", phase="Failed", **status)


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (ended("Unknown", 255), "NodeLost"),
        (ended("ContainerStatusUnknown", 137), "NodeLost"),
        (
            {"reason": "TopologyAffinityError", "message": "Pod was rejected: no locality"},
            "Rejected",
        ),
        (ended("StartError", 128, HOOK), "GpuFault"),
    ],
)
async def test_a_nodes_fault_spends_no_retry_and_the_next_pod_avoids_it(stage, status, reason):
    await stage.submit(short())
    await stage.status(phase="Pending")
    await fail_on_node(stage, None, **status)
    stored = await stage.status(disruptionCount=1, retryCount=0, avoidedNodes=["gpu-1"])
    assert stored["failures"][-1]["reason"] == reason

    async def replacement():
        return (await stage.get(PODS, "job"))["spec"].get("affinity")

    assert "gpu-1" in str(await eventually(replacement))


@pytest.fixture
async def ten_nodes(stage):
    names = [f"{stage.namespace}-{number}" for number in range(10)]
    for name in names:
        await stage.client.create(NODES, {"metadata": {"name": name}})
    yield names
    for name in names:
        await stage.client.delete(NODES, name)
    await stage.delete(CONFIG_MAPS, CONFIG_MAP)


async def test_all_jobs_avoid_a_node_that_broke_two_until_the_blame_fades(
    stage, ten_nodes, control_plane
):
    bad, innocent = ten_nodes[:2]
    faults = {
        "a": (bad, ended("Unknown", 255)),
        "b": (bad, ended("StartError", 128, HOOK)),
        "c": (innocent, ended("Error", 1)),
        "d": (innocent, ended("Error", 1)),
    }

    async def affinity_of_a_new_job(name):
        await stage.submit(short(), name)
        pod = await eventually(lambda: stage.get(PODS, name))
        return str(pod["spec"].get("affinity"))

    for name, (node, status) in faults.items():
        await affinity_of_a_new_job(name)
        await stage.status(name, phase="Pending")
        await stage.bind(name, node)
        await stage.set_pod_status(name, phase="Failed", **status)
        await stage.status(name, where=lambda status: status.get("failures"))

    async def both_are_stored():
        return str(await stage.get(CONFIG_MAPS, CONFIG_MAP)).count(bad) == 2

    await eventually(both_are_stored)
    for name in faults:
        await stage.delete(stage.resource, name)
    await stage.restart_controller()
    affinity = await affinity_of_a_new_job("later")
    assert (bad in affinity, innocent in affinity) == (True, False)
    for command, words in ("top", f"All jobs avoid {bad},"), ("doctor", f"{bad} is avoided for"):
        shown = await asyncio.to_thread(invoke, control_plane.kubeconfig, command)
        assert words in " ".join(shown.stdout.split())
    await stage.advance(25 * 3600)
    assert bad not in await affinity_of_a_new_job("tomorrow")


async def test_a_job_that_fills_the_disk_each_time_ends_and_keeps_its_pod(stage):
    await stage.restart_controller(timings=Timings(first_backoff=timedelta()))
    await stage.submit(short(scheduling={"schedulingPolicy": {"gang": {}}}))
    await stage.status(phase="Pending")
    words = "The node was low on resource: ephemeral-storage. Container job was using 90Gi."
    for attempt in range(3):
        await fail_on_node(stage, attempt, reason="Evicted", message=words)
    status = await stage.status(phase="Failed", disruptionCount=2)
    assert status["failures"][-1]["message"] == words
    assert list(await stage.pods(1, 2)) == ["job"]


async def test_a_crash_loop_ends_with_its_last_words_and_a_sidecars_does_not(stage):
    sidecar = {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}
    pod = {"restartPolicy": "OnFailure", "initContainers": [sidecar]}
    policies = [on("TaskFailed", "RestartJob")]
    await stage.run_job({"tasks": [task("a", pod=pod)], "maxRetry": 0, "policies": policies}, 1)

    def looping(name):
        state = container_status(name, {"waiting": {"reason": "CrashLoopBackOff"}})
        return [state | {"restartCount": 5, "lastState": exited(3, "KeyError: 'lr'")}]

    await stage.set_pod_status("job-a-0", initContainerStatuses=looping("proxy"))
    await stage.status(phase="Running", waiting={"reason": "CrashLoop", "pod": "job-a-0"})
    await stage.set_pod_status("job-a-0", containerStatuses=looping("main"))
    [failure] = (await stage.status(phase="Failed"))["failures"]
    assert (failure["exitCode"], failure["exception"]) == (3, "KeyError: 'lr'")


async def test_a_trainer_that_exits_beside_an_injected_proxy_succeeds_and_is_stopped(stage):
    await stage.run_job(short(), 1)
    await stage.stop_controller()
    pod = await stage.get(PODS, "job")  # As a mutating webhook would have made it.
    pod["spec"]["containers"].append({"name": "proxy", "image": "proxy"})
    await stage.delete(PODS, "job")
    marks = {
        key: pod["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")
    }
    await stage.create(PODS, {"metadata": marks, "spec": pod["spec"]})
    states = [container_status("job", exited(0)), container_status("proxy", RUNNING)]
    await stage.set_pod_status("job", phase="Running", containerStatuses=states)
    await stage.start_controller(timings=Timings(injected_containers=timedelta()))
    await stage.status(phase="Succeeded")

    async def stopped():
        return (await stage.get(PODS, "job"))["spec"].get("activeDeadlineSeconds")

    assert await eventually(stopped) == 1


async def test_a_pod_that_is_never_created_has_a_reason_and_a_deadline(stage, monkeypatch):
    monkeypatch.setattr(start_probe, "LOOK_EVERY", timedelta(seconds=0.2))
    await stage.submit(short())
    uid = (await stage.pods(1))["job"]["metadata"]["uid"]
    event = {
        "metadata": {"name": "attach"},
        "involvedObject": {"kind": "Pod", "namespace": stage.namespace, "name": "job", "uid": uid},
        "type": "Warning",
        "reason": "FailedAttachVolume",
        "message": "Multi-Attach error",
        "lastTimestamp": timestamp(),
    }
    await stage.create(EVENTS, event)
    await stage.bind("job", "gpu-1")
    await stage.message("FailedAttachVolume: Multi-Attach error")
    await stage.restart_controller(timings=Timings(slow_start=timedelta(seconds=1)))
    assert "Multi-Attach" in (await stage.status(phase="Failed", reason="CannotStart"))["message"]
