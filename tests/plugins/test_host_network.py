"""On the host's network, a pod claims a port if it listens there, and only then."""

import json

import pytest

from tests.plugins.jobs import Rendered, task

SSHD = {"command": ["sh", "-c", "/usr/sbin/sshd -p 2222; mpirun train"]}


@pytest.mark.parametrize(
    ("plugin", "tasks", "claims"),
    [
        ("pytorch", [("worker", 3), ("board", 1)], {"worker-0": [23456]}),
        ("jax", [("worker", 3)], {"worker-0": [1234]}),
        ("ray", [("head", 1), ("worker", 1)], {"head-0": [6379, 8265, 10001]}),
        ("mpi", [("master", 1), ("worker", 2)], {"worker-0": [22], "worker-1": [22]}),
        ("mpi", [("master", 1, SSHD), ("worker", 1)], {"master-0": [22], "worker-0": [22]}),
        (
            "tensorflow",
            [("ps", 1), ("worker", 1), ("evaluator", 1), ("board", 1)],
            {"ps-0": [2222], "worker-0": [2222]},
        ),
    ],
)
def test_only_a_pod_that_listens_claims_a_port_of_the_node(
    plugin, tasks, claims, control_plane, namespace
):
    job = Rendered({plugin: []}, *(task(*given, hostNetwork=True) for given in tasks))
    pods = [found for found in job.manifests.render() if found["kind"] == "Pod"]
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    flags = ["--dry-run=server", "-n", namespace, "-o", "jsonpath={@}{'\\n'}"]
    stored = control_plane.kubectl("create", "-f-", *flags, stdin=document).stdout
    found = {
        pod["metadata"]["name"].removeprefix("demo-"): [port["hostPort"] for port in ports]
        for pod in map(json.loads, stored.splitlines())
        if (ports := pod["spec"]["containers"][0].get("ports"))
    }
    assert found == claims
