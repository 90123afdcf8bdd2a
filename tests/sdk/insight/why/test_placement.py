import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpujob.api.job import Job
from gpujob.capacity.matching import admits
from gpujob.capacity.nodes import Taint
from gpujob.capacity.scheduler_message import parse_scheduler_message
from tests.sdk.insight.scenes import (
    BUSY,
    GIB,
    TOO_LARGE,
    ago,
    commands_of,
    facts_of,
    job,
    node,
    nodes,
    placed,
    pod,
    unplaced,
    unschedulable,
    why,
)
from tests.support.specs import BASIC, short, task


def waiting(spec, says=BUSY, **known):
    name = spec["tasks"][0]["name"] if "tasks" in spec else "worker"
    [finding] = why(job(spec), **{"pods": [unplaced(0, name, says)], **known})
    return finding


def with_pod(**fields):
    return {"tasks": [task("worker", gpus=1, pod=fields)]}


def test_a_pod_larger_than_any_node_is_offered_a_shape_that_fits():
    finding = waiting(short(gpus=16), nodes=[*nodes(2), node("small", 4)])
    assert finding.topic == "TooLarge"
    assert facts_of(finding)["Cluster"] == "2 nodes with 8 GPUs; 1 node with 4 GPUs"
    assert '{"spec":{"gpus":8,"replicas":2}}' in commands_of(finding)[0]


def test_no_shape_is_offered_that_would_not_fit_either():
    assert "replicas" not in commands_of(waiting(short(gpus=32), nodes=nodes(2)))[0]


def test_memory_can_be_what_is_too_large():
    finding = waiting(short(gpus=1, resources={"requests": {"memory": "1Ti"}}), nodes=nodes(1))
    assert facts_of(finding)["Needs"] == "1Ti of memory in each pod"
    assert facts_of(finding)["Cluster"] == "1 node with 512Gi of memory"


def test_each_resource_may_exist_and_yet_on_no_one_node():
    spec = short(gpus=8, resources={"requests": {"memory": "1Ti"}})
    finding = waiting(spec, nodes=[node("gpu"), node("memory", 0, memory=2048 * GIB)])
    assert finding.summary.startswith("No one node has all")


def test_a_cluster_without_gpus_or_nodes_says_so():
    assert waiting(short(gpus=1), nodes=nodes(2, 0)).summary == "No node has any GPUs."
    assert waiting(short(gpus=1), nodes=[]).summary == "The cluster has no nodes."


@pytest.mark.parametrize(
    ("last", "topic", "unusable"),
    [
        (node("small", 4), "TooLarge", "small has only 4 GPUs"),
        (node("broken", ready=False), "NodesDown", "broken is not ready"),
    ],
)
def test_a_gang_larger_than_the_cluster_is_told_which_nodes_do_not_count(last, topic, unusable):
    finding = waiting(short(8, 8), nodes=[*nodes(7), last])
    assert finding.topic == topic
    assert facts_of(finding)["Needs"] == "64 GPUs: 8 pods of 8"
    assert facts_of(finding)["Unusable"] == unusable
    assert commands_of(finding) == ["gpujob scale train --replicas 7"]


def test_tasks_that_each_fit_may_be_too_large_together():
    spec = {"tasks": [task("actor", 2, gpus=8), task("critic", 1, gpus=8)]}
    finding = waiting(spec, nodes=nodes(2))
    assert finding.topic == "TooLarge"
    assert facts_of(finding)["Needs"] == "24 GPUs: 2 actor pods of 8, 1 critic pod of 8"


@pytest.mark.parametrize("fields", [{"scheduling": BASIC}, {"minAvailable": 2}])
def test_pods_that_can_take_turns_are_not_too_large(fields):
    assert waiting(short(8, 8, **fields), nodes=nodes(2)).topic == "Busy"


def test_a_tasks_own_gang_is_what_must_start_together():
    gang = {"schedulingPolicy": {"gang": {"minCount": 2}}}
    spec = {"tasks": [task("worker", 8, gpus=1, scheduling=gang)]}
    assert waiting(spec, nodes=nodes(1, 4)).topic == "Busy"
    assert waiting(spec, nodes=nodes(1, 1)).summary.startswith("2 pods must start together")


def test_spare_pods_of_one_task_do_not_stand_in_for_anothers_minimum():
    spec = {"tasks": [task("gpu", 4, gpus=8, minAvailable=2), task("cpu", 4, minAvailable=1)]}
    finding = waiting(spec, nodes=nodes(1))
    assert (finding.topic, facts_of(finding)["Needs"]) == ("TooLarge", "16 GPUs: 2 gpu pods of 8")


