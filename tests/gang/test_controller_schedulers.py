"""Each scheduler through the real API server, with a stand-in CRD and a scripted status."""

import json

import pytest
import yaml

from gpujob.api.units import parse_quantity
from gpujob.kube import PODS, Resource
from tests.gang.stand_ins import (
    COSCHEDULING,
    KAI,
    KUEUE,
    VOLCANO,
    condition,
    gone,
    install,
    only,
    own_cluster,
    served,
)
from tests.support.corpus import corpus_folder
from tests.support.specs import on, short, task
from tests.support.stage import GPUJOBS, eventually, open_stage, timestamp

pytestmark = pytest.mark.slow

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False)
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", False)
STAND_INS = (VOLCANO, COSCHEDULING, KAI, KUEUE)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster(tmp_path_factory.mktemp("schedulers"), *STAND_INS) as cluster:
        yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
        await served(stage.client, GPUJOBS, *STAND_INS)
        await stage.start_controller()
        yield stage


async def script(stage, resource, **status):
    name = (await only(stage, resource))["metadata"]["name"]
    await stage.patch(resource, name, {"status": status})


async def test_volcano_admits_the_group_before_there_are_pods(stage):
    await stage.submit(short(2, 1, queue="ml"))
    status = await stage.message("--gang none")
    assert status["scheduler"] == "volcano"
    objection = {"type": "Unschedulable", "status": "True", "message": "queue is full"}
    await script(stage, VOLCANO, phase="Pending", conditions=[objection])
    await stage.message("admit the job to queue ml: queue is full")
    assert not stage.proxy.requests("create", "pods")

    await script(stage, VOLCANO, phase="Inqueue", conditions=[objection | {"message": "2/2 wait"}])
    await stage.message("Volcano cannot place the job: 2/2 wait")
    group = (await only(stage, VOLCANO))["metadata"]["name"]
    for pod in (await stage.pods(2)).values():
        assert pod["spec"]["schedulerName"] == "volcano"
        assert pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == group


async def test_a_group_lasts_across_restarts_and_goes_with_suspension_and_the_end(stage):
    await stage.submit(short(2, maxRetry=1))
    await script(stage, VOLCANO, phase="Inqueue")
    await stage.pods(2)
    await stage.restart_controller()
    await stage.exit("job-worker-0", 1)
    await stage.pods(2, attempt=1)
    assert len(stage.proxy.requests("create", "podgroups")) == 1

    await stage.edit(suspend=True)
    await gone(stage, VOLCANO)
    await stage.edit(suspend=False)
    await stage.message("Waiting for Volcano")
    assert not await stage.all(PODS)
    await script(stage, VOLCANO, phase="Inqueue")
    for pod in await stage.pods(2, attempt=2):
        await stage.exit(pod, 0)
    await stage.status(phase="Succeeded")
    await gone(stage, VOLCANO)


async def test_a_gang_passes_every_scheduler_of_which_only_the_crds_are_left(stage):
    await stage.submit(short(2))
    await stage.status(scheduler="volcano")
    for successor in ("kai", "coscheduling", "none"):
        await stage.advance(30)
        await stage.status(where=lambda s, name=successor: s["scheduler"] in (name, "none"))
    await stage.restart_controller()
    await stage.quiet()
    pods = await stage.pods(2, attempt=0)
    assert {pod["spec"]["schedulerName"] for pod in pods.values()} == {"default-scheduler"}
    status = await stage.status(scheduler="none", disruptionCount=0)
    assert condition(status, "SchedulerSubstituted")["reason"] == "NoAnswer"
    for resource in (VOLCANO, KAI, COSCHEDULING):
        await gone(stage, resource)


async def test_gang_none_frees_a_job_that_waits_for_an_absent_volcano(stage):
    await stage.submit(short(2, schedulerName="volcano"))
    await stage.message("--gang none")
    await stage.restart_controller(gang="none")
    pods = await stage.pods(2)
    assert {pod["spec"]["schedulerName"] for pod in pods.values()} == {"default-scheduler"}
    assert (
        condition(await stage.status(scheduler="none"), "SchedulerSubstituted")["status"] == "True"
    )


async def test_a_job_with_live_pods_keeps_its_scheduler(stage):
    await stage.restart_controller(gang="none")
    await stage.run_job(short(2, policies=[on("PodFailed", "RestartPod")]), 2)
    await stage.restart_controller()
    await stage.exit("job-worker-0", 1)
    await stage.status(retryCount=1, phase="Pending", scheduler="none")
    await stage.pods(2)
    assert not await stage.all(VOLCANO)


