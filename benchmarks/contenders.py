"""Four ways to get the same pods made."""

import subprocess
import sys

from benchmarks.arena import Slim, each
from gpujob.kube import PODS, Resource
from gpujob.local.linux import die_with_parent
from gpujob.local.programs import ensure_programs
from tests.support.specs import job_document, on
from tests.support.stage import GPUJOBS, install_crd

BATCH_JOBS = Resource("batch/v1", "Job", "jobs")
TEMPLATE = {
    "spec": {
        "restartPolicy": "Never",
        "containers": [
            {
                "name": "main",
                "image": "example/trainer:1",
                "command": ["torchrun", "train.py", "--epochs=90"],
                "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
                "resources": {"limits": {"nvidia.com/gpu": "8", "cpu": "64", "memory": "512Gi"}},
            }
        ],
    }
}


class Contender:
    name = ""
    process = None

    def __init__(self, arena):
        self.arena, self.client = arena, arena.client

    def command(self):
        return None

    def start(self):
        if command := self.command():
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.process = subprocess.Popen(command, preexec_fn=die_with_parent, **quiet)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    async def submit_many(self, namespace, jobs, pods):
        await each(range(jobs), lambda number: self.submit(namespace, f"job-{number}", pods))

    async def fail_one(self, namespace, names):
        await self.arena.set_phase(namespace, names[0], "Failed")


class Gpujob(Contender):
    name = "gpujob"

    def __init__(self, arena):
        super().__init__(arena)
        install_crd(arena.cluster)

    def command(self):
        kubeconfig = f"--kubeconfig={self.arena.cluster.kubeconfig}"
        return [sys.executable, "-m", "gpujob", "controller", kubeconfig]

    async def submit(self, namespace, name, pods, on_failure="RestartJob"):
        tasks = [{"name": "w", "replicas": pods, "template": TEMPLATE}]
        job = job_document({"tasks": tasks, "policies": [on("PodFailed", on_failure)]}, name)
        await self.client.create(GPUJOBS, job, namespace=namespace, into=Slim)


class JobController(Contender):
    name = "Job controller"
    flags = ()

    def command(self):
        return [
            ensure_programs().path("kube-controller-manager"),
            f"--kubeconfig={self.arena.cluster.kubeconfig}",
            "--controllers=job-controller",
            "--leader-elect=false",
            "--secure-port=0",
            *self.flags,
        ]

    async def submit(self, namespace, name, pods, on_failure=None):
        """It replaces a failed pod, and has no way to restart a gang."""
        spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
        job = {"metadata": {"name": name}, "spec": spec | {"template": TEMPLATE}}
        await self.client.create(BATCH_JOBS, job, namespace=namespace, into=Slim)


class TunedJobController(JobController):
    name = "Job controller, tuned"
    flags = ("--kube-api-qps=100000", "--kube-api-burst=100000")


class BareClient(Contender):
    """Makes only the pod calls, and is told of a failure for nothing. This is the limit."""

    name = "bare client"

    async def submit(self, namespace, name, pods, on_failure=None):
        await self._create(namespace, (f"{name}-w-{index}" for index in range(pods)))

    async def submit_many(self, namespace, jobs, pods):
        await self._create(namespace, (f"job-{j}-w-{i}" for j in range(jobs) for i in range(pods)))

    async def fail_one(self, namespace, names):
        await super().fail_one(namespace, names)
        await each(
            names, lambda name: self.client.delete(PODS, name, namespace=namespace, into=Slim)
        )
        await self._create(namespace, names)

    async def _create(self, namespace, names):
        def create(name):
            # Any controller must be able to tell its pods, and their ranks, from others.
            job, _, index = name.rpartition("-w-")
            owner = {"apiVersion": "example.com/v1", "kind": "Job", "name": job, "uid": job}
            metadata = {
                "name": name,
                "labels": {"job": job, "index": index},
                "ownerReferences": [owner],
            }
            pod = {"metadata": metadata, **TEMPLATE}
            return self.client.create(PODS, pod, namespace=namespace, into=Slim)

        await each(names, create)
