from datetime import timedelta

import pytest

from gpujob.api.job import Job
from gpujob.api.pods.record import PodReason
from gpujob.controller.obstacles import Blocked, require_ownership
from gpujob.gang.admission import kueue
from gpujob.sdk.insight.reports.summaries import summary_of
from tests.sdk.insight.scenes import (
    NOW,
    ago,
    commands_of,
    counts,
    facts_of,
    job,
    nodes,
    placed,
    pod,
    running,
    unplaced,
    waiting_for,
    why,
)
from tests.support.specs import BASIC, short, task

KEY = "requests.nvidia.com/gpu"
OVER_QUOTA = waiting_for(
    "QuotaExceeded",
    kind="ResourceQuota",
    name="gpus",
    refused="Pod/train-worker-0",
    detail=f"exceeded quota: gpus, requested: {KEY}=8, used: {KEY}=24, limited: {KEY}=32",
)
QUOTA = {"spec": {"hard": {KEY: "32", "pods": "100"}}, "status": {"used": {KEY: "24"}}}


def test_a_quota_is_measured_against_the_whole_gang():
    placed_pods = [placed("ours", "node-0", 24), placed("theirs", "node-1", 8, "elsewhere")]
    [finding] = why(job(short(2, 8), **OVER_QUOTA), quota=QUOTA, placed_pods=placed_pods)
    assert facts_of(finding) == {
        "Needs": "16 GPUs",
        "Left": f"8 of 32 ({KEY})",
        "Held by": "ours: 24 GPUs for 2h",
    }


@pytest.mark.parametrize(("fields", "hopeless"), [({}, True), ({"scheduling": BASIC}, False)])
def test_only_a_gang_can_be_larger_than_a_quota_that_holds_one_of_its_pods(fields, hopeless):
    [finding] = why(job(short(5, 8, **fields), **OVER_QUOTA), quota=QUOTA)
    assert ("larger than the whole quota" in finding.summary) is hopeless


def test_a_quota_that_may_not_be_read_is_quoted():
    [finding] = why(job(short(2, 8), **OVER_QUOTA))
    assert facts_of(finding)["Server"].endswith(f"limited: {KEY}=32")


def test_behind_a_quota_only_what_no_wait_can_mend_is_mentioned():
    known = {"nodes": nodes(2), "placed_pods": [placed("other", "node-0", 8)]}
    assert [f.topic for f in why(job(short(2, 8), **OVER_QUOTA), **known)] == ["Quota"]
    topics = [f.topic for f in why(job(short(1, 9), **OVER_QUOTA), **known)]
    assert topics == ["Quota", "TooLarge"]


@pytest.mark.parametrize(
    ("owner", "said"),
    [
        (None, "that name is taken"),
        ({"kind": "Deployment", "name": "web"}, "that name is taken"),
        ({"kind": "GpuJob", "name": "train"}, "An earlier job"),
    ],
)
def test_the_controllers_words_for_a_clash_are_understood(owner, said):
    owners = [{**owner, "uid": "other", "controller": True}] if owner else []
    with pytest.raises(Blocked) as refusal:
        require_ownership(
            Job(job(short())),
            {"kind": "Service", "metadata": {"name": "x", "ownerReferences": owners}},
        )
    [finding] = why(job(short(), **waiting_for(refusal.value.waiting)))
    assert said in finding.summary
    assert commands_of(finding) == ["kubectl describe service x"]


def test_any_other_refusal_is_relayed():
    status = waiting_for("CannotCreate", kind="Pod", name="train", detail="violates PodSecurity")
    [finding] = why(job(short(), **status))
    assert finding.summary == "The controller cannot create pod train."
    assert finding.steps[0].advice.endswith("at least every 15 s.")
    assert (finding.topic, facts_of(finding)) == ("Refused", {"Server": "violates PodSecurity"})


def test_an_unbound_claim_is_blamed_only_if_the_scheduler_blames_it():
    claim = {"spec": {"storageClassName": "fast"}, "status": {"phase": "Pending"}}
    known = {"claims": {"data": claim}, "events": {"PersistentVolumeClaim/data": "no such class"}}
    says = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
    [finding] = why(job(short()), pods=[unplaced(says=says)], **known)
    assert (finding.topic, facts_of(finding)["Event"]) == ("Claim", "no such class")
    assert why(job(short(gpus=1)), pods=[unplaced()], **known)[0].topic == "Busy"


