"""What Volcano, coscheduling, YuniKorn and KAI are asked for."""

import json

import pytest

from tests.gang.scenes import (
    AFTER_WORKERS,
    RACK,
    arrange,
    gang_of,
    make_job,
    make_pod,
    make_status,
    member,
)
from tests.support.specs import BASIC, short, task


def with_cpu(name, replicas, cpu, **fields):
    spec = task(name, replicas, **fields)
    spec["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    return spec


def group_spec(name, spec, **scene):
    [group] = arrange(name, make_job(spec), **scene).objects
    return group["spec"]


def stored(name, job, **status):
    return [arrange(name, job).objects[0] | {"status": status}]


ROLES = [with_cpu("master", 1, 1), with_cpu("worker", 4, 2, minAvailable=2)]


@pytest.mark.parametrize(("minimum", "cpu"), [(4, "7"), (3, "5"), (2, "3")])
def test_volcano_reserves_exactly_the_minimum(minimum, cpu):
    spec = group_spec("volcano", {"minAvailable": minimum, "tasks": ROLES})
    assert spec["minMember"] == minimum
    assert spec["minTaskMember"] == {"master": 1, "worker": 2}
    count = str(minimum)
    assert spec["minResources"] == {
        "cpu": cpu,
        "requests.cpu": cpu,
        "pods": count,
        "count/pods": count,
    }


def test_volcano_counts_the_tasks_of_higher_priority_first():
    tasks = [ROLES[0], with_cpu("worker", 4, 2, pod={"priorityClassName": "high"})]
    spec = group_spec("volcano", {"minAvailable": 2, "tasks": tasks}, priorities={"high": 10})
    assert spec["minResources"]["cpu"] == "4"


def test_volcano_counts_gpus_that_are_only_a_limit():
    assert group_spec("volcano", short(3, 8))["minResources"]["requests.nvidia.com/gpu"] == "24"


@pytest.mark.parametrize("name", ["volcano", "coscheduling", "kai"])
def test_a_group_inherits_the_jobs_metadata_but_for_what_deployment_tools_track(name):
    kept = {"example.com/pool": "a", "volcano.sh/preemptable": "true", "sla-waiting-time": "1h"}
    tracking = ["argocd.argoproj.io/tracking-id", "app.kubernetes.io/instance", "meta.helm.sh/x"]
    given = kept | dict.fromkeys(tracking, "x")
    [group] = arrange(name, make_job(short(2), labels=given, annotations=given)).objects
    assert group["metadata"]["labels"] == group["metadata"]["annotations"] == kept


def test_a_resource_that_is_no_longer_needed_becomes_zero():
    tasks = [task("master"), task("worker", 2, gpus=1)]
    found = stored("volcano", make_job({"tasks": tasks}))
    spec = group_spec("volcano", {"minAvailable": 1, "tasks": tasks}, found=found)
    assert spec["minResources"]["nvidia.com/gpu"] == "0"


@pytest.mark.parametrize("name", ["volcano", "coscheduling", "kai"])
def test_the_quorum_leaves_out_held_finished_and_basic_pods(name):
    held = {"tasks": [task("worker", 3), task("master", dependsOn=AFTER_WORKERS)]}
    assert group_spec(name, held)["minMember"] == 3
    assert group_spec(name, short(4), status=make_status(("worker", 4, 3)))["minMember"] == 1
    assert group_spec(name, short(4, scheduling=BASIC))["minMember"] == 1
    assert group_spec(name, {"tasks": [task("a", 4, scheduling=gang_of(2))]})["minMember"] == 2


def test_volcano_gets_partitions_as_sub_groups():
    partitions = {"totalPartitions": 3, "partitionSize": 2, "minPartitions": 2}
    partitions["networkTopology"] = {"highestTierName": "rack"}
    tasks = [task("worker", 6, partitionPolicy=partitions)]
    job = make_job({"networkTopology": {"mode": "soft"}, "queue": "ml", "tasks": tasks})
    arrangement = arrange("volcano", job)
    spec = arrangement.objects[0]["spec"]
    assert (spec["queue"], spec["networkTopology"]) == ("ml", {"mode": "soft"})
    assert spec["subGroupPolicy"] == [
        {
            "name": "worker",
            "subGroupSize": 2,
            "minSubGroups": 2,
            "labelSelector": {"matchLabels": {"volcano.sh/task-spec": "worker"}},
            "matchLabelKeys": ["volcano.sh/partition-id"],
            "networkTopology": {"mode": "hard", "highestTierName": "rack"},
        }
    ]
    labels = member(job, arrangement, index=5)["metadata"]["labels"]
    assert (labels["volcano.sh/task-spec"], labels["volcano.sh/partition-id"]) == ("worker", "2")
    assert not arrangement.ignored


def test_a_field_that_an_older_volcano_drops_is_reported():
    job = make_job(short(2, networkTopology={"highestTierAllowed": 1}))
    found = stored("volcano", job)
    del found[0]["spec"]["networkTopology"]
    assert arrange("volcano", job, found=found).ignored == ["spec.networkTopology"]


@pytest.mark.parametrize(
    ("phase", "held"),
    [("", True), ("Pending", True), ("Inqueue", False), ("Running", False), ("Unknown", False)],
)
def test_volcano_admits_before_pods_are_made(phase, held):
    job = make_job(short(2))
    assert bool(arrange("volcano", job, found=stored("volcano", job, phase=phase)).hold) == held


def test_volcanos_old_objection_is_not_relayed():
    job = make_job(short(2))
    conditions = [
        {"type": "Scheduled", "status": "True", "lastTransitionTime": "2030-01-01T00:00:09Z"},
        {"type": "Unschedulable", "status": "True", "lastTransitionTime": "2030-01-01T00:00:01Z"},
    ]
    conditions[1]["message"] = "no room"
    assert not arrange("volcano", job, found=stored("volcano", job, conditions=conditions)).waiting


def test_coscheduling_gets_the_size_and_a_name_that_fits_a_label():
    job = make_job({"tasks": ROLES}, name="j" * 52)
    arrangement = arrange("coscheduling", job)
    [group] = arrangement.objects
    assert group["spec"] == {"minMember": 3}
    name = member(job, arrangement)["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"]
    assert name == group["metadata"]["name"]
    assert len(name) <= 63
    assert arrangement.ignored == ["spec.tasks[1].minAvailable"]


def test_the_minimum_resources_of_an_earlier_releases_coscheduling_group_are_lifted():
    old = {"metadata": {"name": "g"}, "spec": {"minMember": 2, "minResources": {"cpu": "5"}}}
    assert group_spec("coscheduling", short(2), found=[old])["minResources"] == {"cpu": "0"}


@pytest.mark.parametrize(
    ("first", "size"),
    [({"has_begun": True}, 1), ({}, 3), ({"has_begun": True, "attempt": 1}, 3)],
    ids=["runs", "is being bound", "is of another attempt"],
)
def test_coscheduling_takes_pods_one_by_one_only_beside_running_ones(first, size):
    pods = [make_pod(0, "a", **first), make_pod(1), make_pod(2)]
    assert group_spec("coscheduling", short(3, 1), pods=pods)["minMember"] == size


def test_yunikorn_placeholders_mirror_the_pods():
    placement = {"nodeSelector": {"pool": "a"}, "tolerations": [{"operator": "Exists"}]}
    tasks = [task("worker", 2, gpus=4, pod=placement), task("master", dependsOn=AFTER_WORKERS)]
    job = make_job({"queue": "root.ml", "tasks": tasks})
    arrangement = arrange("yunikorn", job)
    worker, master = (member(job, arrangement, name)["metadata"] for name in ("worker", "master"))
    assert json.loads(worker["annotations"]["yunikorn.apache.org/task-groups"]) == [
        {"name": "worker", "minMember": 2, "minResource": {"nvidia.com/gpu": "4"}, **placement}
    ]
    assert worker["annotations"]["yunikorn.apache.org/task-group-name"] == "worker"
    assert "yunikorn.apache.org/task-group-name" not in master["annotations"]
    app = "yunikorn.apache.org/app-id"
    assert worker["labels"][app] == master["labels"][app]
    assert worker["labels"][app] != member(job, arrangement, attempt=1)["metadata"]["labels"][app]


def test_yunikorn_reserves_nothing_for_a_basic_job():
    job = make_job(short(2, scheduling=BASIC))
    annotations = member(job, arrange("yunikorn", job))["metadata"]["annotations"]
    assert not [key for key in annotations if "yunikorn" in key]


def test_kai_gets_sub_groups_and_a_topology():
    job = make_job(
        {"scheduling": RACK, "tasks": ROLES}, annotations={"kai.scheduler/topology": "dc"}
    )
    arrangement = arrange("kai", job)
    assert arrangement.objects[0]["spec"] == {
        "queue": "default-queue",
        "minMember": 3,
        "subGroups": [{"name": "master", "minMember": 1}, {"name": "worker", "minMember": 2}],
        "topologyConstraint": {"topology": "dc", "requiredTopologyLevel": "example.com/rack"},
    }
    assert member(job, arrangement)["metadata"]["labels"]["kai.scheduler/subgroup-name"] == "worker"
    assert not arrangement.ignored


def test_kai_gets_no_sub_group_that_would_wait_for_the_gang():
    tasks = [ROLES[1], task("master", dependsOn=AFTER_WORKERS)]
    assert "subGroups" not in group_spec("kai", {"tasks": tasks})


def test_kai_waits_for_no_sub_group_whose_pods_have_all_ended():
    job, status = make_job({"tasks": ROLES}), make_status(("master", 1, 1))
    [group] = arrange("kai", job, status=status).objects
    assert group["spec"]["subGroups"][0] == {"name": "master", "minMember": 0}


def test_kai_reports_the_tasks_that_differ_from_its_one_group():
    tasks = [task(name, pod={"priorityClassName": name}) for name in "ab"]
    for each in tasks:
        each["template"]["metadata"] = {"labels": {"kai.scheduler/node-pool": each["name"]}}
    assert arrange("kai", make_job({"tasks": tasks})).ignored == [
        "spec.tasks[1].template.spec.priorityClassName",
        "the label kai.scheduler/node-pool of task b",
    ]