async def test_a_strangers_group_is_reported_and_left_alone(stage):
    await stage.stop_controller()
    name = f"job-{(await stage.submit(short(2)))['metadata']['uid']}"
    stranger = await stage.create(VOLCANO, {"metadata": {"name": name}, "spec": {"minMember": 9}})
    await stage.start_controller()
    await stage.message(f"PodGroup {name}: one with that name exists")
    assert await only(stage, VOLCANO) == stranger


async def test_a_missing_permission_is_the_reason_for_waiting(stage):
    stage.proxy.fail("list", "podgroups", status=403, times=99)
    await stage.submit(short(2))
    assert (await stage.message("Cannot read the scheduler's objects"))["phase"] == "Pending"


async def test_coscheduling_is_resized_and_its_words_come_from_the_pods(stage):
    await stage.submit(short(2, 1, schedulerName="scheduler-plugins-scheduler"))
    group = await only(stage, COSCHEDULING)
    for pod in (await stage.pods(2)).values():
        assert (
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == group["metadata"]["name"]
        )
    await script(stage, COSCHEDULING, phase="Scheduling")
    refusal = {"type": "PodScheduled", "status": "False", "message": "resource gap"}
    await stage.set_pod_status("job-worker-0", conditions=[refusal])
    assert (await stage.message("resource gap"))["scheduler"] == "coscheduling"
    await stage.edit(replicas=3)
    resized = await only(stage, COSCHEDULING, lambda group: group["spec"] == {"minMember": 3})
    assert resized["metadata"]["uid"] == group["metadata"]["uid"]


async def test_kai_gives_its_reason(stage):
    await stage.submit(short(2, schedulerName="kai-scheduler", queue="team"))
    group = await only(stage, KAI)
    assert group["spec"] == {"queue": "team", "minMember": 2}
    for pod in (await stage.pods(2)).values():
        assert pod["metadata"]["annotations"]["pod-group-name"] == group["metadata"]["name"]
    reasons = [{"reason": "OverLimit", "message": "team is over its limit"}]
    unschedulable = {"type": "UnschedulableOnNodePool", "reasons": reasons}
    await script(stage, KAI, schedulingConditions=[unschedulable])
    assert (await stage.message("team is over its limit"))["scheduler"] == "kai"


async def test_kais_group_has_the_priority_and_pool_of_the_pods_and_shrinks_on_a_failure(stage):
    await stage.create(PRIORITY_CLASSES, {"metadata": {"name": stage.namespace}, "value": 10})
    worker = task("worker", 4, pod={"priorityClassName": stage.namespace})
    pool = {"kai.scheduler/node-pool": "h100"}
    worker["template"]["metadata"] = {"labels": pool | {"kai.scheduler/queue": "team"}}
    spec = {"schedulerName": "kai-scheduler", "policies": [on("PodFailed", "Ignore")]}
    labels = {"kai.scheduler/preemptibility": "non-preemptible"}
    await stage.submit(spec | {"tasks": [worker]}, labels=labels)
    await stage.run_pods(*await stage.pods(4))
    await stage.status(phase="Running")
    group = await only(stage, KAI)
    assert pool.items() <= group["metadata"]["labels"].items()
    assert group["spec"] == {
        "queue": "team",
        "minMember": 4,
        "priorityClassName": stage.namespace,
        "preemptibility": "non-preemptible",
    }
    await stage.exit("job-worker-0", 1)
    await only(stage, KAI, lambda group: group["spec"]["minMember"] == 3)


async def test_a_kai_that_regroups_the_pods_is_reported(stage):
    await stage.submit(short(2, schedulerName="kai-scheduler"))
    await stage.pods(2)
    assert condition(await stage.status(), "AtomicPlacement")["status"] == "True"
    regrouped = {"metadata": {"annotations": {"pod-group-name": "pg-job-worker-1"}}}
    await stage.patch(PODS, "job-worker-1", regrouped)
    status = await stage.status(where=lambda s: condition(s, "AtomicPlacement")["status"] != "True")
    assert "KAI 0.15" in condition(status, "AtomicPlacement")["message"]


