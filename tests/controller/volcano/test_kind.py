"""Volcano's own kind, under stand-in CRDs and under the real ones from the corpus."""

import pytest
import yaml

from gpujob.kube import EVENTS, PODS, Resource
from tests.support.control_plane import start_control_plane
from tests.support.corpus import corpus_folder
from tests.support.specs import on, task
from tests.support.stage import eventually, install_crd, open_stage
from tests.support.stand_in_crd import stand_in

pytestmark = pytest.mark.slow

JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
COMMANDS = Resource("bus.volcano.sh/v1alpha1", "Command", "commands")
QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues", namespaced=False)
NEVER = {"restartPolicy": "Never"}


def definition(resource, real):
    if not real:
        return stand_in(resource, has_status=True)
    group, _ = resource.api_version.split("/")
    path = corpus_folder() / "volcano/crds" / f"{group}_{resource.plural}.yaml"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return yaml.safe_load(path.read_text())


@pytest.fixture(scope="module", params=["stand-in", pytest.param("real", marks=pytest.mark.corpus)])
def cluster(request, tmp_path_factory):
    """Of its own, so that no other test finds Volcano installed."""
    definitions = [definition(kind, request.param == "real") for kind in (JOBS, COMMANDS, QUEUES)]
    with start_control_plane(tmp_path_factory.mktemp("volcano")) as cluster:
        for crd in definitions:
            install_crd(cluster, crd)
        yield cluster


@pytest.fixture
async def stage(cluster, tmp_path):
    async with open_stage(cluster, cluster.create_namespace(), tmp_path, JOBS) as stage:
        await stage.start_controller(kinds=["volcano"])
        yield stage


async def submit(stage, replicas=2, **spec):
    spec = {"schedulerName": "volcano", "tasks": [task("a", replicas, pod=NEVER)], **spec}
    return await stage.create(JOBS, {"metadata": {"name": "job"}, "spec": spec})


async def phase(stage, name, **fields):
    return await stage.status(where=lambda status: status["state"]["phase"] == name, **fields)


async def command(stage, job, action, **target):
    identity = {key: job["metadata"][key] for key in ("name", "uid")}
    target = {"apiVersion": JOBS.api_version, "kind": "Job", **identity, **target}
    await stage.create(
        COMMANDS, {"metadata": {"generateName": "c-"}, "action": action, "target": target}
    )


async def no_commands(stage):
    async def gone():
        return not await stage.all(COMMANDS)

    await eventually(gone)


async def test_a_job_runs_to_completed_in_volcanos_shape(stage):
    await submit(stage, plugins={"env": [], "svc": []})
    pods = await stage.pods(2)
    metadata = pods["job-a-1"]["metadata"]
    expected = {"job-name": "job", "task-spec": "a", "task-index": "1", "queue-name": "default"}
    for key, value in expected.items():
        assert metadata["labels"][f"volcano.sh/{key}"] == value
        assert metadata["annotations"][f"volcano.sh/{key}"] == value
    assert metadata["ownerReferences"][0]["apiVersion"] == JOBS.api_version
    assert pods["job-a-1"]["spec"]["schedulerName"] == "default-scheduler"

    await stage.run_pods(*pods)
    status = await phase(stage, "Running", running=2, minAvailable=2)
    assert status["controlledResources"]["plugin-svc"] == "svc"
    for name in pods:
        await stage.exit(name, 0)
    status = await phase(stage, "Completed", succeeded=2)
    assert status["taskStatusCount"] == {"a": {"phase": {"Succeeded": 2}}}
    assert [c["status"] for c in status["conditions"]] == ["Pending", "Running", "Completed"]

    await stage.quiet()
    stage.proxy.clear()
    await stage.restart_controller(kinds=["volcano"])
    await stage.quiet()
    assert [request for request in stage.proxy.requests() if request.method != "GET"] == []


async def test_max_retry_still_counts_runs(stage):
    await submit(stage, 1, maxRetry=2, policies=[on("PodFailed", "RestartJob")])
    for attempt in (0, 1):
        (pod,) = (await stage.pods(1, attempt)).values()
        assert pod["metadata"]["annotations"]["volcano.sh/job-retry-count"] == str(attempt)
        await stage.exit("job-a-0", 1)
    await phase(stage, "Failed", failed=1, retryCount=2)


