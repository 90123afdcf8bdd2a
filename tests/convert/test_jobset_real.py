"""JobSet's real controller and gpujob are given the same JobSets, on one local cluster.

Their pods must see the same, as often, and the jobs must end alike.
"""

import json
import re
from hashlib import sha1

import pytest

from gpujob.local import LocalCluster
from tests.convert.real_jobset import jobset_controller, needs_jobset
from tests.support.cluster import Cluster
from tests.support.commands import User, eventually

pytestmark = [needs_jobset, pytest.mark.cluster, pytest.mark.timeout(600)]

# Each container notes what it sees, and waits for its peers to do so. Then it takes the next step
# of its plan: an exit code, or None to run on.
PROBE = """
import json, os, pathlib, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
folder, pods, plans, peer = pathlib.Path(os.environ["OUT"]), *json.loads(sys.argv[1])
def read(name):
    pairs = (line.split("=", 1) for line in open("/pod/" + name).read().splitlines())
    return {key: json.loads(value) for key, value in pairs}
host, labels = socket.gethostname(), read("labels")
attempt = labels["jobset.sigs.k8s.io/restart-attempt"]
while peer:
    try:
        socket.gethostbyname(peer)
        break
    except OSError:
        time.sleep(0.2)
seen = {"host": host, "index": os.getenv("JOB_COMPLETION_INDEX")}
seen |= {"labels": labels, "annotations": read("annotations")}
run = len(list(folder.glob(f"*.{host}.*")))
(folder / f"{attempt}.{host}.{run}").write_text(json.dumps(seen))
while len(list(folder.glob(attempt + ".*"))) < pods:
    time.sleep(0.1)
code = plans.get(host, plans["*"])[run]
time.sleep(600 if code is None else 0)
sys.exit(code)
"""
OURS_ALONE = r"^gpucloud\.dev/|^karpenter|^cluster-autoscaler"
LEFT_OUT = r"(controller|jobset)-uid$|/group-name$|/group-replicas$|/job-group-index$"
NOT_COMPARED = re.compile(f"{OURS_ALONE}|{LEFT_OUT}")
JOB_KEY = "jobset.sigs.k8s.io/job-key"
DRIVER = "job-driver-0-0"
RESTARTS = {"maxRestarts": 1}
BY_DRIVER = {"targetReplicatedJobs": ["driver"]}
ON_42 = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}


def fail_on(**rule):
    return {"failurePolicy": RESTARTS | {"rules": [{"action": "FailJobSet", **rule}]}}


