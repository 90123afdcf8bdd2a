"""The controller under the installed service account, with real RBAC and strict admission."""

import json

import pytest

from gpujob.kube import Resource
from tests.install.helpers import Jobs, eventually, gpujob, kubeconfig_of
from tests.support.specs import job_document, on, short, task
from tests.support.stand_in_crd import stand_in

VOLCANO = "batch.volcano.sh/v1alpha1"
SCHEDULING = "scheduling.volcano.sh/v1beta1"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture
def volcano(cluster, jobs):
    resources = [
        Resource(VOLCANO, "Job", "jobs"),
        Resource("bus.volcano.sh/v1alpha1", "Command", "commands"),
        Resource(SCHEDULING, "PodGroup", "podgroups"),
        Resource(SCHEDULING, "Queue", "queues", namespaced=False),
    ]
    kinds = [stand_in(resource, has_status=True) for resource in resources]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": kinds})
    cluster.kubectl("create", "-f", "-", stdin=text)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    yield
    for job in jobs.items("jobs", VOLCANO):  # No garbage collector runs to finish a deletion.
        jobs.call(
            "PATCH", f"jobs/{job['metadata']['name']}", {"metadata": {"finalizers": None}}, VOLCANO
        )
    cluster.kubectl("delete", "-f", "-", stdin=text)


@pytest.fixture
def installed(cluster, start, tmp_path):
    """Installs with these flags, and runs the Deployment's command with its account's token."""

    def install(*flags):
        home = cluster.create_namespace()
        where = ["--kubeconfig", cluster.kubeconfig, "-n", home]
        result = gpujob("install", "--no-wait", *where, *flags)
        assert result.exit_code == 0, result.output
        path = "-o=jsonpath={.items[0].spec.template.spec.containers[0].args}"
        arguments = json.loads(cluster.kubectl("get", "deployments", "-n", home, path).stdout)
        kubeconfig = kubeconfig_of(cluster, home, "gpujob-controller", tmp_path)
        controller = start(kubeconfig, *(a for a in arguments[1:] if not a.startswith("--listen")))
        controller.said("Serving")
        return controller, kubeconfig

    return install


def refusals(controller):
    lines = controller.get("/metrics")[1].splitlines()
    return [line for line in lines if 'code="403"' in line]


@pytest.mark.parametrize("scope", ["cluster", "namespace"])
def test_a_whole_life_meets_no_refusal_and_logs_no_secret(scope, jobs, installed):
    only = [f"--watch-namespace={jobs.namespace}"] if scope == "namespace" else []
    controller, kubeconfig = installed("--no-crd", *only)
    jobs.call("POST", "persistentvolumeclaims", {"metadata": {"name": "data"}, "spec": CLAIM})
    spec = short(
        2,
        env=[{"name": "PASSWORD", "value": "hunter2"}],
        plugins={"ssh": [], "svc": []},
        volumes=[
            {"mountPath": "/data", "volumeClaimName": "data"},
            {"mountPath": "/scratch", "volumeClaim": CLAIM},
        ],
        maxRetry=1,
    )
    jobs.submit(job_document(spec))
    jobs.pods(2)
    [secret] = jobs.items("secrets")
    jobs.edit("job", replicas=3)  # This changes the plugins' objects.
    jobs.report(jobs.pods(3)[0], exit_code=1)
    for pod in jobs.pods(3, attempt=1):
        jobs.report(pod, exit_code=0)
    eventually(lambda: jobs.status().get("released"), jobs.status)
    assert (jobs.status()["phase"], jobs.items("secrets")) == ("Succeeded", [])
    jobs.edit("job", ttlSecondsAfterFinished=0)
    eventually(
        lambda: controller.metric("gpujob_api_requests_total", verb="delete", resource="gpujobs")
    )

    assert refusals(controller) == []
    assert controller.stop() == 0
    lines = [json.loads(line) for line in controller.log.splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    for hidden in ("hunter2", "[masked]", token, *secret["data"].values()):
        assert hidden not in controller.log


@pytest.mark.usefixtures("volcano")
@pytest.mark.slow
def test_a_volcano_job_its_group_and_its_command_meet_no_refusal(cluster, jobs, installed):
    queue = {
        "apiVersion": SCHEDULING,
        "kind": "Queue",
        "metadata": {"name": "wide"},
        "spec": {"extendClusters": [{"name": "other"}]},
    }
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(queue))
    flags = ["--no-crd", "--kinds=volcano", f"--watch-namespace={jobs.namespace}"]
    controller, _ = installed(*flags)
    spec = {
        "queue": "wide",
        "schedulerName": "volcano",
        "tasks": [task("main", 2)],
        "ttlSecondsAfterFinished": 0,
    }
    job = jobs.submit(job_document(spec) | {"apiVersion": VOLCANO, "kind": "Job"})
    [group] = eventually(lambda: jobs.items("podgroups", SCHEDULING), lambda: controller.log)
    # The admission plugin refuses an owner whose kind is new, until it next runs discovery.
    while_the_kind_was_new = refusals(controller)
    assert all('resource="podgroups",verb="create"' in line for line in while_the_kind_was_new)
    admitted = {"status": {"phase": "Inqueue"}}
    jobs.call("PATCH", f"podgroups/{group['metadata']['name']}/status", admitted, SCHEDULING)
    jobs.pods(2)
    assert controller.metric("gpujob_jobs", kind="volcano") == 1
    assert 'gpujob_watch_stalled{resource="podgroups"} 0' in controller.get("/metrics")[1]
    target = {"apiVersion": VOLCANO, "kind": "Job", "name": "job", "uid": job["metadata"]["uid"]}
    command = {"apiVersion": "bus.volcano.sh/v1alpha1", "kind": "Command", "target": target}
    jobs.submit(command | {"metadata": {"name": "stop"}, "action": "TerminateJob"})
    for verb, resource in [("patch", "jobs"), ("delete", "commands"), ("delete", "jobs")]:
        labels = {"verb": verb, "resource": resource}
        eventually(lambda labels=labels: controller.metric("gpujob_api_requests_total", **labels))
    assert refusals(controller) == while_the_kind_was_new


