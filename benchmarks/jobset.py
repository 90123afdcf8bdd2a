"""The training of `goodput.py` as a JobSet, which JobSet's real controller restarts.

The local cluster runs Kubernetes' Job controller and garbage collector with no rate limit.
"""

import asyncio

from benchmarks.training import PYTHON, START_SECONDS, Training
from gpujob.kube import Resource, connect
from gpujob.local import LocalCluster
from tests.convert.real_jobset import jobset_controller
from tests.support.cluster import Cluster

JOBSETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
RANKS, PATIENCE_SECONDS = 2, 120
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def jobset(name):
    env = [
        {"name": "MASTER_ADDR", "value": f"{name}-worker-0-0.{name}"},
        {"name": "MASTER_PORT", "value": "23456"},
        {"name": "WORLD_SIZE", "value": str(RANKS)},
        {"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": _INDEX}}},
    ]
    main = {"name": "main", "image": "example/image:1", "command": [*PYTHON, name], "env": env}
    pod = {"spec": {"restartPolicy": "Never", "containers": [main]}}
    job = {"parallelism": RANKS, "completions": RANKS, "backoffLimit": 0, "template": pod}
    spec = {
        "failurePolicy": {"maxRestarts": 99},
        "replicatedJobs": [{"name": "worker", "template": {"spec": job}}],
    }
    header = {"apiVersion": JOBSETS.api_version, "kind": JOBSETS.kind}
    return header | {"metadata": {"name": name}, "spec": spec}


async def recoveries(faults, folder):
    """Yields the seconds from each crash to the next step. `folder` holds the training's script."""
    training = Training(folder / "jobset")
    with (
        LocalCluster(workdir=folder) as local,
        jobset_controller(Cluster(local.kubeconfig, folder), folder),
    ):
        async with connect(kubeconfig=local.kubeconfig) as client:
            await client.create(JOBSETS, jobset(training.folder.name), namespace="default")
        await training.first_step_born_after(0, START_SECONDS)
        for _ in range(faults):
            await asyncio.sleep(1)
            yield await training.recovery(PATIENCE_SECONDS)