def test_a_busy_cluster_names_who_holds_it_and_who_came_earlier():
    earlier = job(short(2, 8), name="sweep", metadata={"creationTimestamp": ago(hours=1)})
    later = job(short(2, 8), name="late", metadata={"creationTimestamp": ago(seconds=1)})
    finding = waiting(
        short(3, 8),
        nodes=nodes(4),
        placed_pods=[
            placed("pretrain", "node-0", 8),
            placed("deployment/serve", "node-1", 2, "web"),
            placed("train", "node-2", 8),
        ],
        waiting_jobs=[Job(later), Job(earlier)],
    )
    assert facts_of(finding) == {
        "Needs": "24 GPUs: 3 pods of 8",
        "Free": "22 of 32, counting 8 that it holds",
        "Held by": "pretrain: 8 GPUs for 2h; deployment/serve in web: 2 GPUs for 2h",
        "Older": "sweep: waits for 16 GPUs, submitted 1h ago",
        "Scheduler": "Insufficient nvidia.com/gpu (2 of 2 nodes)",
    }
    assert commands_of(finding)[-1] == "gpujob scale train --replicas 2"


def test_an_elastic_job_needs_only_its_fewest_pods():
    spec = short(3, 8, recovery={"mode": "InPlace", "minReplicas": 2})
    finding = waiting(spec, nodes=nodes(2), placed_pods=[placed("other", "node-0", 8)])
    assert facts_of(finding)["Needs"] == "16 GPUs: 2 pods of 8"
    assert commands_of(finding) == ["gpujob wait train --for Running"]
    finding = waiting(spec, nodes=nodes(3), placed_pods=[placed("other", "node-0", 8)])
    assert finding.summary == "Not enough GPUs are free."


def test_enough_gpus_in_the_wrong_places_are_called_scattered():
    busy = [placed("other", f"node-{number}", 4) for number in range(3)]
    finding = waiting(short(1, 8), nodes=nodes(3), placed_pods=busy)
    assert "scattered" in finding.summary
    assert facts_of(finding)["Free"] == "12 of 24: 4 on 3 nodes"


def test_free_gpus_are_no_use_without_cpus():
    spec = short(gpus=1, resources={"requests": {"cpu": 8}})
    finding = waiting(spec, nodes=nodes(1), placed_pods=[placed("other", "node-0", 0, cpu=60)])
    assert finding.summary == "Not enough CPUs are free."
    assert facts_of(finding)["Free"] == "4 of 64"


@settings(deadline=None)
@given(
    free=st.lists(st.integers(0, 8), min_size=1, max_size=6),
    replicas=st.integers(1, 8),
    gpus=st.integers(1, 9),
)
def test_the_answer_agrees_with_placing_the_pods_one_by_one(free, replicas, gpus):
    def fits(room):
        for _ in range(replicas):
            room.sort()
            room[-1] -= gpus
        return min(room) >= 0

    placed_pods = [placed("other", f"node-{number}", 8 - left) for number, left in enumerate(free)]
    finding = waiting(short(replicas, gpus), nodes=nodes(len(free)), placed_pods=placed_pods)
    expected = "Scheduler" if fits(list(free)) else "Busy" if fits([8] * len(free)) else "TooLarge"
    assert finding.topic == expected


def test_a_selector_is_shown_beside_the_labels_that_exist():
    cluster = [*nodes(2, labels={"gpu": "a100"}), node("cpu", 0, labels={"gpu": "h100"})]
    finding = waiting(with_pod(nodeSelector={"gpu": "h100"}), nodes=cluster)
    assert finding.summary == "No large enough node matches the selector of its pods."
    assert facts_of(finding)["Wants"] == "gpu=h100"
    assert facts_of(finding)["Cluster"] == "gpu=a100 on 2 nodes"


def test_a_taint_comes_with_its_toleration():
    finding = waiting(with_pod(), nodes=nodes(2, taints=(Taint("team", "NoSchedule", "nlp"),)))
    assert facts_of(finding)["Taints"] == "team=nlp:NoSchedule on 2 nodes"
    assert "{key: team, operator: Exists}" in finding.steps[0].advice
    finding = waiting(short(), nodes=nodes(2, taints=(Taint("team", "NoSchedule", "nlp"),)))
    assert finding.steps[0].advice.endswith("--toleration team=nlp:NoSchedule")


def test_nobody_is_told_to_tolerate_a_node_in_trouble():
    full = Taint("node.kubernetes.io/disk-pressure", "NoSchedule")
    assert "tolerations" not in waiting(with_pod(), nodes=nodes(1, taints=(full,))).steps[0].advice
    assert waiting(with_pod(), nodes=nodes(1, cordoned=True)).topic == "NodesDown"