def test_what_needs_a_real_node_is_allowed_and_nothing_elsewhere(cluster, jobs):
    """Reads that only a kubelet or a long wait brings about, and the limits of one namespace."""
    home = cluster.create_namespace()
    flags = ["-n", home, "--no-crd", "--no-wait", f"--watch-namespace={jobs.namespace}"]
    gpujob("install", "--kubeconfig", cluster.kubeconfig, *flags)

    def may(namespace, *question):
        account = f"--as=system:serviceaccount:{home}:gpujob-controller"
        answer = cluster.kubectl("auth", "can-i", *question, "-n", namespace, account, check=False)
        return answer.returncode == 0

    reads = [["get", "pods", "--subresource=log"], ["get", "resourcequotas"], ["patch", "pods"]]
    for question in [*reads, ["get", "secrets"]]:
        assert (may(jobs.namespace, *question), may(home, *question)) == (True, False), question
    assert may(home, "list", "nodes")
    assert may(home, "get", "priorityclasses")
    assert not may(jobs.namespace, "list", "secrets")
    assert not may(home, "update", "leases/another")


def test_a_job_reaches_no_other_namespace(plane, cluster, jobs, installed):
    other = Jobs(plane, cluster.create_namespace())
    controller, _ = installed("--no-crd")  # Cluster-wide, so RBAC is not what stops it.
    other.call("POST", "persistentvolumeclaims", {"metadata": {"name": "theirs"}, "spec": CLAIM})
    kinds = ["pods", "secrets", "services", "configmaps", "events", "persistentvolumeclaims"]
    before = [other.items(kind) for kind in kinds]

    worker = task("worker", 2, policies=[on("TaskCompleted", "CompleteJob")])
    stranger = {"apiVersion": "v1", "kind": "Namespace", "name": other.namespace, "uid": "1"}
    worker["template"]["metadata"] = {"namespace": other.namespace, "ownerReferences": [stranger]}
    volumes = [{"mountPath": "/scratch", "volumeClaim": CLAIM}]
    plugins = {"ssh": [], "svc": [], "env": []}
    jobs.submit(job_document({"tasks": [worker], "plugins": plugins, "volumes": volumes}))
    for pod in jobs.pods(2):
        assert [owner["kind"] for owner in pod["metadata"]["ownerReferences"]] == ["GpuJob"]
    assert all(jobs.items(kind) for kind in ("secrets", "services", "configmaps"))

    borrowed = [{"mountPath": "/data", "volumeClaimName": "theirs"}]
    jobs.submit(job_document(short(volumes=borrowed), "borrower"))
    eventually(lambda: "theirs to exist" in jobs.status("borrower").get("message", ""))
    assert [other.items(kind) for kind in kinds] == before
    assert refusals(controller) == []
