"""Runs Volcano from a built checkout on a local cluster, with our controller serving its Jobs."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from gpujob.local import LocalCluster
from tests.gang.stand_ins import install
from tests.support.cluster import Cluster

CHECKOUT = Path(os.environ.get("GPUJOB_VOLCANO", "")).resolve()
BIN = CHECKOUT / "bin"
needs_volcano = pytest.mark.skipif(
    not os.environ.get("GPUJOB_VOLCANO"), reason="set GPUJOB_VOLCANO to a built checkout of Volcano"
)

_USER = "volcano-controllers"
_ALL_BUT_JOBS = ["", "apps", "scheduling.k8s.io", "scheduling.volcano.sh", "bus.volcano.sh"]


@contextmanager
def cluster_with_volcano(folder):
    """2 nodes, each with 2 counted GPUs. The cluster's own controller serves GpuJobs."""
    with ExitStack() as stack:
        local = stack.enter_context(LocalCluster(nodes=2, gpus_per_node=2, workdir=folder))
        cluster = Cluster(local.kubeconfig, folder)

        def start(name, *command):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            # Whatever its flags say, Volcano's scheduler also makes a client from this variable.
            env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
            process = stack.enter_context(subprocess.Popen(command, env=env, stderr=log))
            stack.callback(process.kill)

        cluster.kubectl("create", "-f", CHECKOUT / "config/crd/bases")
        settings = CHECKOUT / "installer/helm/chart/volcano/config/volcano-scheduler-ci.conf"
        admin = f"--kubeconfig={cluster.kubeconfig}"
        start("queues", BIN / "vc-controller-manager", f"--kubeconfig={_blind_to_jobs(cluster)}")
        start("scheduler", BIN / "vc-scheduler", admin, f"--scheduler-conf={settings}")
        ours = [sys.executable, "-m", "gpujob", "controller", "--kinds=volcano", "--keep-trying"]
        start("gpujob", *ours, admin)
        cluster.kubectl("wait", "queue/default", "--for=create", "--timeout=3m")
        cluster.kubectl(
            "wait", "queue/default", "--for=jsonpath={.status.state}=Open", "--timeout=3m"
        )
        yield cluster


def _blind_to_jobs(cluster):
    """A kubeconfig that keeps Volcano's job controller from starting: it cannot list its jobs."""
    header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": _USER}}
    rules = [{"apiGroups": _ALL_BUT_JOBS, "resources": ["*"], "verbs": ["*"]}]
    install(cluster, header | {"kind": "ClusterRole", "rules": rules})
    cluster.kubectl(
        "create", "clusterrolebinding", _USER, f"--clusterrole={_USER}", f"--user={_USER}"
    )
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = _USER
    path = cluster.kubeconfig.with_name(_USER)
    path.write_text(json.dumps(config))
    return path