def test_a_claim_that_one_node_has_is_blamed_for_the_pods_that_wait_elsewhere():
    def summaries(mode, *pods):
        claims = {"disk": {"spec": {"accessModes": [mode]}, "status": {"phase": "Bound"}}}
        stored = job(short(replicas=2, outputs={"claim": "disk"}), tasks=[counts(2, running=1)])
        found = why(stored, pods=[running(0), *pods], claims=claims)
        return [finding.summary for finding in found if finding.topic == "Claim"]

    says = "0/2 nodes are available: 1 node(s) didn't match PersistentVolume's node affinity."
    blame = ["The job's pods cannot share the claim disk, which is ReadWriteOnce."]
    assert summaries("ReadWriteOnce", pod(1, node="node-1")) == blame
    assert summaries("ReadWriteOnce", unplaced(1, says=says)) == blame
    assert summaries("ReadWriteOnce", pod(1, node="node-0")) == []
    assert summaries("ReadWriteMany", pod(1, node="node-1")) == []


def test_a_dependency_says_how_far_it_has_got():
    spec = {"tasks": [task("worker", 4), task("launcher", dependsOn={"name": ["worker"]})]}
    pods = [running(index, ready=index > 0) for index in range(4)]
    [finding] = why(job(spec, tasks=[counts(4, running=4)]), pods=pods)
    assert finding.summary == "Task launcher waits for worker to be ready."
    assert facts_of(finding) == {"So far": "worker: 3 of 4 pods ready"}


def test_a_task_that_waits_for_another_needs_no_gpus_yet():
    after = {"name": ["prepare"], "condition": "Succeeded"}
    spec = {"tasks": [task("prepare", gpus=8), task("fit", gpus=8, dependsOn=after)]}
    known = {"nodes": nodes(1), "placed_pods": [placed("other", "node-0", 8)]}
    busy, dependency = why(job(spec), pods=[unplaced(0, "prepare")], **known)
    assert (facts_of(busy)["Needs"], dependency.topic) == ("8 GPUs", "Dependency")


def test_an_image_that_64_pods_cannot_pull_is_one_finding_with_its_deadline():
    reasons = ["ErrImagePull", "ImagePullBackOff"] * 32
    pods = [
        pod(i, node="n", waiting=PodReason(reason, "not found")) for i, reason in enumerate(reasons)
    ]
    timer = {"cause": "CannotStart", "deadline": NOW + timedelta(minutes=3)}
    [finding] = why(job(short(64), timers=[timer]), pods=pods)
    assert facts_of(finding) == {
        "Image": "example/image:1",
        "Pods": "train-worker-0, train-worker-1 and 62 more",
        "Node says": "not found",
        "Deadline": "the job fails in 3m",
    }


@pytest.mark.parametrize("reason", ["CrashLoopBackOff", "CreateContainerConfigError"])
def test_a_stuck_container_points_at_its_pod(reason):
    [finding] = why(job(short(2)), pods=[pod(1, node="n", waiting=PodReason(reason))])
    assert finding.topic == "Container"
    assert "train-worker-1" in commands_of(finding)[0]


def test_a_pod_that_is_slow_to_start_shows_its_latest_event():
    events = {"Pod/train-worker-0": "Pulling image"}
    [finding] = why(job(short(2)), pods=[pod(node="node-0")], events=events)
    assert (finding.topic, facts_of(finding)["Event"]) == ("Starting", "Pulling image")


def test_commands_name_the_namespace_where_it_is_not_the_contexts():
    [finding] = why(job(short(), "Aborted", reason="Suspended"), context_namespace="other")
    assert commands_of(finding) == ["gpujob -n default resume train"]


