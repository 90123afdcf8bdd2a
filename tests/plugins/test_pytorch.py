import subprocess

import pytest

from tests.plugins.jobs import Rendered, expand, gpus, mistakes, starting_with, task, variables

WAITING = {"pytorch": ["--wait-master-enabled"]}
SHM = {"name": "gpujob-shm", "mountPath": "/dev/shm"}


def ranks(job):
    tasks = job.manifests.job.tasks.values()
    return [job.env(t.name, index).get("RANK") for t in tasks for index in range(t.replicas)]


def test_a_worker_is_told_where_to_meet_and_who_it_is():
    job = Rendered({"pytorch": [], "svc": ["--inject-hosts-env=false"]})
    assert job.env("worker", 1) == {
        "MASTER_ADDR": "demo-master-0.demo",
        "MASTER_PORT": "23456",
        "WORLD_SIZE": "3",
        "RANK": "2",
        "PET_MASTER_ADDR": "demo-master-0.demo",
        "PET_MASTER_PORT": "23456",
        "PET_NNODES": "3",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "1",
        "NODE_RANK": "2",
        "LOCAL_RANK": "0",
        "LOCAL_WORLD_SIZE": "1",
        "PL_TRAINER_NUM_NODES": "3",
        "LT_NUM_NODES": "3",
        "ACCELERATE_USE_CPU": "true",
    }
    assert job.container("worker")["ports"] == [{"name": "pytorchjob-port", "containerPort": 23456}]


@pytest.mark.torch
def test_torchrun_reads_each_of_its_variables(monkeypatch):
    from torch.distributed.run import parse_args

    job = Rendered({"pytorch": ["--port=5000"]}, replicas=3, gpus=8)
    for name, value in job.env("worker", 2).items():
        monkeypatch.setenv(name, value)
    flags = parse_args(["train.py"])
    assert (flags.nnodes, flags.node_rank, flags.nproc_per_node) == ("3", 2, "8")
    assert (flags.master_addr, flags.master_port) == ("demo-worker-0.demo", 5000)


@pytest.mark.parametrize(
    ("tasks", "master", "expected"),
    [
        pytest.param([task("worker", 3)], "worker", ["0", "1", "2"], id="no-master"),
        pytest.param([task("master", 0), task("worker", 2)], "worker", ["0", "1"], id="none-left"),
        pytest.param([task("master", 2)], "master", ["0", "1"], id="no-worker"),
        pytest.param([task("worker"), task("master")], "master", ["1", "0"], id="master-last"),
        pytest.param(
            [task("master", 2), task("worker", 2)], "master", ["0", "1", "2", "3"], id="T24-masters"
        ),
    ],
)
def test_ranks_are_distinct_and_start_at_the_master(tasks, master, expected):
    job = Rendered({"pytorch": []}, *tasks)
    assert ranks(job) == expected
    env = job.env(master)
    assert (env["MASTER_ADDR"], env["WORLD_SIZE"]) == (f"demo-{master}-0.demo", str(len(expected)))


def test_the_one_pod_of_a_short_form_is_its_own_master():
    assert Rendered({"pytorch": []}, replicas=1).env("worker")["MASTER_ADDR"] == "demo.demo"


def test_roles_can_be_given_to_other_tasks_or_to_one():
    job = Rendered({"pytorch": ["--master=a", "--worker=b"]}, task("a"), task("b", 2))
    assert ranks(job) == ["0", "1", "2"]
    assert ranks(Rendered({"pytorch": ["--master=worker"]}, replicas=2)) == ["0", "1"]


def test_other_tasks_get_no_rank():
    job = Rendered({"pytorch": []}, task("worker", 2), task("board"))
    env = job.env("board")
    assert (env["WORLD_SIZE"], "RANK" in env, starting_with("PET_", env)) == ("2", False, {})


def test_the_users_master_port_is_the_jobs_port():
    own = variables(MASTER_PORT="29500") | {"ports": [{"containerPort": 29500}]}
    job = Rendered(WAITING, task("master", 1, own), task("worker"))
    for name in ("master", "worker"):
        assert (job.env(name)["MASTER_PORT"], job.env(name)["PET_MASTER_PORT"]) == ("29500",) * 2
    assert "29500" in job.pod("worker").init_containers[0]["command"]
    assert len(job.object("NetworkPolicy", "demo")["spec"]["ingress"]) == 1
    assert job.manifests.warnings == []


@pytest.mark.parametrize(
    ("arguments", "master", "worker", "used"),
    [
        (["--port=23456"], "5000", "5000", "23456"),
        (["--port=5000"], "5000", "6000", "5000"),
        ([], "5000", "6000", "23456"),
        ([], "70000", "70000", "23456"),
        ([], "$(PORT)", "$(PORT)", "23456"),
    ],
)
def test_a_master_port_that_cannot_be_used_is_reported(arguments, master, worker, used):
    ports = {"master": master, "worker": worker}
    tasks = (task(name, 1, variables(MASTER_PORT=port)) for name, port in ports.items())
    job = Rendered({"pytorch": arguments}, *tasks)
    assert job.env("worker")["MASTER_PORT"] == used
    assert "replaces your MASTER_PORT in task worker" in job.manifests.warnings[-1].message


