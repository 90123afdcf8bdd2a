"""Which Kueue group a pod joins, and which pods give quota back."""

import pytest

from gpujob import gang
from gpujob.api.pods.record import PodReason, Queued
from gpujob.gang.admission import kueue
from gpujob.gang.admission.kueue import groups, names, workloads
from gpujob.manifests import JobManifests
from tests.gang.scenes import AFTER_WORKERS, START, make_job, make_pod, make_status, member
from tests.lifecycle.world import World
from tests.support.specs import BASIC, on, short, task

LABELS = {kueue.QUEUE_LABEL: "q", "kueue.x-k8s.io/priority-class": "high"}
MEMBER = Queued("old", 3, held=True)


def metadata_of(job, status=None, pods=(), name="worker", index=0):
    join = kueue.ADMISSION.join(job, status, pods, starting=[name])
    return member(job, gang.GroupPlan(join), name, index)["metadata"]


def joined(spec, status=None, pods=(), name="worker"):
    metadata = metadata_of(make_job(spec, labels=LABELS | {"team": "ml"}), status, pods, name)
    assert LABELS.items() <= metadata["labels"].items()
    assert "team" not in metadata["labels"]
    return metadata["labels"].get(names.GROUP), metadata["annotations"].get(names.SIZE)


def marked(name, replicas, **metadata):
    found = task(name, replicas)
    found["template"]["metadata"] = metadata
    return found


def test_only_a_gang_is_a_group_and_scaling_one_replaces_its_pods():
    for spec, size in [(short(3), "3"), (short(3, scheduling=BASIC), None), (short(1), None)]:
        assert joined(spec)[1] == size
        assert JobManifests(make_job(spec, labels=LABELS).stored).job.fixed_membership == bool(size)


def test_a_task_that_waits_is_a_group_of_its_own():
    spec = {"tasks": [task("worker", 3), task("master", dependsOn=AFTER_WORKERS)]}
    workers, master = joined(spec), joined(spec, name="master")
    assert (workers[1], master[1]) == ("3", "1")
    assert workers[0] != master[0]


def test_a_replacement_joins_its_siblings_and_without_any_starts_a_new_group():
    retried = make_status(("worker", 3, 1), retry_count=1)
    assert joined(short(3), retried, [make_pod(1, queued=MEMBER)]) == ("old", "3")
    name, size = joined(short(3), retried, [make_pod(1, queued=MEMBER, deleted=START)])
    assert name not in ("old", joined(short(3))[0])
    assert size == "2"


def test_pods_from_before_the_job_had_a_queue_are_not_waited_for():
    assert joined(short(3), make_status(), [make_pod(1), make_pod(2)])[1] == "1"


def test_a_group_is_closed_once_and_only_when_it_is_over():
    failed = [make_pod(index, phase="Failed", queued=MEMBER) for index in (0, 1)]
    assert groups.pods_to_mark_last(failed, attempt=0) == []
    assert (
        groups.pods_to_mark_last(failed, attempt=None)
        == groups.pods_to_mark_last(failed, attempt=1)
        == failed[:1]
    )
    closed = make_pod(2, phase="Failed", queued=Queued("old", 3, held=True, last=True))
    assert groups.pods_to_mark_last([*failed, closed], attempt=None) == []


def test_templates_of_one_queue_are_a_group_and_a_users_own_group_is_kept():
    first, second = ({names.QUEUE_LABEL: queue} for queue in "xy")
    tasks = [marked("a", 2, labels=first), marked("b", 1, labels=first)]
    tasks += [marked("c", 1, labels=second), marked("d", 2, labels=first | {names.GROUP: "mine"})]
    job = make_job({"tasks": tasks})
    assert kueue.ADMISSION.applies(job)
    a, b, c, d = pods = [metadata_of(job, name=name) for name in "abcd"]
    assert [pod["annotations"].get(names.SIZE) for pod in pods] == ["3", "3", "1", None]
    assert a["labels"][names.GROUP] == b["labels"][names.GROUP] != c["labels"][names.GROUP]
    assert d["labels"][names.GROUP] == "mine"


def test_a_full_group_takes_no_more_pods():
    pods = [make_pod(index, queued=MEMBER) for index in range(3)]
    metadata = metadata_of(make_job(short(4)), make_status(), pods, index=3)
    assert names.GROUP not in metadata["labels"]


def test_a_pod_that_is_drafted_twice_takes_one_place():
    job = make_job(short(2), labels=LABELS)
    plan = gang.GroupPlan(kueue.ADMISSION.join(job, None, (), ["worker"]))
    assert all(names.GROUP in member(job, plan, index=i)["metadata"]["labels"] for i in (0, 0, 1))


