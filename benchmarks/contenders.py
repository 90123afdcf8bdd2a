"""The ways of getting pods made that are compared."""

import math
import subprocess
import sys
from functools import partial

import msgspec

from benchmarks.arena import Slim, each
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.crd import crd
from gpujob.kube import PODS, Resource
from gpujob.local.linux import die_with_parent
from gpujob.local.programs import ensure_programs
from gpujob.manifests import JobManifests
from tests.support.specs import job_document, on
from tests.support.stage import GPUJOBS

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


def _gpujob(name, pods, on_failure="RestartJob", **metadata):
    tasks = [{"name": "w", "replicas": pods, "template": TEMPLATE}]
    spec = {"tasks": tasks, "policies": [on("PodFailed", on_failure)]}
    return job_document(spec, name, **metadata)


def unchecked_crd():
    definition = crd()
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything
    return definition


class Contender:
    name = ""
    most_rounds = math.inf
    process = None
    definition = staticmethod(crd)
    """Makes the CRD that its control plane starts with."""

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

    def command(self):
        kubeconfig = f"--kubeconfig={self.arena.cluster.kubeconfig}"
        return [sys.executable, "-m", "gpujob", "controller", kubeconfig]

    async def submit(self, namespace, name, pods, on_failure="RestartJob"):
        job = _gpujob(name, pods, on_failure)
        await self.client.create(GPUJOBS, job, namespace=namespace, into=Slim)


class JobController(Contender):
    name = "Job controller"
    flags = ()
    most_rounds = 1  # Its rate limit makes it take minutes, and always the same.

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
    most_rounds = math.inf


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

    def _pod(self, name):
        # Any controller must be able to tell its pods, and their ranks, from others.
        job, _, index = name.rpartition("-w-")
        owner = {"apiVersion": "example.com/v1", "kind": "Job", "name": job, "uid": job}
        labels = {"job": job, "index": index}
        return {"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}} | TEMPLATE

    async def _create(self, namespace, names):
        create = partial(self.client.create, PODS, namespace=namespace, into=Slim)
        await each(names, lambda name: create(self._pod(name)))


class SameRequestsClient(BareClient):
    """Submits the GpuJobs and creates gpujob's own pods, with no watch. This is gpujob's limit."""

    name = "bare client, gpujob's requests"

    def __init__(self, arena):
        super().__init__(arena)
        manifests = JobManifests(msgspec.convert(_gpujob("job", 1, uid="job"), GpuJob))
        self._model = manifests.manifest(manifests.draft("w", 0))

    async def submit(self, namespace, name, pods, on_failure=None):
        await self.client.create(GPUJOBS, _gpujob(name, pods), namespace=namespace, into=Slim)
        await super().submit(namespace, name, pods)

    async def submit_many(self, namespace, jobs, pods):
        create = partial(self.client.create, GPUJOBS, namespace=namespace, into=Slim)
        await each(range(jobs), lambda number: create(_gpujob(f"job-{number}", pods)))
        await super().submit_many(namespace, jobs, pods)

    def _pod(self, name):
        return self._model | {"metadata": self._model["metadata"] | {"name": name}}


class UncheckedClient(SameRequestsClient):
    """The same, with a CRD that has no schema and no rules. No cheaper one could do better."""

    name = "bare client, gpujob's requests unchecked"
    definition = staticmethod(unchecked_crd)
