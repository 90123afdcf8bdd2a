"""Claimed GPUs and a fabric on the local cluster: the real scheduler, and made-up devices."""

import asyncio
import json
import tomllib

import pytest

from gpujob.kube import NODES, connect
from tests.support.commands import documents, eventually
from tests.support.devices import device_class, request, resource_slice, template

LOCAL_NODES = ("local-0", "local-1")
SAY_PROCESSES = ("sh", "-c", 'echo "processes: $PET_NPROC_PER_NODE"; exec sleep 600')


def words(text):
    return " ".join(text.split())


@pytest.fixture
def claimed_gpus(local_cluster):
    """Each node has 8 GPUs for claims."""
    objects = documents(device_class(), *(resource_slice(name, 8) for name in LOCAL_NODES))
    local_cluster.kubectl("create", "-f-", stdin=objects)
    yield
    local_cluster.kubectl("delete", "-f-", stdin=objects)


@pytest.fixture
def efa(local_cluster):
    async def offer(amount):
        devices = {"vpc.amazonaws.com/efa": amount}
        status = {"status": {"capacity": devices, "allocatable": devices}}
        async with connect(kubeconfig=local_cluster.kubeconfig) as client:
            for name in LOCAL_NODES:
                await client.patch(NODES, name, status, subresource="status")

    asyncio.run(offer("4"))
    yield
    asyncio.run(offer(None))


def test_claimed_gpus_count_for_processes_fit_and_every_report(claimed_gpus, user):
    def run(name, replicas, claim):
        flags = f"--name {name} --replicas {replicas} --gpu-claim {claim} --plugin pytorch"
        ran = user.gpujob("run", "-d", "--image=i", *flags.split(), "--", *SAY_PROCESSES)
        assert ran.exit_code == 0, ran.stderr
        return words(ran.stderr)

    def why(name, expected):
        def explained():
            return expected in (said := words(user.gpujob("why", name).stdout)) and said

        return eventually(explained)

    assert "ResourceClaimTemplate six does not exist" in run("train", 2, "six")
    why("train", "The ResourceClaimTemplate six does not exist")
    user.create(template("six", request(6)))
    assert user.status("train", phase="Running")["gpus"] == 12
    eventually(lambda: user.gpujob("logs", "train").stdout.count("processes: 6") == 2)

    user.create(template("nine", request(9)))
    run("second", 1, "six")
    run("wide", 1, "nine")
    assert "Free 4 of 16" in (said := why("second", "Not enough GPUs"))
    assert "train: 12 GPUs" in said
    why("wide", "No node is large enough")
    nodes = json.loads(user.gpujob("top", "-o", "json").stdout)["nodes"]
    assert [(node["gpus"], node["holders"]) for node in nodes] == [(8, {"train": 6})] * 2
    said = words(user.gpujob("doctor").stdout)
    assert "16 GPUs: 2 nodes of 8" in said
    assert "nine (9) and six (6)" in said

    # The job's time counts even if its template goes first.
    user.kubectl("delete", "resourceclaimtemplate", "six")
    user.gpujob("terminate", "train")
    ended = user.status("train", phase="Terminated")
    assert ended["gpus"] == 12
    assert ended["gpuSeconds"]["total"] > 0


def test_doctors_lines_put_a_job_on_the_fabric_and_run_says_when_they_are_missing(
    efa, user, monkeypatch
):
    def run(*flags):
        ran = user.gpujob("run", "-d", "--image=i", "--gpus=1", *flags, "true")
        assert ran.exit_code == 0, ran.stderr
        return words(ran.stderr)

    monkeypatch.chdir(user.folder)
    assert "RDMA" not in run()
    assert "pass --resource vpc.amazonaws.com/efa=2 --capability IPC_LOCK" in run("--replicas=2")

    _, heading, lines = user.gpujob("doctor").stdout.partition("[tool.gpujob]")
    assert tomllib.loads(lines).keys() == {"resource", "capability"}
    (user.folder / "pyproject.toml").write_text(heading + lines)
    assert "RDMA" not in run("--replicas=2", "--name=job", "--annotation=team=a", "--ttl=1h")
    user.status(phase="Succeeded")
    pod = json.loads(user.kubectl("get", "pod", "job-worker-1", "-o=json").stdout)
    [container] = pod["spec"]["containers"]
    assert container["resources"]["requests"]["vpc.amazonaws.com/efa"] == "4"
    assert container["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    assert pod["metadata"]["annotations"]["team"] == "a"
