"""The commands of docs/clusters.md. test_kueue_real.py says what Kueue's variable must name."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gpujob.kube import PODS
from tests.support.cluster import Cluster
from tests.support.commands import PATIENCE, User, code_blocks, environment, eventually
from tests.support.stage import eventually as soon
from tests.support.stage import install_crd, open_stage

pytestmark = pytest.mark.slow

LAPTOP = code_blocks("getting-started.md", "sh")[0]
DOCTOR, CLUSTER, MOVE, MAKE_QUEUE, QUEUED = code_blocks("clusters.md", "sh")
KUEUE_KUBECONFIG = os.environ.get("GPUJOB_KUEUE_KUBECONFIG")


def shell(user, text):
    result = subprocess.run(
        ["bash", "-ec", text],
        env=environment(user.kubeconfig),
        cwd=user.folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def restricted_user(cluster, folder):
    user = User(cluster, folder)
    user.kubectl("label", "ns", user.namespace, "pod-security.kubernetes.io/enforce=restricted")
    return user


def test_one_job_runs_on_a_laptop_and_in_a_restricted_namespace(local_cluster):
    flags = "--node-selector pool=h100 --service-account me --runtime-class nvidia --queue a"
    flags += " --priority-class high --workdir /app --stall-timeout 1h --label team=a"
    user = restricted_user(local_cluster, local_cluster.workdir)
    with user:
        assert "[worker-1] rank 1 of 2" in shell(user, LAPTOP)
        assert "--run-as-user 1000" in " ".join(shell(user, DOCTOR).split())
        assert "[worker-1] rank 1 of 2" in shell(user, CLUSTER)
        assert "rank 1 of 2" in shell(user, CLUSTER.replace("run ", f"run --local {flags} ", 1))


def test_a_job_moves_and_one_with_a_queue_that_nothing_serves_is_told(local_cluster, tmp_path):
    with restricted_user(local_cluster, tmp_path) as user:
        shell(user, MOVE)

        def pods():
            return json.loads(user.kubectl("get", "pods", "-o=json").stdout)["items"]

        [pod] = eventually(pods)
        assert pod["spec"]["nodeSelector"] == {"pool": "h100"}
        user.status("long", gpus=2)

        shell(user, QUEUED)
        assert eventually(lambda: "spec.queue" in str(user.job("queued").get("status")))


@pytest.mark.skipif(
    not KUEUE_KUBECONFIG, reason="set GPUJOB_KUEUE_KUBECONFIG, as for Kueue's tests"
)
async def test_a_real_kueue_admits_the_job(tmp_path):
    cluster = Cluster(Path(KUEUE_KUBECONFIG))
    install_crd(cluster)
    user = restricted_user(cluster, tmp_path)
    name = user.namespace  # Two of the objects are the whole cluster's.
    try:
        shell(user, (MAKE_QUEUE + QUEUED).replace("research", name))
        async with open_stage(cluster, name, tmp_path) as stage:
            await stage.start_controller(gang="none")

            async def admitted():
                pods = (await stage.all(PODS)).values()
                taken = [p for p in pods if "kueue.x-k8s.io/managed" in p["metadata"]["labels"]]
                return sum(not pod["spec"].get("schedulingGates") for pod in taken) == 2

            assert await soon(admitted)
            await stage.edit("queued", suspend=True)
            await stage.pods(0)
    finally:
        shared = (f"clusterqueue/{name}", f"resourceflavor/{name}")
        cluster.kubectl("delete", f"ns/{name}", *shared, "--wait=false", "--ignore-not-found")
