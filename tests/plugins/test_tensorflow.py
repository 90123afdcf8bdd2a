import json

from tests.plugins.jobs import Rendered, mistakes, task


def config(job, name, index=0):
    return json.loads(job.env(name, index)["TF_CONFIG"])


def test_the_variable_is_compact_json():
    job = Rendered({"tensorflow": []}, task("worker", 2), task("ps"))
    assert job.env("worker", 1)["TF_CONFIG"] == (
        '{"cluster":{"ps":["demo-ps-0.demo:2222"],'
        '"worker":["demo-worker-0.demo:2222","demo-worker-1.demo:2222"]},'
        '"task":{"type":"worker","index":1}}'
    )
    assert "ports" not in job.container("worker")


def test_roles_are_in_order_and_other_tasks_stay_outside():
    tasks = [task("board"), task("evaluator"), task("boss"), task("worker"), task("ps", 0)]
    job = Rendered({"tensorflow": ["--chief=boss", "--port=5000"]}, *tasks)
    assert list(config(job, "boss")["cluster"].items()) == [
        ("worker", ["demo-worker-0.demo:5000"]),
        ("chief", ["demo-boss-0.demo:5000"]),
        ("evaluator", ["demo-evaluator-0.demo:5000"]),
    ]
    assert config(job, "boss")["task"] == {"type": "chief", "index": 0}
    assert config(job, "board")["task"] == {"type": "board", "index": 0}


def test_a_role_that_is_given_beats_the_tasks_own_name():
    job = Rendered({"tensorflow": ["--worker=ps"]}, task("ps", 2))
    assert list(config(job, "ps")["cluster"]) == ["worker"]


def test_a_job_of_one_pod_is_no_cluster():
    assert "TF_CONFIG" not in Rendered({"tensorflow": []}, task("anything")).env("anything")


def test_a_job_with_no_role_is_told_so():
    (mistake,) = mistakes({"tensorflow": []}, task("trainer", 2))
    assert mistake.endswith("name it with --worker=trainer")


def test_members_may_not_share_an_address():
    (mistake,) = mistakes({"tensorflow": []}, task("worker", 2, hostname="fixed"))
    assert "remove hostname" in mistake


def test_a_cluster_too_large_for_a_variable_is_refused_with_the_limit():
    largest = Rendered({"tensorflow": []}, replicas=4555).env("worker", 4554)["TF_CONFIG"]
    assert 128 * 1024 - 29 < len(f"TF_CONFIG={largest}\0") <= 128 * 1024
    (mistake,) = mistakes({"tensorflow": []}, replicas=4556)
    assert "128 KiB" in mistake
