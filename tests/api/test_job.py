import pytest

from gpujob.api.job import Job
from gpujob.api.model import fingerprint
from gpujob.api.quorum import Quorum
from gpujob.api.validation.document import parse_job
from tests.api.support import POD, on, short_job, task, task_job


def view(document):
    return Job(parse_job(document))


def test_stored_hashes_never_change():
    """Were these to change, an upgrade would restart every running job."""
    assert fingerprint({"b": [1, None], "a": "é"}) == "3d92f6368f"
    job = view(short_job({"spec.command": ["python", "train.py"]}))
    assert (job.revision, job.pod_revision) == ("564cc3e993", "8dcf8493bd")
    assert (view(task_job()).revision, view(task_job()).pod_revision) == ("", "aa5598c670")


@pytest.mark.parametrize(
    ("changes", "new_run", "new_pods"),
    [
        ({"spec.image": "other"}, True, True),
        ({"spec.command": ["other"]}, True, True),
        ({"spec.gpus": 2}, True, True),
        ({"spec.replicas": 1}, False, True),
        ({"spec.replicas": 3}, False, False),
        ({"spec.maxRetry": 3}, False, False),
    ],
)
def test_a_new_image_command_or_gpu_count_starts_a_run_and_scaling_does_not(
    changes, new_run, new_pods
):
    before, after = (view(short_job({"spec.replicas": 2} | c)) for c in ({}, changes))
    assert (before.revision != after.revision) is new_run
    assert (before.pod_revision != after.pod_revision) is new_pods


def test_retries_default_to_three_only_where_a_policy_restarts():
    actions = ("RestartPod", "AbortJob")
    jobs = [view(task_job({"spec.tasks[0].policies": [on(1, action)]})) for action in actions]
    assert [job.max_retry for job in jobs] == [3, 0]


def test_the_gang_leaves_out_tasks_that_wait_for_it():
    job = view(task_job({"spec.tasks": [task("a"), task("b", dependsOn={"name": ["a"]})]}))
    assert (job.min_available, Quorum.of(job).size) == (4, 2)


def test_an_init_container_counts_beside_sidecars_but_not_beside_the_others():
    def using(name, gpus, **fields):
        return {"name": name, "resources": {"limits": {"nvidia.com/gpu": gpus}}, **fields}

    init = [using("sidecar", 1, restartPolicy="Always"), using("prepare", 4)]
    job = view(task_job({POD: {"initContainers": init, "containers": [using("main", 2)]}}))
    assert (job.gpus_per_pod, job.gpus) == ({"worker": 5}, 10)
