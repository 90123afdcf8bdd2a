"""Whatever gpujob puts in a pod passes the API server's admission wherever the user's part does."""

import json

import pytest

from gpujob.api.validation.plugin_names import BUILT_IN
from gpujob.manifests import pods
from tests.plugins.jobs import manifests, task

USER = {"runAsNonRoot": True, "runAsUser": 1000, "fsGroup": 1000}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
SIZE = {"limits": {"cpu": 2, "memory": "1Gi"}}
WAITING = {"pytorch": ["--wait-master-enabled"]}
# What each plugin needs of a job, where a master and workers will not do.
ROLES = {"ray": ("head", "worker"), "mpijob": ("launcher", "worker"), "jax": ("worker",)}


@pytest.fixture(scope="module")
def refusal(control_plane):
    """Why a namespace with Pod Security and a quota refuses these pods, if it does."""
    name = control_plane.create_namespace()
    control_plane.kubectl("label", "ns", name, "pod-security.kubernetes.io/enforce=restricted")
    hard = "--hard=limits.cpu=99,limits.memory=99Gi"
    control_plane.kubectl("create", "quota", "all", hard, "-n", name)
    counted = r"--for=jsonpath={.status.used.limits\.cpu}=0"
    control_plane.kubectl("wait", "quota/all", counted, "-n", name)

    def refusal(objects):
        items = [found for found in objects if found["kind"] == "Pod"]
        assert items
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        command = ("create", "-f-", "--dry-run=server", "--validate=false", "-n", name)
        return control_plane.kubectl(*command, stdin=document, check=False).stderr

    return refusal


def test_the_short_form_needs_only_a_user_and_a_size(refusal):
    def job(**fields):
        return manifests(WAITING | {"ssh": []}, replicas=2, gpus=1, **fields).render()

    assert refusal(job(securityContext=USER, resources=SIZE)) == ""
    assert "violates PodSecurity" in refusal(job(resources=SIZE))
    assert "must specify limits.cpu" in refusal(job(securityContext=USER))


@pytest.mark.parametrize("plugin", BUILT_IN)
def test_no_plugin_spoils_a_template_that_passes(refusal, plugin):
    container = {"securityContext": RESTRICTED, "resources": SIZE, "command": ["train"]}
    roles = ROLES.get(plugin, ("master", "worker"))
    tasks = (task(role, 1, container, securityContext={"fsGroup": 1000}) for role in roles)
    job = manifests({plugin: WAITING.get(plugin, [])}, *tasks)
    assert job.mistakes == []
    assert refusal(job.render()) == ""


def test_any_added_container_is_covered(refusal):
    job = manifests({}, securityContext=USER, resources=SIZE)
    pod = pods.from_template(job.job, job.job.tasks["worker"], 0, 0)
    pod.spec["initContainers"] = [{"name": "fetch", "image": "other"}]
    pod.spec["containers"].append({"name": "helper", "image": "other", "resources": SIZE})
    pods.finish(job.job, pod, ())
    assert refusal([job.manifest(pod)]) == ""


def test_another_image_gets_a_user_since_the_kubelet_would_find_root_in_it():
    pod = manifests(WAITING, replicas=2, securityContext={"runAsNonRoot": True}).draft("worker", 1)
    assert [c["securityContext"].get("runAsUser") for c in pod.all_containers] == [65534, None]


def test_a_templates_own_containers_stay_as_written():
    pod = manifests(WAITING, task("worker", 2, securityContext=USER)).draft("worker", 1)
    assert ["securityContext" in container for container in pod.all_containers] == [True, False]
