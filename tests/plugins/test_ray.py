from base64 import b64decode

import pytest

from tests.plugins.jobs import Rendered, mistakes, task, variables, warnings

CLUSTER = [task("head"), task("worker", 2)]


def test_the_head_and_the_workers_start_ray():
    job = Rendered({"ray": []}, *CLUSTER)
    assert job.container("head")["command"] == [
        "sh",
        "-c",
        "ray start --head --block --dashboard-host=0.0.0.0 --port=6379 --dashboard-port=8265 "
        "--ray-client-server-port=10001",
    ]
    assert job.container("head")["ports"] == [
        {"name": "gcs", "containerPort": 6379},
        {"name": "dashboard", "containerPort": 8265},
        {"name": "client-server", "containerPort": 10001},
    ]
    start = "ray start --block --address=demo-head-0.demo:6379"
    assert job.container("worker", 1)["command"] == ["sh", "-c", start]


def test_only_the_named_containers_change():
    pool = task("pool", 1, {"command": ["sidecar"]})
    pool["template"]["spec"]["containers"].append({"name": "main", "image": "example/image"})
    arguments = ["--head=boss", "--headContainer=boss", "--worker=pool", "--workerContainer=main"]
    job = Rendered({"ray": [*arguments, "--port=7000"]}, task("boss"), pool, task("driver"))
    assert [container["command"][-1] for container in job.pod("pool").containers] == [
        "sidecar",
        "ray start --block --address=demo-boss-0.demo:7000",
    ]
    assert "command" not in job.container("driver")


@pytest.mark.parametrize(
    "own",
    [
        {"command": ["ray", "start", "--head", "--block", "--num-cpus=0"]},
        {"command": ["bash", "-lc", "--"], "args": ["ulimit -n 65536; ray start --head --block"]},
    ],
)
def test_a_command_that_starts_ray_is_left_alone(own):
    job = Rendered({"ray": []}, task("head", 1, own))
    assert own.items() <= job.container("head").items()
    assert job.manifests.warnings == []


def test_any_other_command_runs_once_ray_has_started():
    worker = task("worker", 1, {"command": ["python", "a b; c"], "args": ["-x"]})
    container = Rendered({"ray": []}, task("head"), worker).container("worker")
    start = 'ray start --address=demo-head-0.demo:6379 && exec "$@"'
    assert container["command"] == ["sh", "-c", start, "sh", "python", "a b; c"]
    assert container["args"] == ["-x"]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ({"args": ["serve"]}, "its args are not used"),
        ({"command": ["./start.sh"]}, "must start Ray itself: `ray start --head --block"),
    ],
)
def test_a_command_that_may_not_do_as_meant_is_reported(own, words):
    (warning,) = warnings({"ray": []}, task("head", 1, own))
    assert words in warning


def test_every_task_shares_a_token_that_only_the_secret_holds():
    job = Rendered({"ray": []}, *CLUSTER, task("driver"))
    source = {"secretKeyRef": {"name": "demo-ray", "key": "token"}}
    for name in ("head", "worker", "driver"):
        assert {"name": "RAY_AUTH_TOKEN", "valueFrom": source} in job.container(name)["env"]
    secret = job.side("Secret", "demo-ray")
    assert "data" not in secret.manifest
    first, second = (b64decode(secret.generate()["token"]) for _ in range(2))
    assert len(first) == 64
    assert first != second


@pytest.mark.parametrize("name", ["RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"])
def test_a_job_that_brings_a_token_gets_no_other(name):
    job = Rendered({"ray": []}, task("head", 1, variables(**{name: "mine"})), task("worker"))
    assert "Secret" not in job.kinds()
    assert job.env("head")[name] == "mine"
    assert "RAY_AUTH_TOKEN" not in job.env("worker")


def test_the_service_finds_ports_declared_under_other_names():
    declared = [{"name": "redis", "containerPort": 6379}, {"name": "dashboard", "containerPort": 1}]
    job = Rendered({"ray": []}, task("head", 1, {"ports": declared}))
    spec = job.object("Service", "demo-head-svc")["spec"]
    assert spec["selector"].items() <= job.pod("head").labels.items()
    assert spec["selector"]["gpucloud.dev/task"] == "head"
    assert {port["name"]: (port["port"], port["targetPort"]) for port in spec["ports"]} == {
        "gcs": (6379, 6379),
        "dashboard": (8265, 8265),
        "client-server": (10001, 10001),
    }


@pytest.mark.parametrize(
    ("svc", "opened"), [([], []), (["--open-port=8000", "--open-port=10001"], [8000, 10001])]
)
def test_the_namespace_reaches_the_ports_that_run_code_only_if_they_are_opened(svc, opened):
    head = task("head", 1, {"ports": [{"containerPort": 6379}]})
    job = Rendered({"ray": ["--dashboardPort=8000"], "svc": svc}, head)
    _, *from_namespace = job.object("NetworkPolicy", "demo")["spec"]["ingress"]
    assert [port["port"] for rule in from_namespace for port in rule["ports"]] == opened


def test_ray_demands_the_token_unless_the_job_chooses_a_mode():
    mode = {"name": "RAY_AUTH_MODE", "value": "token"}
    assert mode in Rendered({"ray": []}, *CLUSTER).container("worker")["env"]
    head = task("head", 1, variables(RAY_AUTH_MODE="disabled"))
    assert mode not in Rendered({"ray": []}, head, task("worker")).container("worker")["env"]


@pytest.mark.parametrize(
    ("arguments", "tasks", "words"),
    [
        ([], [task("worker")], "Ray needs a task named head"),
        ([], [task("head", 2)], "task head has 2 replicas"),
        (["--headContainer=haed"], CLUSTER, "no container 'haed'; did you mean head?"),
        (["--worker=pool"], [task("head"), task("pool")], "one of pool with --workerContainer"),
        (["--clientPort=8265"], CLUSTER, "must differ"),
    ],
)
def test_a_cluster_that_could_not_form_is_refused(arguments, tasks, words):
    (mistake,) = mistakes({"ray": arguments}, *tasks)
    assert words in mistake


def test_a_name_too_long_for_the_service_is_refused_with_the_limit():
    (mistake,) = mistakes({"ray": []}, task("head"), name="n" * 55)
    assert "at most 54 characters" in mistake
