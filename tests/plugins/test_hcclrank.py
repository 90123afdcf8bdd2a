import pytest

from tests.plugins.jobs import Rendered, task, variables


def rank(job, name, index=0):
    return job.pod(name, index).annotations.get("hccl/rankIndex")


def test_masters_come_before_workers_and_other_tasks_have_no_rank():
    job = Rendered({"hcclrank": []}, task("worker", 2), task("master", 2), task("board"))
    pods = [("master", 0), ("master", 1), ("worker", 0), ("worker", 1), ("board", 0)]
    assert [rank(job, *pod) for pod in pods] == ["0", "1", "2", "3", None]


@pytest.mark.parametrize(
    ("annotations", "variable", "expected"),
    [({"hccl/rankIndex": "9"}, "5", "9"), ({}, "5", "5"), ({}, "0", "0"), ({}, "$(INDEX)", "1")],
)
def test_the_annotation_beats_the_variable_which_beats_the_index(annotations, variable, expected):
    worker = task("worker", 2, variables(RANK=variable))
    worker["template"]["metadata"] = {"annotations": annotations}
    assert rank(Rendered({"hcclrank": []}, worker), "worker", 1) == expected


def test_the_rank_is_always_the_one_that_pytorch_gave():
    job = Rendered({"hcclrank": [], "pytorch": ["--master=boss"]}, task("boss"), task("worker"))
    assert rank(job, "worker") == job.env("worker")["RANK"] == "1"