async def test_yunikorn_reserves_room_for_the_pod_as_the_cluster_changes_it(stage):
    runtime = {
        "metadata": {"name": stage.namespace},
        "handler": "kata",
        "overhead": {"podFixed": {"memory": "1Gi"}},
        "scheduling": {"nodeSelector": {"runtime": "kata"}},
    }
    await stage.create(RUNTIME_CLASSES, runtime)
    worker = task("worker", 2, gpus=1, pod={"runtimeClassName": stage.namespace})
    await stage.submit({"schedulerName": "yunikorn", "tasks": [worker]})
    for pod in (await stage.pods(2)).values():
        [group] = json.loads(pod["metadata"]["annotations"]["yunikorn.apache.org/task-groups"])
        assert parse_quantity(group["minResource"].pop("memory")) == 2**30
        assert group["minResource"] == {"nvidia.com/gpu": "1"}
        assert group["nodeSelector"] == {"runtime": "kata"}


async def test_yunikorns_timeout_is_a_new_application_and_no_retry(stage):
    await stage.submit(short(2, 1, schedulerName="yunikorn"))
    first = await stage.pods(2)
    await stage.status(scheduler="yunikorn")
    await stage.set_pod_status("job-worker-0", phase="Failed", reason="ResourceReservationTimeout")
    pods = [*first.values(), *(await stage.pods(2, attempt=1)).values()]
    assert len({pod["metadata"]["labels"]["yunikorn.apache.org/app-id"] for pod in pods}) == 2
    await stage.status(retryCount=0, disruptionCount=1)


