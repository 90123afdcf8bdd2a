"""Installing, upgrading and uninstalling, on a real API server."""

import json
import shutil

from gpujob.cli.commands.controller import controller
from gpujob.install import objects, read_values
from gpujob.install.stock_image import LABEL
from tests.install.helpers import eventually, gpujob, run_helm
from tests.support.operator_tools import CHART
from tests.support.specs import job_document, short


def pod_template(values):
    *_, deployment = objects(read_values(values), "home")
    return deployment["spec"]["template"]


def test_helm_upgrades_the_crd_and_leaves_it_and_the_jobs_behind(cluster, jobs, tmp_path):
    def helm(verb, *arguments):
        target = ["-n", "gpujob-system", f"--kubeconfig={cluster.kubeconfig}"]
        run_helm(tmp_path, verb, "gpujob", *arguments, *target)

    def short_names():
        path = "-o=jsonpath={.spec.names.shortNames}"
        return json.loads(cluster.kubectl("get", "crd", "gpujobs.gpucloud.dev", path).stdout)

    job = jobs.submit(job_document(short()))
    newer = shutil.copytree(CHART, tmp_path / "chart")
    crd = newer / "generated" / "crd.yaml"
    crd.write_text(crd.read_text().replace("- gj\n", "- gjob\n").replace("[gj]", "[gjob]"))
    helm("upgrade", newer)
    assert short_names() == ["gjob"]

    helm("uninstall")
    assert not cluster.kubectl("get", "deployments", "-n", "gpujob-system", "-o=name").stdout
    helm("install", CHART)
    assert short_names() == ["gj"]
    [kept] = jobs.items("gpujobs", "gpucloud.dev/v1")
    assert kept["metadata"] == job["metadata"]


def test_the_command_can_be_run_again(cluster):
    said = []

    def install(*flags, code=0):
        result = gpujob("install", "--kubeconfig", cluster.kubeconfig, "-n", "again", *flags)
        assert result.exit_code == code, result.output
        said.append(result.stderr)
        path = "-o=jsonpath={.items[*].metadata.generation}"
        return cluster.kubectl("get", "deployments", "-n", "again", path).stdout

    def stored():
        found = cluster.kubectl("get", "configmaps,secrets", "-n", "again", "-l", LABEL, "-o=name")
        return set(found.stdout.split())

    assert [install("--no-wait"), install("--no-wait")] == ["1", "1"]
    parts = stored()
    assert install("--no-wait", "--index-url=https://index.invalid") == "2"
    assert [name.partition("/")[0] for name in stored() - parts] == ["secret"]
    assert (install("--no-wait"), stored()) == ("3", parts)  # No ReplicaSet holds the Secret.
    assert install("--image=example/gpujob:2", "--gang=none") == "4"
    pod = cluster.kubectl("get", "deployments", "-n", "again", "-o=jsonpath={..template.spec}")
    assert "initContainers" not in pod.stdout
    assert "gpujob-installed" not in pod.stdout
    assert "Warning" not in "".join(said)

    assert install("--no-wait", code=1) == "4"
    assert "runs the image example/gpujob:2" in said[-1]
    assert install("--no-wait", "--python-image=python:3.11-slim") == "5"
    assert "ran with --gang=none, and no longer does" in said[-1]


def test_the_pod_meets_the_restricted_standard(cluster, jobs):
    level = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", jobs.namespace, level)
    jobs.call("POST", "serviceaccounts", {"metadata": {"name": "gpujob-controller"}})

    def admitted(values):
        spec = pod_template(values)["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
        create = ["create", "-n", jobs.namespace, "--dry-run=server", "-f", "-"]
        return cluster.kubectl(*create, stdin=json.dumps(pod), check=False).returncode == 0

    assert admitted({})
    assert not admitted({"podSecurityContext": {"runAsNonRoot": False}})


def test_the_command_takes_the_arguments_that_the_pod_gives_it():
    [container] = pod_template({"watchNamespace": "team"})["spec"]["containers"]
    flags = controller.make_context("controller", container["args"][1:]).params
    assert flags["listen"] == ("", container["ports"][0]["containerPort"])
    [election] = [
        manifest["rules"]
        for manifest in objects(read_values(), "home")
        if manifest["kind"] == "Role"
    ]
    assert [flags["lease_name"]] in [rule.get("resourceNames") for rule in election]


def test_the_built_in_roles_take_in_jobs(cluster, jobs):
    def may(user, verb, *subresource):
        question = [verb, "gpujobs", *subresource, "-n", jobs.namespace, f"--as={user}"]
        return cluster.kubectl("auth", "can-i", *question, check=False).returncode == 0

    for role in ("view", "edit", "admin"):
        binding = [role, f"--clusterrole={role}", f"--user={role}", "-n", jobs.namespace]
        cluster.kubectl("create", "rolebinding", *binding)
    eventually(lambda: may("view", "watch") and may("edit", "create") and may("admin", "delete"))
    assert not may("view", "create")
    assert not may("admin", "update", "--subresource=status")
