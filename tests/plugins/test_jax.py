from tests.plugins.jobs import Rendered, mistakes, starting_with, task


def test_worker_zero_coordinates_a_short_form():
    job = Rendered({"jax": []}, replicas=3)
    assert starting_with("JAX_", job.env("worker", 2)) == {
        "JAX_COORDINATOR_ADDRESS": "demo-worker-0.demo:1234",
        "JAX_NUM_PROCESSES": "3",
        "JAX_PROCESS_ID": "2",
    }
    assert job.container("worker", 0)["ports"] == [{"name": "jaxjob-port", "containerPort": 1234}]


def test_a_master_comes_first_and_other_tasks_stay_out():
    job = Rendered({"jax": ["--port=9"]}, task("board"), task("worker"), task("master"))
    assert starting_with("JAX_", job.env("worker")) == {
        "JAX_COORDINATOR_ADDRESS": "demo-master-0.demo:9",
        "JAX_NUM_PROCESSES": "2",
        "JAX_PROCESS_ID": "1",
    }
    assert starting_with("JAX_", job.env("board")) == {}


def test_a_job_with_neither_task_is_told_so():
    (mistake,) = mistakes({"jax": []}, task("trainer"))
    assert "no task named master or worker" in mistake
