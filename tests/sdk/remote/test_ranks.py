"""Which pod a rank is, in a job of several tasks."""

import msgspec
import pytest

from gpujob import GpuJob, JobError, RankNotRunning
from gpujob.api.facts.ranks import rank_of, task_and_index
from gpujob.api.job import Job
from gpujob.api.types.status import Failure
from gpujob.sdk.logs.lines import Source
from gpujob.sdk.logs.pods import ContainerState, LoggingContainer, LoggingPod
from gpujob.sdk.remote.ranks import choose, ranks_of

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "any"}]}}
TASKS = [
    {"name": "worker", "replicas": 2, "template": TEMPLATE},
    {"name": "master", "replicas": 1, "template": TEMPLATE},
]

BY_INDEX = {"worker-0": 0, "worker-1": 1, "master-0": 0}
BY_PLUGIN = {"worker-0": 1, "worker-1": 2, "master-0": 0}


def pod(name, rank):
    task, index = name.split("-")
    container = LoggingContainer(
        "main", Source("job", name, task, int(index), rank, 0), ContainerState(0, False)
    )
    return LoggingPod("default", name, name, "1", (), None, (container,))


def job_with(*plugins, tasks=TASKS):
    spec = {"tasks": tasks, "plugins": {name: [] for name in plugins}}
    return msgspec.convert({"metadata": {"name": "job"}, "spec": spec}, GpuJob)


def chosen(running, number, task=None, plugin="pytorch"):
    job = job_with("svc" if running is BY_INDEX else plugin)
    ranks = ranks_of(job, [pod(*each) for each in running.items()], task, None)
    return choose(job, ranks, number, task, None).pod


@pytest.mark.parametrize(
    ("running", "number", "task", "expected"),
    [
        (BY_INDEX, None, None, "worker-0"),
        (BY_INDEX, None, "master", "master-0"),
        (BY_PLUGIN, None, None, "master-0"),
        (BY_PLUGIN, 2, None, "worker-1"),
        (BY_PLUGIN, None, "worker", "worker-0"),
        ({"worker-1": 2, "master-0": 0}, 0, None, "master-0"),
        ({"master-0": 0}, 0, None, "master-0"),
    ],
)
def test_a_rank_and_a_task_lead_to_their_pod_and_the_default_is_the_first(
    running, number, task, expected
):
    assert chosen(running, number, task) == expected


@pytest.mark.parametrize(
    ("running", "number", "task"),
    [
        ({"worker-0": 1}, 0, None),
        ({"worker-1": 2}, None, "worker"),
        ({}, 2, None),
    ],
)
def test_no_other_pod_stands_in_for_one_that_has_not_started(running, number, task):
    with pytest.raises(RankNotRunning):
        chosen(running, number, task)


def test_a_task_has_only_its_own_ranks():
    with pytest.raises(JobError, match="the task worker has no rank 0, only 1 to 2"):
        chosen(BY_PLUGIN, 0, "worker")


def test_where_ranks_are_indexes_the_first_task_keeps_rank_0_before_it_starts():
    with pytest.raises(RankNotRunning):
        chosen({"master-0": 0, "worker-1": 1}, 0, plugin="svc")


@pytest.mark.parametrize(
    ("job", "rank"),
    [
        (job_with("pytorch"), 8),
        (job_with("someone-elses"), 8),
        (job_with(), 1),
        (job_with("svc"), 1),
        (job_with("svc", tasks=TASKS[:1]), 1),
    ],
)
def test_a_rank_variable_counts_only_where_a_plugin_numbers_the_pods(job, rank):
    assert rank_of(Job(job), 1, {"RANK": "8"}) == rank


@pytest.mark.parametrize(
    ("pod", "held", "place"),
    [
        ("job-master-0", {}, ("master", 0)),
        ("other-master-0", {}, None),
        ("job-master-0", {"task": "worker", "index": 1}, ("worker", 1)),
    ],
)
def test_a_failure_gives_the_task_and_index_that_its_pod_held(pod, held, place):
    assert task_and_index(Job(job_with()), Failure(0, "Error", None, pod, **held)) == place