def test_kueues_queue_has_numbers():
    refusal = {"type": "QuotaReserved", "status": "False", "message": "8 more needed"}
    status = waiting_for(kueue.why_waiting("team", {"status": {"conditions": [refusal]}}))
    quota = {"flavors": [{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": "32"}]}]}
    reserved = [{"resources": [{"name": "nvidia.com/gpu", "total": "24"}]}]
    queue = {
        "spec": {"resourceGroups": [quota]},
        "status": {"flavorsReservation": reserved, "pendingWorkloads": 2, "admittedWorkloads": 1},
    }
    [finding] = why(job(short(2, 8), **status), pods=[unplaced()], queue=queue)
    assert facts_of(finding) == {
        "Needs": "16 GPUs: 2 pods of 8",
        "In use": "24 of the queue's 32 GPUs",
        "Queue": "2 workloads waiting, 1 admitted",
        "Kueue": "8 more needed",
    }


@pytest.mark.parametrize("detail", ["quota insufficient", ""])
def test_volcanos_queue_says_when_it_is_closed_or_missing(detail):
    stored = job(short(), **waiting_for("Queued", system="Volcano", queue="team", detail=detail))
    [closed] = why(stored, queue={"status": {"state": "Closed"}})
    assert facts_of(closed)["Queue"] == "is Closed, and admits nothing"
    assert why(stored, queue_is_missing=True)[0].summary == "Volcano has no queue team."


def test_a_job_without_a_status_or_with_an_old_one_has_no_controller():
    stale = job(short(), **OVER_QUOTA, metadata={"generation": 2})
    assert [f.topic for f in (*why(job(short(), None)), *why(stale))] == ["NoController"] * 2


@pytest.mark.parametrize(("seconds", "topic"), [(2, "Phase"), (120, "NoController")])
def test_a_job_whose_status_misses_an_old_result_has_no_controller(seconds, topic):
    stored = job(short(), "Running", runningTime=ago(minutes=5), tasks=[counts(1, running=1)])
    ended = running(phase="Succeeded", ended=ago(seconds=seconds))
    assert why(stored, pods=[ended])[0].topic == topic


def test_a_queue_of_a_system_that_this_command_does_not_know_is_still_named():
    [finding] = why(job(short(), **waiting_for("Queued", system="Toy", queue="q", detail="full")))
    assert finding.summary == "Toy has not admitted it from the queue q."
    assert facts_of(finding) == {"Toy": "full"}


@pytest.mark.parametrize("waiting", [None, {"reason": "OfALaterRelease"}])
@pytest.mark.parametrize("message", ["Waiting for something new", OVER_QUOTA["message"]])
def test_a_wait_that_no_rule_knows_is_given_in_the_controllers_words(waiting, message):
    stored = job(short(), waiting=waiting, message=message)
    [finding] = why(stored, pods=[], nodes=nodes(1))
    assert (finding.summary, summary_of(stored).message) == (f"{message}.", message)


def test_a_missing_secret_is_named_with_every_pod_that_lacks_it():
    mounts = {"volumes": [{"name": "keys", "secret": {"secretName": "keys"}}]}
    tasks = [task("master", pod=mounts), task("worker", 3, pod=mounts), task("other")]
    status = waiting_for("MountMissing", kind="Secret", name="keys", pod="train-master-0")
    pods = [pod(i, t["name"], node="node-0") for t in tasks for i in range(t["replicas"])]
    [finding] = why(job({"tasks": tasks}, **status), pods=pods)
    assert finding.topic == "Container"
    assert facts_of(finding) == {
        "Pods": "train-master-0, train-worker-0 and 2 more",
        "Node says": "Secret keys does not exist",
    }


def test_a_gang_that_is_part_of_a_job_can_be_larger_than_the_whole_quota():
    stored = job(short(8, 1, minAvailable=4), **OVER_QUOTA)
    [finding] = why(stored, quota={"spec": {"hard": {KEY: "2"}}})
    assert finding.summary == "It is larger than the whole quota gpus."
    assert facts_of(finding)["Needs"] == "4 GPUs"


def test_a_quota_that_may_count_only_some_tasks_is_only_quoted():
    scoped = {"spec": {"hard": {KEY: "2"}, "scopes": ["NotTerminating"]}}
    stored = job({"tasks": [task("a", gpus=2), task("b", gpus=2)]}, **OVER_QUOTA)
    assert list(facts_of(why(stored, quota=scoped)[0])) == ["Server"]
