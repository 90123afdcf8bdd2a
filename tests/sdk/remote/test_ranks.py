"""Which pod a rank is, in a job of several tasks."""

import msgspec
import pytest

from gpujob import GpuJob, JobError, RankNotRunning
from gpujob.sdk.logs.lines import Source
from gpujob.sdk.logs.pods import Container, LoggingPod, Progress
from gpujob.sdk.remote.ranks import choose, ranks_of

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "any"}]}}
TASKS = [
    {"name": "worker", "replicas": 2, "template": TEMPLATE},
    {"name": "master", "replicas": 1, "template": TEMPLATE},
]
JOB = msgspec.convert({"metadata": {"name": "job"}, "spec": {"tasks": TASKS}}, GpuJob)

BY_INDEX = {"worker-0": 0, "worker-1": 1, "master-0": 0}
BY_PLUGIN = {"worker-0": 1, "worker-1": 2, "master-0": 0}


def pod(name, rank):
    task, index = name.split("-")
    container = Container(
        "main", Source("job", name, task, int(index), rank, 0), Progress(0, False)
    )
    return LoggingPod("default", name, name, "1", (), None, (container,))


def chosen(running, number, task=None):
    ranks = ranks_of(JOB, [pod(*each) for each in running.items()], task, None)
    return choose(JOB, ranks, number, task, None).pod


@pytest.mark.parametrize(
    ("running", "number", "task", "expected"),
    [
        (BY_INDEX, None, None, "worker-0"),
        (BY_INDEX, None, "master", "master-0"),
        (BY_PLUGIN, None, None, "master-0"),
        (BY_PLUGIN, 2, None, "worker-1"),
        (BY_PLUGIN, None, "worker", "worker-0"),
        ({"worker-1": 2, "master-0": 0}, 0, None, "master-0"),
    ],
)
def test_the_rank_is_found(running, number, task, expected):
    assert chosen(running, number, task) == expected


@pytest.mark.parametrize(
    ("running", "number", "task"),
    [
        ({"master-0": 0, "worker-1": 1}, 0, None),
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