def queued_task(replicas):
    """The template stands in for Kueue's webhook."""
    worker = task(
        "worker", replicas, pod={"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    )
    managed = "kueue.x-k8s.io/managed"
    worker["template"]["metadata"] = {"labels": {managed: "true"}, "finalizers": [managed]}
    return worker


async def submit_queued(stage, **fields):
    spec = {"tasks": [queued_task(2)], "schedulerName": "kai-scheduler", **fields}
    await stage.submit(spec, labels={"kueue.x-k8s.io/queue-name": "q"})
    pods = await stage.pods(2)
    await stage.status(where=lambda status: status["tasks"][0].get("createdIndexes") == "0-1")
    return pods


def kueue_group(pod):
    metadata = pod["metadata"]
    count = metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"]
    return metadata["labels"]["kueue.x-k8s.io/pod-group-name"], count


async def test_kueue_composes_with_a_scheduler_and_preempts_for_free(stage):
    pods = await submit_queued(stage)
    [(group, count)] = {kueue_group(pod) for pod in pods.values()}
    assert count == "2"
    assert (await only(stage, KAI))["spec"]["minMember"] == 2
    no_quota = {"type": "QuotaReserved", "status": "False", "message": "2 more needed"}
    await stage.create(KUEUE, {"metadata": {"name": group}, "status": {"conditions": [no_quota]}})
    await stage.message("from queue q: 2 more needed")

    target = {"type": "TerminationTarget", "status": "True", "lastTransitionTime": timestamp()}
    await stage.set_pod_status("job-worker-0", conditions=[target | {"message": "Preempted to"}])
    await stage.delete(PODS, "job-worker-0")
    assert kueue_group((await stage.pods(2, attempt=1))["job-worker-0"])[0] != group
    status = await stage.status(retryCount=0, disruptionCount=1)
    assert status["failures"][0]["reason"] == "Preempted"


@pytest.mark.parametrize("then", ["adopted", "suspended"])
async def test_one_preempted_pod_stays_until_its_workload_has_a_new_owner(stage, then):
    old = await submit_queued(stage)
    group = kueue_group(old["job-worker-0"])
    evicted = {"type": "Evicted", "status": "True", "reason": "Preempted"}
    await stage.create(KUEUE, {"metadata": {"name": group[0]}, "status": {"conditions": [evicted]}})
    await stage.stop_controller()
    for name in old:
        await stage.delete(PODS, name)
    await stage.start_controller()
    await stage.status(attempt=1, where=lambda s: s["tasks"][0].get("createdIndexes") == "0")
    new, holder = (await stage.pods(2)).values()
    assert holder["metadata"]["uid"] == old["job-worker-1"]["metadata"]["uid"]
    if then == "suspended":
        await stage.edit(suspend=True)
        await gone(stage, PODS)
        return
    owner = {"apiVersion": "v1", "kind": "Pod", **{k: new["metadata"][k] for k in ("name", "uid")}}
    await stage.patch(KUEUE, group[0], {"metadata": {"ownerReferences": [owner]}})
    assert {kueue_group(pod) for pod in (await stage.pods(2, attempt=1)).values()} == {group}
    await stage.status(attempt=1, retryCount=0, disruptionCount=1)


async def test_a_gang_that_names_no_queue_is_a_group_where_kueue_could_take_it(stage):
    await stage.submit({"tasks": [queued_task(2)], "schedulerName": "kai-scheduler"})
    [(_, count)] = {kueue_group(pod) for pod in (await stage.pods(2)).values()}
    assert count == "2"
    assert condition(await stage.message("Waiting for Kueue"), "SchedulingHonored") is None


async def test_an_eviction_for_unready_pods_names_kueues_gate(stage):
    await submit_queued(stage)
    target = {"type": "TerminationTarget", "status": "True", "lastTransitionTime": timestamp()}
    target |= {"reason": "WorkloadEvictedDueToPodsReadyTimeout", "message": "Exceeded"}
    await stage.set_pod_status("job-worker-0", conditions=[target])
    await stage.delete(PODS, "job-worker-0")
    status = await stage.status(disruptionCount=1)
    assert "PodIntegrationCountSucceededPodsAsReady" in status["failures"][0]["message"]


async def test_a_replacement_joins_the_admitted_group(stage):
    old = (await submit_queued(stage, policies=[on("PodFailed", "RestartPod")]))["job-worker-0"]
    await stage.exit("job-worker-0", 1)

    async def replaced():
        pod = await stage.get(PODS, "job-worker-0")
        return pod["metadata"]["uid"] != old["metadata"]["uid"] and pod

    assert kueue_group(await eventually(replaced)) == kueue_group(old)


async def test_a_failed_job_keeps_its_pod_and_tells_kueue_that_the_group_is_over(stage):
    await submit_queued(stage)
    await stage.exit("job-worker-0", 1)
    last = ("kueue.x-k8s.io/retriable-in-group", "false")
    kept = await only(stage, PODS, lambda pod: last in pod["metadata"]["annotations"].items())
    assert kept["status"]["phase"] == "Failed"


async def test_a_deleted_jobs_pods_are_let_go_even_if_the_controller_was_down(stage):
    pods = await submit_queued(stage)
    await stage.stop_controller()
    await stage.delete(GPUJOBS, "job")
    for name in pods:  # As the garbage collector would.
        await stage.delete(PODS, name)
    assert len(await stage.all(PODS)) == 2
    await stage.start_controller()
    await gone(stage, PODS)


async def test_a_queue_that_nothing_enforces_is_reported(stage):
    await stage.submit(short(1), labels={"kueue.x-k8s.io/queue-name": "q"})
    status = await stage.status(where=lambda status: condition(status, "SchedulingHonored"))
    assert "Kueue does not manage" in condition(status, "SchedulingHonored")["message"]


@pytest.mark.parametrize("crd", ["stand-in", pytest.param("real", marks=pytest.mark.corpus)])
async def test_volcanos_group_is_stored_whole_and_resized(cluster, stage, crd):
    """The last test here, as it leaves the real CRD in place."""
    if crd == "real":
        path = corpus_folder() / "volcano/crds/scheduling.volcano.sh_podgroups.yaml"
        if not path.exists():
            pytest.skip(f"{path} is absent")
        install(cluster, yaml.safe_load(path.read_text()))

        async def in_force():
            body = {"apiVersion": VOLCANO.api_version, "kind": "PodGroup", "spec": {}}
            body["metadata"] = {"name": "probe"}
            return (await stage.client.create(VOLCANO, body, dry_run=True))["spec"]

        await eventually(in_force)
    await stage.create(PRIORITY_CLASSES, {"metadata": {"name": stage.namespace}, "value": 10})
    partitions = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1}
    partitions["networkTopology"] = {"highestTierAllowed": 1}
    urgent = {"priorityClassName": stage.namespace}
    tasks = [task("master"), task("worker", 4, gpus=1, pod=urgent, partitionPolicy=partitions)]
    await stage.submit({"minAvailable": 2, "networkTopology": {"mode": "soft"}, "tasks": tasks})
    group = await only(stage, VOLCANO)
    assert group["spec"] == stage.proxy.requests("create", "podgroups")[0].json["spec"]
    assert group["spec"]["minResources"]["nvidia.com/gpu"] == "2"
    await stage.edit(minAvailable=4)
    resized = await only(stage, VOLCANO, lambda group: group["spec"]["minMember"] == 4)
    assert resized["spec"]["minResources"]["nvidia.com/gpu"] == "3"
    assert condition(await stage.status(observedGeneration=2), "SchedulingHonored") is None
