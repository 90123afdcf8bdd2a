"""What `why` and `doctor` say about the habits of Volcano and Kueue."""

import pytest

from gpujob.gang.admission.kueue import names
from gpujob.sdk.insight.doctor.checks import check_kueue
from tests.sdk.insight.scenes import counts, explained, facts_of, job, nodes, waiting_for, why
from tests.support.specs import BASIC, short, task

QUEUED = {"labels": {names.QUEUE_LABEL: "q"}}


@pytest.mark.parametrize("present", [nodes(1), nodes(1, gpus=0), [], None])
def test_a_group_that_volcano_has_not_admitted_is_told_that_no_pool_grows_for_it(present):
    group = {"kind": "PodGroup", "name": "g", "system": "Volcano", "queue": "default"}
    status = waiting_for("Queued", **group, detail="resource in cluster is overused")
    said = repr(explained(job(short(4, 8), **status), nodes=present, pods=[]))
    assert "remove the enqueue action" in said
    assert "If an autoscaler does that here" not in said


def test_a_job_that_waits_without_a_faulty_node_is_told_how_to_get_it_back():
    status = waiting_for("Queued", system="Kueue", queue="q", detail="doesn't allow to fit")
    [finding] = why(job(short(2, 8), **status, excludedNodes=["node-3"]))
    assert facts_of(finding)["Excluded"] == "node-3"
    assert "suspend and resume" in finding.steps[-1].advice


STAGES = {"tasks": [task("a"), task("b", 2, dependsOn={"name": ["a"], "condition": "Succeeded"})]}


@pytest.mark.parametrize(
    ("spec", "metadata", "tasks", "at_risk"),
    [
        (short(2), QUEUED, [counts(2, running=1, succeeded=1)], True),
        (short(2), QUEUED, [counts(2, running=2)], False),
        (short(2), {}, [counts(2, running=1, succeeded=1)], False),
        (short(2, scheduling=BASIC), QUEUED, [counts(2, running=1, succeeded=1)], False),
        (STAGES, QUEUED, [counts(1, "a", succeeded=1), counts(2, "b", running=2)], False),
    ],
)
def test_kueues_gate_is_named_before_it_evicts_a_gang_for_a_finished_pod(
    spec, metadata, tasks, at_risk
):
    stored = job(spec, "Running", metadata=metadata, tasks=tasks)
    assert (names.SUCCEEDED_PODS_GATE in repr(explained(stored))) == at_risk
    [check] = check_kueue(names.WORKLOADS[:1], [stored])
    assert names.SUCCEEDED_PODS_GATE in check.summary
    assert check.health == ("warning" if at_risk else "ok")
    assert not check_kueue([], [stored])
