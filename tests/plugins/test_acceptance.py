"""What the plugins produce is valid by Kubernetes' schemas, and to a real API server."""

import json
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from gpujob.api.validation.document import parse_job
from gpujob.manifests import JobManifests
from tests.plugins.jobs import gpus, manifests, task

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["env", "svc", "ssh", "pytorch", "tensorflow", "mpi", "ray", "jax", "hcclrank"]
EVERY_PLUGIN = {name: [] for name in NAMES} | {"pytorch": ["--wait-master-enabled"]}


def crowded(name, **pod_spec):
    """With an init container, a second container, and ports under the plugins' own names."""
    taken = ["pytorchjob-port", "mpijob-port", "gcs"]
    ports = [{"name": port, "containerPort": 9000 + n} for n, port in enumerate(taken)]
    init = [{"name": "setup", "image": "example/image"}]
    result = task(name, 1, {"ports": ports, **gpus(2)}, initContainers=init, **pod_spec)
    result["template"]["spec"]["containers"].append({"name": "second", "image": "example/image"})
    return result


def example(name):
    return JobManifests(parse_job(yaml.safe_load((EXAMPLES / name / "job.yaml").read_text())))


ROLES = ["master", "head", "worker"]
JOBS = {
    "every-plugin": lambda: manifests(EVERY_PLUGIN, *map(crowded, ROLES)),
    "host-network": lambda: manifests(EVERY_PLUGIN, *(crowded(r, hostNetwork=True) for r in ROLES)),
    "own-keys": lambda: manifests({"mpi": [], "ssh": ["--ssh-secret=mine"]}),
    "longest-name": lambda: manifests({"pytorch": [], "ssh": []}, name="n" * 63, replicas=1),
    "longest-ray-name": lambda: manifests({"ray": []}, task("head"), name="n" * 54),
    "longest-mpi-name": lambda: manifests(
        {"mpi": ["--master=m", "--worker=w"]}, task("m"), task("w"), name="n" * 59
    ),
    "dotted-name": lambda: manifests({"ssh": []}, name="1." + "n" * 56 + ".rest", replicas=1),
    **{
        f"example-{name}": lambda name=name: example(name)
        for name in ("torchrun", "tensorflow", "mpi", "ray", "jax", "huggingface", "lightning")
    },
}


@pytest.fixture(params=JOBS)
def job(request):
    job = JOBS[request.param]()
    assert job.mistakes == []
    return job


def create(control_plane, namespace, objects):
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    flags = ["--dry-run=server", "--validate=strict", "-o", "name", "-n", namespace]
    return control_plane.kubectl("create", "-f", "-", *flags, stdin=document).stdout.split()


def test_every_object_fits_the_strict_schema(job):
    versions = {kubernetes_validate.validate(found, "1.37", strict=True) for found in job.render()}
    assert versions == {"1.37"}


def test_the_api_server_accepts_every_object(job, control_plane, namespace):
    objects = list(job.render())
    for position, side in enumerate(job.objects):
        if side.generate:
            data = side.manifest.get("data", {}) | side.generate()
            objects[position] = side.manifest | {"data": data}
    assert len(create(control_plane, namespace, objects)) == len(objects)


def test_the_api_server_accepts_the_longest_host_list(control_plane, namespace):
    largest, too_large = (manifests({"svc": []}, replicas=count) for count in (46_072, 46_073))
    assert (largest.mistakes, len(too_large.mistakes)) == ([], 1)
    objects = [side.manifest for side in largest.objects]
    assert "configmap/demo-svc" in create(control_plane, namespace, objects)