@pytest.mark.parametrize(
    ("action", "passing"), [("RestartJob", "Restarting"), ("TerminateJob", "Terminating")]
)
async def test_an_action_is_announced_and_counts_its_pods_before_they_go(stage, action, passing):
    job = await submit(stage)
    await stage.run_pods(*await stage.pods(2))
    await phase(stage, "Running")
    stage.proxy.fail("delete", "pods", times=1000)
    await command(stage, job, action)
    await phase(stage, passing, terminating=2)

    async def announced():
        events = (await stage.all(EVENTS)).values()
        reasons = {event["reason"] for event in events if action in event["message"]}
        return reasons >= {"CommandIssued", "ExecuteAction"}

    await eventually(announced)


async def test_a_failed_job_stops_counting_a_pod_that_has_gone(stage):
    await submit(stage, maxRetry=1, policies=[on("PodFailed", "RestartJob")])
    await stage.pods(2)
    await stage.bind("job-a-1", "a-node")
    await stage.exit("job-a-0", 1)
    await phase(stage, "Failed", terminating=1)
    await stage.quiet()
    await stage.delete(PODS, "job-a-1", grace_seconds=0)
    await stage.status(where=lambda status: "terminating" not in status)


async def test_with_no_policy_a_failed_pod_stays_and_a_deleted_one_returns(stage):
    await submit(stage, 3)
    before = await stage.pods(3)
    await stage.run_pods(*before)
    await phase(stage, "Running")
    await stage.exit("job-a-0", 1)
    await stage.delete(PODS, "job-a-1")
    await stage.status(failed=1, pending=1, running=1)


async def test_commands_take_effect_once_and_in_order_across_downtime(stage):
    job = await submit(stage)
    await stage.run_pods(*await stage.pods(2))
    await phase(stage, "Running")
    await stage.stop_controller()
    for action in ("AbortJob", "SyncQueue", "ResumeJob", "RestartJob"):
        await command(stage, job, action)
    fault = stage.proxy.fail("delete", "commands", times=3)
    await stage.start_controller(kinds=["volcano"])
    await no_commands(stage)
    await stage.pods(2, attempt=2)
    status = await phase(stage, "Pending", version=2)
    assert (fault.hits, status.get("retryCount", 0)) == (3, 0)


async def test_a_namesakes_command_is_not_obeyed(stage):
    job = await submit(stage)
    await command(stage, job, "TerminateJob", uid="an-earlier-job")
    await command(stage, job, "AbortJob")
    await phase(stage, "Aborted")


async def test_a_queue_that_spans_clusters_marks_its_jobs(stage):
    queue = {"metadata": {"name": stage.namespace}, "spec": {"extendClusters": [{"name": "far"}]}}
    await stage.create(QUEUES, queue)
    await submit(stage, queue=stage.namespace)
    pod = (await stage.pods(2))["job-a-0"]["metadata"]
    job = (await stage.get(JOBS, "job"))["metadata"]
    key = "volcano.sh/job-forwarding"
    assert job["annotations"][key] == pod["annotations"][key] == pod["labels"][key] == "true"


async def test_a_job_that_no_webhook_refused_fails_with_the_field(stage):
    await submit(stage, minAvailable=5)
    assert "spec.minAvailable" in (await phase(stage, "Failed"))["state"]["message"]
    assert await stage.all(PODS) == {}


async def test_a_job_that_volcano_finished_does_not_run_again(stage):
    await stage.stop_controller()
    await submit(stage)
    theirs = {"state": {"phase": "Completed"}, "succeeded": 2}
    await stage.patch(JOBS, "job", {"status": theirs}, subresource="status")
    await stage.start_controller(kinds=["volcano"])
    await stage.quiet()
    assert (await stage.status(), await stage.all(PODS)) == (theirs, {})


async def test_pods_that_volcano_made_carry_on(stage):
    await stage.stop_controller()
    job = await submit(stage, 1)
    owner = {"apiVersion": JOBS.api_version, "kind": "Job", "name": "job", "controller": True}
    metadata = {"name": "job-a-0", "ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}
    theirs = await stage.create(PODS, {"metadata": metadata, **task("a", pod=NEVER)["template"]})
    await stage.run_pods("job-a-0")
    await stage.start_controller(kinds=["volcano"])
    await phase(stage, "Running")
    assert (await stage.get(PODS, "job-a-0"))["metadata"]["uid"] == theirs["metadata"]["uid"]