def test_topology_and_provisioning_are_passed_on_and_a_templates_topology_wins():
    required, preferred = (f"{names.TOPOLOGY}{how}-topology" for how in ("required", "preferred"))
    given = {required: "rack", f"{names.PROVISIONING}ValidUntilSeconds": "60", "other": "x"}
    tasks = [task("worker", 3), marked("master", 1, annotations={preferred: "zone"})]
    job = make_job({"tasks": tasks}, labels=LABELS, annotations=given)
    worker, master = metadata_of(job, index=2), metadata_of(job, name="master")
    assert given.keys() - worker["annotations"].keys() == {"other"}
    assert given.keys() - master["annotations"].keys() == {"other", required}
    assert worker["labels"][names.INDEX] == "2"
    assert worker["annotations"][names.ROLE] != master["annotations"][names.ROLE]


def test_an_index_is_never_past_the_size_of_a_group_of_the_pods_that_remain():
    metadata = metadata_of(make_job(short(3)), make_status(("worker", 3, 1)), index=2)
    assert (metadata["annotations"][names.SIZE], metadata["labels"].get(names.INDEX)) == ("2", None)


def test_a_group_whose_roles_kueue_derived_goes_on_that_way():
    sibling = make_pod(1, queued=Queued("old", 3, held=True, role="c0ffee12"))
    metadata = metadata_of(make_job(short(3)), make_status(), [sibling])
    assert names.ROLE not in metadata["annotations"]


PREEMPTED = {"conditions": [{"type": "Evicted", "status": "True", "reason": "Preempted"}]}
FINISHED = {"conditions": [*PREEMPTED["conditions"], {"type": "Finished", "status": "True"}]}


@pytest.mark.parametrize(
    ("spec", "status", "phase", "owners", "holds"),
    [
        (short(3, 1), PREEMPTED, "Failed", None, True),
        (short(3, 1), {}, "Failed", None, False),
        (short(3, 1), {}, "Failed", ["worker-2-0"], True),
        (short(3, 1), PREEMPTED, "Failed", ["worker-2-0", "worker-0-1"], False),
        (short(3, 1), PREEMPTED, "Succeeded", None, False),
        (short(3, 1), PREEMPTED | {"reclaimablePods": [{"count": 1}]}, "Failed", None, False),
        (short(3, 1), FINISHED, "Failed", None, False),
        (short(4, 1), PREEMPTED, "Failed", None, False),
        (short(3, 2), PREEMPTED, "Failed", None, False),
    ],
)
def test_a_pod_holds_the_place_while_its_workload_suits_and_has_no_new_owner(
    spec, status, phase, owners, holds
):
    queued = Queued("old", 3, held=True, role=groups.roles(make_job(short(3, 1)))["worker"])
    old = make_pod(2, phase=phase, deleted=START, queued=queued)
    pods = [old, make_pod(0, attempt=1, queued=queued)] if owners else [old]
    metadata = {"ownerReferences": [{"uid": uid} for uid in owners or ()]}
    workload = workloads.summary({"metadata": metadata, "status": status})
    assert workloads.place_holder(make_job(spec), pods, workload) == (old if holds else None)


@pytest.mark.parametrize(
    ("spec", "pinned", "reason", "attempt", "excluded"),
    [
        (short(2), True, "Rejected", 1, ("node-worker-0",)),
        (short(2, scheduling=BASIC), True, "Rejected", 0, ("node-worker-0",)),
        (short(2), True, "NodeLost", 0, ()),
        (short(2), False, "Rejected", 0, ()),
    ],
)
def test_a_faulty_node_that_kueue_would_choose_again_is_excluded_until_the_job_resumes(
    spec, pinned, reason, attempt, excluded
):
    world = World(spec | {"policies": [on("PodEvicted", "RestartPod")]}).start()
    world.change(*world.names, queued=Queued("group", 2, pinned=pinned))
    world.change("worker-0", phase="Failed", disruption=PodReason(reason))
    assert (world.counts, world.status.excluded_nodes) == ((attempt, 0, 1), excluded)
    world.edit(suspend=True).reap().edit(suspend=False)
    assert not world.status.excluded_nodes


def test_an_exclusion_narrows_each_of_the_users_own_terms():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    own = {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}}
    job = make_job({"tasks": [task("worker", 2, pod=own)]}, labels=LABELS)
    join = kueue.ADMISSION.join(job, make_status(excluded_nodes=("bad",)), (), ["worker"])
    affinity = member(job, gang.GroupPlan(join))["spec"]["affinity"]["nodeAffinity"]
    elsewhere = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["bad"]}]}
    assert affinity[required]["nodeSelectorTerms"] == [term | elsewhere for term in terms]
