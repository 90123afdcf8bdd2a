"""The Workload API through a 1.34 API server. It drops a pod's link, so requests are checked."""

import pytest

from gpujob.kube import CRDS, Invalid
from tests.gang.scenes import ALL, RACK, TEMPLATED, gang_of
from tests.gang.stand_ins import install, native, only, own_cluster, served
from tests.support.specs import BASIC, on, short, task
from tests.support.stage import GPUJOBS, eventually, open_stage
from tests.support.stand_in_crd import stand_in
from tests.workloadbuilder.support import assert_valid

pytestmark = pytest.mark.slow

WORKLOADS, GROUPS = native("Workload", "v1beta1"), native("PodGroup", "v1beta1")
COMPOSITES = native("CompositePodGroup", "v1alpha3")
RESTART_POD = {"policies": [on("PodFailed", "RestartPod")], "minSuccess": 2}
PARENT = {"apiVersion": "example.com/v1", "kind": "Sweep", "name": "s", "uid": "s-uid"}
OWNERS = [PARENT | {"controller": True}]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    with own_cluster(folder, WORKLOADS, GROUPS, COMPOSITES, native_api=True) as cluster:
        yield cluster


@pytest.fixture
async def bare_stage(cluster, tmp_path):
    async with open_stage(cluster, cluster.create_namespace(), tmp_path) as stage:
        yield stage


@pytest.fixture
async def stage(bare_stage):
    await served(bare_stage.client, GPUJOBS, WORKLOADS, GROUPS, COMPOSITES)
    await bare_stage.start_controller()
    return bare_stage


def sent(stage, release="1.37"):
    """Every group and pod that was created or applied, each checked against the strict schema."""
    kinds = ("workloads", "podgroups", "compositepodgroups", "pods")
    writes = (r for r in stage.proxy.requests() if r.verb in ("create", "patch"))
    bodies = [r.json for r in writes if r.resource in kinds and "dryRun" not in r.query]
    for body in bodies:
        assert_valid(body, release)
    return bodies


def of_size(count):
    return lambda group: group["spec"]["schedulingPolicy"] == {"gang": {"minCount": count}}


async def pods_sent(stage, count):
    async def enough():
        return len(stage.proxy.requests("create", "pods")) >= count

    await eventually(enough)
    return stage.proxy.requests("create", "pods")[-1].json


async def test_the_workload_and_groups_come_before_the_pods_and_survive_suspension(stage, cluster):
    requests = [{"name": "channel", "exactly": {"deviceClassName": "channels"}}]
    cluster.create(
        f"/apis/resource.k8s.io/v1/namespaces/{stage.namespace}/resourceclaimtemplates",
        {"metadata": {"name": "domains"}, "spec": {"spec": {"devices": {"requests": requests}}}},
    )
    claims = {"resourceClaims": [TEMPLATED]}
    tasks = [task("master"), task("worker", 2, minAvailable=1, scheduling=claims)]
    await stage.submit({"scheduling": RACK | ALL, "priorityClassName": "high", "tasks": tasks})
    await stage.pods(3)
    bodies = sent(stage)
    kinds = ["Workload", "CompositePodGroup", *["PodGroup"] * 2, *["Pod"] * 3]
    assert [body["kind"] for body in bodies] == kinds
    groups = await stage.all(GROUPS)
    assert {pod["spec"]["schedulingGroup"]["podGroupName"] for pod in bodies[4:]} == set(groups)

    await stage.status(phase="Pending")
    await stage.edit(suspend=True)
    await stage.status(phase="Aborted", scheduler="native")
    await stage.restart_controller()
    await stage.edit(suspend=False)
    await stage.pods(3, attempt=1)
    assert await stage.all(GROUPS) == groups

    await stage.edit(request={"id": "1", "action": "TerminateJob"})
    assert "resourceClaims" not in (await only(stage, GROUPS))["spec"]


async def test_the_groups_reason_is_relayed(stage):
    await stage.submit(short(2))
    name = (await only(stage, GROUPS))["metadata"]["name"]
    refusal = {"type": "PodGroupInitiallyScheduled", "status": "False", "message": "no rack fits"}
    await stage.patch(GROUPS, name, {"status": {"conditions": [refusal]}})
    assert (await stage.message("no rack fits"))["phase"] == "Pending"


