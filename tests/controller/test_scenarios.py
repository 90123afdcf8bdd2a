"""Faults that users of other job controllers have met. Names are checked in tests/api."""

import json
from contextlib import suppress
from datetime import timedelta

import pytest

from gpujob.kube import CONFIG_MAPS, NODES, PODS, SECRETS, SERVICES, NotFound, Resource
from gpujob.lifecycle import Timings
from tests.support.specs import on, short, task
from tests.support.stage import container_status, eventually, exited

QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
EVICTION = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def uids(objects):
    return {name: item["metadata"]["uid"] for name, item in objects.items()}


def pods_created(stage):
    creations = stage.proxy.requests("create", "pods")
    return [r for r in creations if r.status == 201 and "dryRun" not in r.query]


async def test_its_own_deletions_are_no_incident(stage):
    await stage.run_job(short(2, policies=[on("PodEvicted", "RestartTask")]), 2)
    await stage.delete(PODS, "job-worker-0")
    await stage.status(phase="Pending", where=lambda s: s["tasks"][0]["pending"] == 2)
    await stage.run_pods("job-worker-0", "job-worker-1")
    await stage.status(phase="Running", disruptionCount=1, retryCount=0)
    assert len(pods_created(stage)) == 4


@pytest.mark.parametrize(("max_retry", "runs"), [(0, 1), (1, 2), (3, 4)])
async def test_a_failing_job_runs_once_more_than_its_retry_limit(stage, max_retry, runs):
    await stage.submit(short(maxRetry=max_retry, policies=[on("PodFailed", "RestartJob")]))
    for attempt in range(runs):
        await stage.pods(1, attempt)
        await stage.exit("job", 1, "ValueError: boom")
    status = await stage.status(phase="Failed", retryCount=max_retry)
    assert len(pods_created(stage)) == runs
    assert [f["exception"] for f in status["failures"]] == ["ValueError: boom"] * runs


async def test_disruptions_have_their_own_budget(stage):
    await stage.run_job(short(2), 2)
    for attempt in range(1, 6):
        await stage.delete(PODS, "job-worker-1")
        await stage.run_pods(*await stage.pods(2, attempt))
        await stage.status(phase="Running", attempt=attempt)
    await stage.status(retryCount=0, disruptionCount=5)


async def test_one_incident_with_two_events_restarts_once(stage):
    policies = [on("PodFailed", "TerminateJob"), on("PodEvicted", "RestartJob")]
    await stage.run_job(short(2, policies=policies), 2)
    await stage.patch(PODS, "job-worker-0", {"metadata": {"finalizers": ["example.com/hold"]}})
    await stage.set_pod_status("job-worker-0", conditions=[EVICTION])
    await stage.exit("job-worker-0", 137)
    await stage.status(phase="Restarting")
    await stage.patch(PODS, "job-worker-0", {"metadata": {"finalizers": None}})
    await stage.pods(2, attempt=1)
    status = await stage.status(phase="Pending", attempt=1, retryCount=0, disruptionCount=1)
    assert [failure["reason"] for failure in status["failures"]] == ["Evicted"]


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_a_deleted_job_does_not_live_on(stage, propagation):
    await stage.run_job(short(2, maxRetry=3), 2)
    with stage.proxy.hold("gpujobs"):
        await stage.delete(stage.resource, "job", propagation=propagation)
        with suppress(NotFound):  # The garbage collector may be quicker.
            await stage.exit("job-worker-0", 1)
        await stage.quiet(0.5)
    await stage.quiet(0.5)
    assert len(pods_created(stage)) == 2


async def test_a_narrow_restart_has_no_wide_effect(stage):
    spec = short(2, plugins={"svc": [], "ssh": []}, policies=[on("PodFailed", "RestartPod")])
    before = uids(await stage.run_job(spec, 2))
    objects = [await stage.all(kind) for kind in (SERVICES, CONFIG_MAPS, SECRETS)]
    await stage.exit("job-worker-0", 1)
    await stage.status(retryCount=1, where=lambda s: s["tasks"][0]["pending"] == 1)
    after = uids(await stage.pods(2))
    assert [name for name in before if before[name] == after[name]] == ["job-worker-1"]
    assert all(objects)
    assert [await stage.all(kind) for kind in (SERVICES, CONFIG_MAPS, SECRETS)] == objects


async def test_the_last_attempt_keeps_the_failed_pod_and_stops_the_rest(stage):
    await stage.submit({"maxRetry": 1, "tasks": [task("master"), task("worker")]})
    for attempt in (0, 1):
        await stage.run_pods(*await stage.pods(2, attempt))
        await stage.exit("job-master-0", 1)
    await stage.status(phase="Failed")
    assert list(await stage.pods(1)) == ["job-master-0"]


async def test_an_init_containers_exit_code_counts(stage):
    init = {"initContainers": [{"name": "init", "image": "i"}]}
    await stage.submit({"policies": [on(42, "TerminateJob")], "tasks": [task("a", pod=init)]})
    await stage.pods(1)
    statuses = [container_status("init", exited(42))]
    await stage.set_pod_status("job-a-0", phase="Failed", initContainerStatuses=statuses)
    await stage.status(phase="Terminated")


async def test_a_failure_beside_a_live_sidecar_counts(stage):
    containers = [{"name": name, "image": "i"} for name in ("proxy", "main")]
    spec = {
        "policies": [on(42, "TerminateJob")],
        "tasks": [task("a", pod={"containers": containers})],
    }
    await stage.run_job(spec, 1)
    statuses = [container_status("proxy", {"running": {}}), container_status("main", exited(42))]
    await stage.set_pod_status("job-a-0", containerStatuses=statuses)
    await stage.status(phase="Terminated")

    async def told_to_stop():
        return (await stage.get(PODS, "job-a-0"))["spec"].get("activeDeadlineSeconds")

    assert await eventually(told_to_stop) == 1