def test_a_job_scaled_to_no_ranks_is_no_mistake():
    job = Rendered({"pytorch": []}, task("worker", 0), task("board"))
    assert "MASTER_ADDR" not in job.env("board")


def test_a_job_with_neither_task_is_told_so():
    assert mistakes({"pytorch": []}, task("trainer")) == [
        "spec.plugins.pytorch: the job has no task named master or worker; "
        "rename one, or name it with --worker=trainer"
    ]


def test_rank_zero_may_not_share_its_address():
    (mistake,) = mistakes({"pytorch": []}, task("worker", 2, hostname="fixed"))
    assert "remove hostname" in mistake
    job = Rendered({"pytorch": []}, task("master", hostname="boss"), task("worker"))
    assert job.env("worker")["MASTER_ADDR"] == "boss.demo"


def test_each_container_starts_a_process_for_each_of_its_own_gpus():
    worker = task("worker", 1, gpus(4))
    worker["template"]["spec"]["containers"].append({"name": "b", "image": "i", **gpus("2")})
    job = Rendered({"pytorch": []}, worker)
    counts = [job.env_of(c)["PET_NPROC_PER_NODE"] for c in job.pod("worker").containers]
    assert counts == ["4", "2"]


def test_the_users_torchrun_variables_win_but_not_their_rank():
    own = variables(PET_NPROC_PER_NODE="2", PET_NNODES="1:$(WORLD_SIZE)", RANK="7")
    env = Rendered({"pytorch": []}, task("worker", 3, own)).env("worker", 1)
    assert (env["PET_NPROC_PER_NODE"], env["PET_NNODES"], env["RANK"]) == ("2", "1:3", "1")


@pytest.mark.parametrize(
    ("declared", "added"),
    [
        ({"name": "mine", "containerPort": 23456}, []),
        ({"name": "pytorchjob-port", "containerPort": 1}, [{"containerPort": 23456}]),
        (
            {"containerPort": 23456, "protocol": "UDP"},
            [{"name": "pytorchjob-port", "containerPort": 23456}],
        ),
    ],
)
def test_the_port_clashes_with_none_that_is_declared(declared, added):
    job = Rendered({"pytorch": []}, task("worker", 1, {"ports": [declared]}))
    assert job.container("worker")["ports"] == [declared, *added]


def test_shared_memory_is_backed_by_memory():
    pod = Rendered({"pytorch": []}).pod("worker")
    assert {"name": "gpujob-shm", "emptyDir": {"medium": "Memory"}} in pod.spec["volumes"]
    assert SHM in pod.containers[0]["volumeMounts"]


@pytest.mark.parametrize(
    "worker",
    [
        task("worker", hostIPC=True),
        task(
            "worker",
            container={"volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}]},
            volumes=[{"name": "own", "emptyDir": {}}],
        ),
    ],
    ids=["the-hosts", "its-own"],
)
def test_a_pod_keeps_the_shared_memory_that_it_chose(worker):
    pod = Rendered({"pytorch": []}, worker).pod("worker")
    assert "gpujob-shm" not in [volume["name"] for volume in pod.spec["volumes"]]
    assert SHM not in pod.containers[0]["volumeMounts"]


def test_all_but_rank_zero_can_wait_for_it_last():
    init = [{"name": "setup", "image": "example/image"}]
    job = Rendered(WAITING, task("worker", 2, initContainers=init))
    first, second = (job.pod("worker", index).spec["initContainers"] for index in (0, 1))
    assert [container["name"] for container in first] == ["setup"]
    assert [container["name"] for container in second] == ["setup", "wait-for-master"]
    assert second[1]["image"] == "busybox:1.36.1"


def test_the_users_own_wait_container_stays():
    init = [{"name": "wait-for-master", "image": "mine"}]
    pod = Rendered(WAITING, task("worker", 2, initContainers=init)).pod("worker", 1)
    assert [container["image"] for container in pod.spec["initContainers"]] == ["mine"]


@pytest.mark.parametrize(("refusals", "exit_code", "probes"), [(2, 0, 3), (1000, 1, 151)])
def test_the_wait_ends_with_an_answer_or_at_the_timeout(refusals, exit_code, probes):
    """The script runs against stand-ins, whose clock moves only when it sleeps."""
    stand_ins = f"""
        now=0 probes=0
        date() {{ echo $now; }}
        sleep() {{ now=$((now + $1)); }}
        nc() {{ echo "$@"; probes=$((probes + 1)); [ $probes -gt {refusals} ]; }}
    """
    (waiter,) = Rendered(WAITING).pod("worker").spec["initContainers"]
    shell, flag, script, *arguments = (expand(word, {}) for word in waiter["command"])
    result = subprocess.run(
        [shell, flag, stand_ins + script, *arguments], capture_output=True, text=True
    )
    assert result.returncode == exit_code
    assert result.stdout.splitlines() == ["-z -w 2 demo-master-0.demo 23456"] * probes
    assert ("did not answer within 300 seconds" in result.stderr) == bool(exit_code)
