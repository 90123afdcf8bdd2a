"""Which Kueue group a pod joins, and which pods give quota back."""

from gpujob import gang
from gpujob.api.pod import Queued
from gpujob.gang.admission import kueue
from gpujob.manifests import JobManifests
from tests.gang.scenes import AFTER_WORKERS, START, make_job, make_pod, make_status, member
from tests.support.specs import BASIC, short, task

LABELS = {kueue.QUEUE_LABEL: "q", "kueue.x-k8s.io/priority-class": "high"}
MEMBER = Queued("old", 3, held=True)


def joined(spec, status=None, pods=(), name="worker"):
    job = make_job(spec, labels=LABELS | {"team": "ml"})
    join = kueue.ADMISSION.join(job, status, pods, starting=[name])
    metadata = member(job, gang.GroupPlan(join), name)["metadata"]
    assert LABELS.items() <= metadata["labels"].items()
    assert "team" not in metadata["labels"]
    size = metadata["annotations"].get("kueue.x-k8s.io/pod-group-total-count")
    return metadata["labels"].get("kueue.x-k8s.io/pod-group-name"), size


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
    assert kueue.pods_to_mark_last(failed, attempt=0) == []
    assert (
        kueue.pods_to_mark_last(failed, attempt=None)
        == kueue.pods_to_mark_last(failed, attempt=1)
        == failed[:1]
    )
    closed = make_pod(2, phase="Failed", queued=Queued("old", 3, held=True, last=True))
    assert kueue.pods_to_mark_last([*failed, closed], attempt=None) == []
