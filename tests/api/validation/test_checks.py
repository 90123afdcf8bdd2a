"""What the API server accepts in a job, and the controller then refuses."""

import msgspec
import pytest

from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.checks import late_mistakes
from gpujob.manifests import JobManifests
from tests.api.support import CONTAINER, POD, TASK, short_job, task, task_job

GPU = "nvidia.com/gpu"
RESOURCES = f"{CONTAINER}.resources"
MOUNT = f"{CONTAINER}.volumeMounts[0]"


def stored(document):
    """As the controller gets it: the API server does not check a job's quantities."""
    return msgspec.convert(document, GpuJob)


def fields(document):
    return [mistake.field for mistake in late_mistakes(Job(stored(document)))]


def asking(name, requests=None, limits=None):
    sides = {"requests": requests, "limits": limits}
    return {RESOURCES: {side: {name: n} for side, n in sides.items() if n is not None}}


def mounting(name):
    return {MOUNT: {"name": name, "mountPath": "/data"}}


PODS = {
    "as it is": ({}, None),
    "no image": ({f"{CONTAINER}.image": None}, f"{CONTAINER}.image"),
    "a space after the image": ({f"{CONTAINER}.image": "a "}, f"{CONTAINER}.image"),
    "a bad container name": ({f"{CONTAINER}.name": "my_main"}, f"{CONTAINER}.name"),
    "a container name twice": (
        {f"{POD}.initContainers": [{"name": "main", "image": "a"}]},
        f"{POD}.initContainers[0].name",
    ),
    "an empty restart policy": ({f"{POD}.restartPolicy": ""}, None),
    "a bad restart policy": ({f"{POD}.restartPolicy": "never"}, f"{POD}.restartPolicy"),
    "a bad pull policy": ({f"{CONTAINER}.imagePullPolicy": "No"}, f"{CONTAINER}.imagePullPolicy"),
    "a bad label": (
        {f"{TASK}.template.metadata.labels.team": "a b"},
        f"{TASK}.template.metadata.labels.team",
    ),
    "a mount": (mounting("data") | {f"{POD}.volumes": [{"name": "data"}]}, None),
    "a mount with no volume": (mounting("data"), f"{MOUNT}.name"),
    "a mount with no volume, beside a plugin": (
        mounting("data") | {"spec.plugins.svc": []},
        f"{MOUNT}.name",
    ),
    "a mount of a plugin's volume": (mounting("demo-ssh") | {"spec.plugins.ssh": []}, None),
    "the same, with a dot in the name": (
        mounting("a-b-ssh") | {"spec.plugins.ssh": [], "metadata.name": "a.b"},
        None,
    ),
    "a GPU limit": (asking(GPU, limits=1), None),
    "a GPU request equal to it": (asking(GPU, "1000m", 1), None),
    "a GPU request below it": (asking(GPU, 1, 2), f"{RESOURCES}.requests.{GPU}"),
    "a GPU request alone": (asking(GPU, 1), f"{RESOURCES}.requests.{GPU}"),
    "half a GPU": (asking(GPU, limits=0.5), f"{RESOURCES}.limits.{GPU}"),
    "a GPU that rounds up": (asking(GPU, limits="0.9999"), None),
    "a CPU request below its limit": (asking("cpu", 0.5, 1), None),
    "a CPU request above it": (asking("cpu", 2, 1), f"{RESOURCES}.requests.cpu"),
    "a negative amount": (asking("cpu", -1), f"{RESOURCES}.requests.cpu"),
}


@pytest.mark.parametrize(("changes", "field"), PODS.values(), ids=PODS)
def test_a_template_is_refused_only_if_its_pod_would_be(server, changes, field):
    assert fields(task_job(changes)) == ([field] if field else [])
    manifests = JobManifests(stored(task_job(changes)))
    assert bool(server.on_create(manifests.manifest(manifests.draft("worker", 0)))) is bool(field)


def test_another_partys_plugin_may_add_any_volume():
    assert fields(task_job(mounting("data") | {"spec.plugins.theirs": []})) == []


def test_a_quantity_must_parse():
    assert fields(task_job(asking("memory", "4GB"))) == [f"{RESOURCES}.requests.memory"]


def test_the_short_form_asks_for_gpus_in_one_place():
    document = short_job({"spec.resources.limits": {GPU: 1}})
    assert fields(document) == [f"spec.resources.limits.{GPU}"]


def test_a_cycle_is_spelt_out():
    tasks = [task(name, dependsOn={"name": [other]}) for name, other in ("ab", "bc", "ca")]
    (mistake,) = late_mistakes(Job(stored(task_job({"spec.tasks": tasks}))))
    assert mistake.field == f"{TASK}.dependsOn"
    assert mistake.message.endswith("a -> b -> c -> a")


@pytest.mark.parametrize(
    ("policy", "requests", "limits", "valid"),
    [
        ("none", None, None, True),
        ("restricted", 2, None, True),
        ("restricted", None, "2000m", True),
        ("restricted", None, None, False),
        ("best-effort", "1500m", 2, False),
    ],
)
def test_numa_alignment_needs_whole_cpus(policy, requests, limits, valid):
    document = task_job(asking("cpu", requests, limits) | {f"{TASK}.topologyPolicy": policy})
    assert fields(document) == ([] if valid else [f"{RESOURCES}.requests.cpu"])


@pytest.mark.parametrize("plugin", ["nccl", "mpi"])
def test_a_plugin_must_exist_and_find_its_tasks(plugin):
    manifests = JobManifests(stored(task_job({f"spec.plugins.{plugin}": []})))
    assert {mistake.path[:3] for mistake in manifests.mistakes} == {("spec", "plugins", plugin)}