async def test_a_gang_is_resized_in_place_and_only_within_its_rules(stage):
    await stage.submit(short(2, scheduling=gang_of()))
    uid = (await only(stage, GROUPS, of_size(2)))["metadata"]["uid"]
    await stage.edit(replicas=4)
    await only(stage, GROUPS, of_size(4))
    await stage.edit(scheduling=gang_of(3))
    assert (await only(stage, GROUPS, of_size(3)))["metadata"]["uid"] == uid
    groups = [body["kind"] for body in sent(stage) if body["kind"] != "Pod"]
    assert groups == ["Workload", "PodGroup"] * 3
    for refused in (gang_of(5), RACK):
        with pytest.raises(Invalid):
            await stage.edit(scheduling=refused)
    with pytest.raises(Invalid, match="all needs the gang policy"):
        await stage.submit(short(2, scheduling=BASIC | ALL), "other")


async def test_the_quorum_drops_for_a_replacement_and_not_before(stage):
    await stage.run_job(short(3, **RESTART_POD), 3)
    await stage.exit("job-worker-0", 0)
    await stage.status(where=lambda status: status["tasks"][0]["succeeded"])
    await stage.exit("job-worker-1", 1)
    await pods_sent(stage, 4)
    resize, replacement = sent(stage)[5:]
    assert of_size(2)(resize)
    assert "schedulingGroup" in replacement["spec"]


async def test_a_namesake_does_not_take_over_the_old_jobs_groups(stage):
    await stage.submit(short(2))
    old = await only(stage, GROUPS)
    await stage.delete(GPUJOBS, "job")
    await stage.submit(short(3))

    async def both():
        groups = await stage.all(GROUPS)
        return len(groups) == 2 and groups

    assert (await eventually(both))[old["metadata"]["name"]] == old


async def test_a_child_waits_for_its_parents_workload_and_follows_its_size(stage):
    annotations = {"scheduling.k8s.io/group-template-name": "trial"}
    await stage.submit(short(3), annotations=annotations, ownerReferences=OWNERS)
    await stage.message("Waiting for the Workload of Sweep s")
    spec = {
        "controllerRef": {"apiGroup": "example.com", "kind": "Sweep", "name": "s"},
        "podGroupTemplates": [{"name": "trial", **gang_of(3)}],
    }
    await stage.create(WORKLOADS, {"metadata": {"name": "any"}, "spec": spec})
    await stage.pods(3)
    resized = {"podGroupTemplates": [{"name": "trial", **gang_of(2)}]}
    await stage.patch(WORKLOADS, "any", {"spec": resized})
    await only(stage, GROUPS, of_size(2))
    assert "Workload" not in {body["kind"] for body in sent(stage)}


async def test_nothing_is_made_under_a_silent_parent_or_for_a_named_group(stage):
    link = {"schedulingGroup": {"podGroupName": "mine"}}
    await stage.submit(short(2), "child", ownerReferences=OWNERS)
    await stage.submit({"tasks": [task("worker", 2, pod=link)]}, "linked")
    await stage.pods(4)
    links = {body["metadata"]["name"]: body["spec"].get("schedulingGroup") for body in sent(stage)}
    assert links == {
        **{f"child-worker-{index}": None for index in (0, 1)},
        **{f"linked-worker-{index}": link["schedulingGroup"] for index in (0, 1)},
    }


@pytest.mark.parametrize(
    ("release", "version", "kinds", "link"),
    [
        ("1.36", "v1alpha2", ["Workload", "PodGroup"], "schedulingGroup"),
        ("1.35", "v1alpha1", ["Workload"], "workloadRef"),
    ],
)
async def test_an_older_release_is_discovered(cluster, bare_stage, release, version, kinds, link):
    """The last test here, as it replaces the CRDs."""
    stage, resources = bare_stage, [native(kind, version) for kind in kinds]
    newer = [f"{kind.plural}.scheduling.k8s.io" for kind in (WORKLOADS, GROUPS, COMPOSITES)]
    cluster.kubectl("delete", CRDS.plural, *newer, "--ignore-not-found")
    install(cluster, *map(stand_in, resources))
    await served(stage.client, GPUJOBS, *resources)
    await stage.start_controller()
    await stage.run_job(short(3, **RESTART_POD), 3)
    bodies = sent(stage, release)
    assert [body["kind"] for body in bodies] == [*kinds, "Pod", "Pod", "Pod"]
    assert link in bodies[-1]["spec"]

    # The count is frozen, so a replacement that could never have its quorum stays out.
    await stage.exit("job-worker-0", 0)
    await stage.exit("job-worker-1", 1)
    assert link not in (await pods_sent(stage, 4))["spec"]
