"""A first tour with nothing but kubectl, on a cluster that has one GPU."""

import json
import subprocess

import pytest

from gpujob import LocalCluster
from tests.support.cluster import Cluster
from tests.support.commands import Running, documents, eventually, script

pytestmark = pytest.mark.slow

UNTIL_DONE = "until [ -e done ]; do sleep 0.1; done"
SMOKE_TEST = script(f"echo hello from the job; {UNTIL_DONE}", "smoke-test")
TRAIN = script(UNTIL_DONE, "train", gpus=1)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with LocalCluster(gpus_per_node=1, workdir=tmp_path) as local:
        yield Cluster(local.kubeconfig, tmp_path)


@pytest.fixture
def table(cluster):
    """The rows of `kubectl get gj --watch`."""
    cluster.kubectl("apply", "-f-", stdin=documents(script("true", "marker", suspend=True)))
    command = cluster.kubectl_command("get", "gj", "--watch")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    rows = Running(process)
    rows.expect("marker")  # From here on, it misses no change.
    yield rows
    process.kill()
    process.wait()


def phases(table, name):
    def so_far():
        rows = [line.split() for line in table.lines]
        return [row[2] for row in rows if row[0] == name and len(row) > 3]

    while "Succeeded" not in so_far():
        table.expect(name)
    return list(dict.fromkeys(so_far()))


def test_kubectl_alone_runs_edits_and_deletes_jobs(cluster, table):
    def get(*what):
        return json.loads(cluster.kubectl("get", *what, "-o=json").stdout)

    # Both jobs go Pending, Running, Succeeded, and the pod has the job's name.
    cluster.kubectl("apply", "-f-", stdin=documents(SMOKE_TEST, TRAIN))
    assert table.lines[0].split()[:3] == ["NAME", "GPUS", "PHASE"]
    cluster.kubectl(
        "wait",
        "gj/train",
        "gj/smoke-test",
        "--for=jsonpath={.status.phase}=Running",
        "--timeout=2m",
    )
    (cluster.workdir / "done").touch()
    assert phases(table, "train") == ["Pending", "Running", "Succeeded"]
    assert phases(table, "smoke-test") == ["Pending", "Running", "Succeeded"]
    assert cluster.kubectl("logs", "smoke-test").stdout == "hello from the job\n"

    # The finished job asks for more GPUs than there are.
    first_pod = get("pod", "train")
    larger = TRAIN | {"spec": TRAIN["spec"] | {"gpus": 2}}
    cluster.kubectl("apply", "-f-", stdin=documents(larger))
    eventually(lambda: "Insufficient nvidia.com/gpu" in get("gj", "train")["status"]["message"])
    job, pod = get("gj", "train"), get("pod", "train")
    assert (job["status"]["phase"], job["status"]["gpus"]) == ("Pending", 2)
    assert job["status"]["observedGeneration"] == job["metadata"]["generation"] == 2
    assert pod["metadata"]["uid"] != first_pod["metadata"]["uid"]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}

    # The API server refuses nonsense, and a job's pods go with it.
    negative = documents(script("true", "negative", gpus=-1))
    refused = cluster.kubectl("apply", "-f-", stdin=negative, check=False)
    assert refused.returncode == 1
    assert "spec.gpus: Invalid value: -1" in refused.stderr
    cluster.kubectl("delete", "gj", "smoke-test", "train")
    eventually(lambda: get("pods")["items"] == [])