# The JobSet's fields, the driver's Job's, the driver's plan, the workers' plan, and how it ends.
CASES = {
    "succeeds": ({"coordinator": {"replicatedJob": "driver"}}, {}, [0], [0], "Completed"),
    "own subdomain": (
        {
            "network": {"subdomain": "net"},
            "coordinator": {"replicatedJob": "workers", "jobIndex": 1},
        },
        {},
        [0],
        [0],
        "Completed",
    ),
    "in order": ({"startupPolicy": {"startupPolicyOrder": "InOrder"}}, {}, [0], [0], "Completed"),
    "fails": ({}, {}, [1], [None], "Failed"),
    "restarts": ({"failurePolicy": RESTARTS}, {}, [1, 0], [None, 0], "Completed"),
    "spends its restarts": ({"failurePolicy": RESTARTS}, {}, [1, 1], [None, None], "Failed"),
    "replaces a pod": ({}, {"backoffLimit": 1}, [1, 0], [0], "Completed"),
    "spends its backoffLimit": ({}, {"backoffLimit": 1}, [1, 1], [None], "Failed"),
    "restarts a container": (
        {},
        {"backoffLimit": 3, "restartPolicy": "OnFailure"},
        [1, 0],
        [0],
        "Completed",
    ),
    "ends with its driver": (
        {"successPolicy": {"operator": "All", **BY_DRIVER}},
        {},
        [0],
        [None],
        "Completed",
    ),
    "ends with any": ({"successPolicy": {"operator": "Any"}}, {}, [0], [None], "Completed"),
    "a rule fails it": (fail_on(**BY_DRIVER), {}, [1], [None], "Failed"),
    "an exit code fails it": (
        fail_on(onJobFailureReasons=["PodFailurePolicy"]),
        {"podFailurePolicy": ON_42},
        [42],
        [None],
        "Failed",
    ),
    "another exit code restarts it": (
        fail_on(onJobFailureReasons=["PodFailurePolicy"]),
        {"podFailurePolicy": ON_42},
        [1, 0],
        [None, 0],
        "Completed",
    ),
}
ENDINGS = {"Succeeded": "Completed", "Failed": "Failed", "Terminated": "Failed"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobset")
    with LocalCluster(gpus_per_node=0, workdir=folder) as local:
        cluster = Cluster(local.kubeconfig, folder)
        with jobset_controller(cluster, folder):
            yield cluster


def jobset(folder, fields, driver, plans):
    """A driver and two Jobs of two workers. Each pod must find the driver by its name."""
    peer = f"{DRIVER}.{fields.get('network', {}).get('subdomain', 'job')}"
    container = {
        "name": "main",
        "image": "example/image:1",
        "command": ["python", "-Sc", PROBE, json.dumps([5, plans, peer])],
        "env": [{"name": "OUT", "value": str(folder)}],
        "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
    }
    items = [
        {"path": f, "fieldRef": {"fieldPath": f"metadata.{f}"}} for f in ("labels", "annotations")
    ]

    def replicated(name, count, **job):
        pod = {
            "restartPolicy": job.pop("restartPolicy", "Never"),
            "containers": [container],
            "volumes": [{"name": "pod", "downwardAPI": {"items": items}}],
        }
        job = {"parallelism": count, "completions": count, "backoffLimit": 0} | job
        return {
            "name": name,
            "replicas": count,
            "template": {"spec": job | {"template": {"spec": pod}}},
        }

    spec = fields | {
        "replicatedJobs": [replicated("driver", 1, **driver), replicated("workers", 2)]
    }
    header = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return json.dumps(header | {"metadata": {"name": "job"}, "spec": spec})


def seen_in(folder):
    """What each run of each container saw, less gpujob's own keys and those that it leaves out."""
    found = {path.name: json.loads(path.read_text()) for path in folder.iterdir()}
    for seen in found.values():
        for part in ("labels", "annotations"):
            seen[part] = {k: v for k, v in seen[part].items() if not NOT_COMPARED.search(k)}
        # The key is a hash of the namespace, which differs, and the Job's name.
        key = sha1(f"{folder.name}/{seen['labels']['job-name']}".encode()).hexdigest()
        assert seen["labels"].pop(JOB_KEY) == seen["annotations"].pop(JOB_KEY) == key
    return found


@pytest.mark.parametrize("case", CASES)
def test_pods_see_the_same_and_the_job_ends_alike(cluster, tmp_path, case):
    fields, driver, of_driver, of_workers, ending = CASES[case]
    plans = {DRIVER: of_driver, "*": of_workers}
    with User(cluster, tmp_path) as theirs, User(cluster, tmp_path) as ours:
        real, converted = (cluster.workdir / user.namespace for user in (theirs, ours))
        real.mkdir()
        converted.mkdir()
        theirs.kubectl("create", "-f-", stdin=jobset(real, fields, driver, plans))
        result = ours.gpujob("run", "-d", "-f", "-", stdin=jobset(converted, fields, driver, plans))
        assert result.exit_code == 0, result.output

        path = f"/apis/jobset.x-k8s.io/v1alpha2/namespaces/{theirs.namespace}/jobsets/job"
        eventually(lambda: cluster.call("GET", path).get("status", {}).get("terminalState"))
        eventually(lambda: ours.job().get("status", {}).get("phase") in ENDINGS)
        expected, status = cluster.call("GET", path)["status"], ours.job()["status"]
    assert expected["terminalState"] == ENDINGS[status["phase"]] == ending
    assert status["attempt"] == expected.get("restarts", 0)
    assert len(seen_in(real)) == len(of_driver) + 4 * len(of_workers)
    assert seen_in(converted) == seen_in(real)