def test_the_gpu_taint_is_blamed_only_if_the_real_pod_lacks_the_toleration():
    cluster = nodes(1, taints=(Taint("nvidia.com/gpu", "NoSchedule"),))
    spec = with_pod()
    admitted = {"worker": spec["tasks"][0]["template"]["spec"]}
    assert waiting(spec, nodes=cluster).topic != "Taint"
    assert waiting(spec, nodes=cluster, pod_specs=admitted).topic == "Taint"


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def rule(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "admitted"),
    [
        (requiring(rule("zone", "In", "a", "b")), True),
        (requiring(rule("zone", "NotIn", "a")), False),
        (requiring(rule("rack", "NotIn", "a")), True),
        (requiring(rule("rack", "Exists")), False),
        (requiring(rule("rack", "DoesNotExist")), True),
        (requiring(rule("memory", "Gt", "40")), True),
        (requiring(rule("memory", "Lt", "80")), False),
        (requiring(rule("zone", "Gt", "1")), False),
        (requiring(rule("zone", "In", "b"), rule("memory", "Exists")), True),
        (requiring(rule("metadata.name", "In", "other", kind="matchFields")), False),
        (requiring({}), False),
        ({"nodeName": "other"}, False),
    ],
)
def test_a_node_admits_a_pod_only_if_an_affinity_term_and_the_node_name_match(spec, admitted):
    assert admits(spec, node("this", labels={"zone": "a", "memory": "80"})) is admitted


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "value": "nlp"}, True),
        ({"key": "team", "value": "vision"}, False),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_a_hard_taint_admits_only_a_toleration_that_matches_it(toleration, admitted):
    taints = (Taint("team", "NoSchedule", "nlp"), Taint("spot", "PreferNoSchedule"))
    assert admits({"tolerations": [toleration]}, node("this", taints=taints)) is admitted


SELECTOR = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector."
TAINT = "0/1 nodes are available: 1 node(s) had untolerated taint {team: nlp}."


@pytest.mark.parametrize(
    ("says", "topic"),
    [
        (BUSY, "Busy"),
        (TOO_LARGE, "TooLarge"),
        (SELECTOR, "Selector"),
        (TAINT, "Taint"),
        ("pod group is not ready", "Scheduler"),
    ],
)
def test_a_user_who_may_not_list_nodes_gets_the_schedulers_words_explained(says, topic):
    finding = waiting(short(gpus=8), says)
    assert finding.topic == topic
    assert "may not list nodes" in facts_of(finding)["Note"]
    assert finding.steps


def test_a_user_who_may_not_even_list_pods_gets_them_from_the_status():
    [finding] = why(job(short(gpus=8), **unschedulable(TOO_LARGE)))
    assert finding.topic == "TooLarge"


def test_gpus_that_hidden_pods_may_hold_are_not_promised():
    finding = waiting(short(2, 8), nodes=nodes(2), sees_all_pods=False)
    assert facts_of(finding)["Free"] == "at most 16 of 16"
    assert not any("scale" in command for command in commands_of(finding))


def test_a_scheduler_that_does_not_answer_is_named_but_not_at_once():
    known = {"nodes": nodes(1), "pod_specs": {"worker": {"schedulerName": "missing"}}}
    [finding] = why(job(short()), pods=[pod()], **known)
    assert facts_of(finding)["Wants"] == "the scheduler missing"
    assert why(job(short()), pods=[pod(created=ago(seconds=1))], **known)[0].topic == "Starting"


def test_a_gate_is_named():
    gated = {"worker": {"schedulingGates": [{"name": "example.com/budget"}]}}
    finding = waiting(short(), "gated", nodes=nodes(1), pod_specs=gated)
    assert facts_of(finding)["Gates"] == "example.com/budget"


def test_the_schedulers_objections_are_counted_and_its_afterthoughts_dropped():
    words = (
        "0/9 nodes are available: 1 node(s) had untolerated taint {a.io/b: c}, 8 Insufficient cpu."
        " preemption: 0/9 nodes are available: 1 Preemption is not helpful for scheduling, 8 No"
        " preemption victims found for incoming pod."
    )
    assert not parse_scheduler_message(words).hopeless
    assert parse_scheduler_message(words).brief == (
        "Insufficient cpu (8 of 9 nodes); had untolerated taint {a.io/b: c} (1 of 9 nodes)"
    )
    assert parse_scheduler_message("anything else").brief == ""


def test_a_gang_that_gave_its_pods_back_is_still_explained():
    given = {"count": 2, "retryAt": ago(seconds=-4)}
    stored = job(short(2, 8), message="Gave its pods back", givenBack=given)
    for cluster in (nodes(2), None):
        [finding] = why(stored, pods=[], nodes=cluster, placed_pods=[placed("other", "node-0", 8)])
        assert finding.topic == "Busy"
        assert facts_of(finding)["Gave back"].endswith("next try in 4s")


def test_a_full_cluster_is_not_blamed_for_pods_that_something_else_holds_back():
    stored = job(short(1, 8), message="Waiting for the cluster to serve PodGroup")
    [finding] = why(stored, pods=[], nodes=nodes(1), placed_pods=[placed("other", "node-0", 8)])
    assert finding.summary == "Waiting for the cluster to serve PodGroup."


def test_no_size_is_suggested_that_the_jobs_own_minimum_forbids():
    assert commands_of(waiting(short(8, 8, minAvailable=8), nodes=nodes(7))) == []


def test_a_full_cluster_does_not_hide_a_scheduler_that_is_missing():
    known = {"nodes": nodes(1), "placed_pods": [placed("other", "node-0", 8)]}
    assert [f.topic for f in why(job(short(1, 8)), pods=[pod()], **known)] == ["Busy", "Scheduler"]