async def test_injected_data_stays_within_limits(stage):
    name = "j" * 40
    workers = task("worker", 1500, dependsOn={"name": ["master"]})
    await stage.submit({"plugins": {"svc": []}, "tasks": [task("master"), workers]}, name)
    (master,) = (await stage.pods(1)).values()
    data = (await stage.get(CONFIG_MAPS, f"{name}-svc"))["data"]
    assert len(data["worker.host"].splitlines()) == 1500
    for variable in master["spec"]["containers"][0]["env"]:
        value = variable.get("value") or data[variable["valueFrom"]["configMapKeyRef"]["key"]]
        assert len(value) < 128 * 1024


async def test_a_quota_holds_a_gang_back_with_no_gpu_held(stage):
    key = "requests.nvidia.com/gpu"
    await stage.create(QUOTAS, {"metadata": {"name": "gpus"}, "spec": {"hard": {key: "4"}}})

    async def counted():
        return (await stage.get(QUOTAS, "gpus"))["status"].get("hard")

    await eventually(counted)
    await stage.submit(short(4, gpus=2))
    assert (await stage.message("exceeded quota: gpus"))["phase"] == "Pending"
    await stage.pods(0)

    stage.proxy.clear()

    async def asked_twice():
        return len(stage.proxy.requests("get", "resourcequotas")) >= 2

    await eventually(asked_twice)
    assert not stage.proxy.requests("create", "pods")
    await stage.patch(QUOTAS, "gpus", {"spec": {"hard": {key: "8"}}})
    await stage.run_pods(*await stage.pods(4))
    await stage.status(phase="Running", attempt=0, retryCount=0, disruptionCount=0)


async def test_history_is_bounded(stage):
    await stage.restart_controller(timings=Timings(longest_backoff=timedelta()))
    await stage.submit(short(maxRetry=40))
    listing = await stage.client.list(PODS, namespace=stage.namespace)
    failed = set()

    async def fail_once(pod):
        if pod["metadata"]["uid"] not in failed:
            failed.add(pod["metadata"]["uid"])
            ended = [container_status("job", exited(1, "x" * 4000))]
            await stage.set_pod_status("job", phase="Failed", containerStatuses=ended)

    for pod in listing.items:
        await fail_once(pod)
    async for event in stage.client.watch(
        PODS, namespace=stage.namespace, resource_version=listing.resource_version
    ):
        await fail_once(event.object)
        if len(failed) == 41:
            break
    status = await stage.status(phase="Failed", attempt=40, retryCount=40, disruptionCount=0)
    assert (len(status["failures"]), len(status["attempts"])) == (10, 10)
    assert len(json.dumps(status)) < 64 * 1024


@pytest.fixture
async def node(stage):
    name = f"node-of-{stage.namespace}"

    async def set_ready(value):
        change = {"status": {"conditions": [{"type": "Ready", "status": value}]}}
        await stage.patch(NODES, name, change, subresource="status")
        return name

    await stage.create(NODES, {"metadata": {"name": name}})
    await stage.restart_controller(timings=Timings(overdue=timedelta()))
    yield set_ready
    await stage.delete(NODES, name)


QUICK_TO_KILL = {"terminationGracePeriodSeconds": 1}


async def test_attempts_do_not_overlap(stage, node):
    await stage.run_job({"maxRetry": 1, "tasks": [task("a", 2, pod=QUICK_TO_KILL)]}, 2)
    await stage.bind("job-a-1", await node("True"))
    await stage.exit("job-a-0", 1)
    await stage.message("job-a-1, which is stuck terminating")
    assert len(pods_created(stage)) == 2
    await stage.delete(PODS, "job-a-1", grace_seconds=0)
    await stage.pods(2, attempt=1)


async def test_a_dead_node_is_left_behind(stage, node):
    await stage.run_job({"tasks": [task("a", 2, pod=QUICK_TO_KILL)]}, 2)
    dead = await node("Unknown")
    await stage.bind("job-a-1", dead)
    await stage.set_pod_status(
        "job-a-1", conditions=[EVICTION | {"reason": "DeletionByTaintManager"}]
    )
    await stage.delete(PODS, "job-a-1")
    pods = await stage.pods(2, attempt=1)
    status = await stage.status(retryCount=0, disruptionCount=1, avoidedNodes=[dead])
    assert (status["failures"][0]["node"], status["failures"][0]["reason"]) == (dead, "NodeLost")
    assert all(dead in json.dumps(pod["spec"]["affinity"]) for pod in pods.values())


async def test_too_many_disruptions_clean_up_like_any_failure(stage):
    await stage.run_job(short(8, maxDisruptions=0), 8)
    await stage.set_pod_status("job-worker-3", phase="Failed", reason="Evicted")
    assert "completionTime" in await stage.status(phase="Failed")
    assert list(await stage.pods(1)) == ["job-worker-3"]


async def test_a_stale_timer_spares_a_namesake(stage):
    await stage.run_job(short(policies=[on("PodEvicted", "TerminateJob", timeout="1m")]), 1)
    await stage.delete(PODS, "job")
    await stage.status(where=lambda status: status.get("timers") and status["tasks"][0]["pending"])
    await stage.run_pods("job")
    await stage.advance(90)
    assert (await stage.status())["phase"] == "Running"
