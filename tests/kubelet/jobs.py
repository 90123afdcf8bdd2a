"""One test's jobs, in a namespace of their own, with every version that was ever stored."""

import json
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException
from itertools import groupby
from urllib.parse import urlencode

import pytest

from tests.support.cluster import jobs_path
from tests.support.commands import eventually
from tests.support.specs import job_document

BUSYBOX = "busybox:1.37"
# For how pods end, which the process node must report as a kubelet does.
on_both_nodes = pytest.mark.parametrize("node", ["real", "process"], indirect=True)

_PATIENCE = 220
_FINAL = ("Succeeded", "Failed", "Terminated")


class History:
    """Each version of each object of one kind. A test that reads it cannot miss a brief state."""

    def __init__(self, events):
        self._versions = {}
        self._changed = threading.Condition()
        self.reader = threading.Thread(target=self._read, args=[events])
        self.reader.start()

    def of(self, name):
        with self._changed:
            return list(self._versions.get(name, ()))

    def wait(self, name, wanted):
        """The first version, past or future, that is as wanted."""
        with self._changed:
            found = self._changed.wait_for(
                lambda: next(filter(wanted, self.of(name)), None), _PATIENCE
            )
        assert found, (
            f"{name} never got there. At last: {[v['status'] for v in self.of(name)[-1:]]}"
        )
        return found

    def _read(self, events):
        with suppress(OSError, HTTPException):  # The end of the test cuts the stream short.
            while (line := events.readline()).endswith(b"\n"):
                version = {"status": {}} | json.loads(line)["object"]
                with self._changed:
                    self._versions.setdefault(version["metadata"].get("name"), []).append(version)
                    self._changed.notify_all()


@contextmanager
def _history(cluster, path):
    version = cluster.call("GET", path)["metadata"]["resourceVersion"]
    with closing(cluster.connect()) as connection:
        connection.request("GET", f"{path}?watch=1&resourceVersion={version}")
        history = History(connection.getresponse())
        try:
            yield history
        finally:
            with suppress(OSError):  # Not TLS's own method, which would race with the reader.
                socket.socket.shutdown(connection.sock, socket.SHUT_RDWR)
            history.reader.join()


class Jobs:
    def __init__(self, cluster, namespace, history, pods):
        self._cluster = cluster
        self.namespace = namespace
        self.history = history
        self.pods = pods

    def kubectl(self, *args, **options):
        return self._cluster.kubectl(f"--namespace={self.namespace}", *args, **options)

    def restrict(self):
        """Have the namespace enforce the `restricted` level of pod security."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        path, patch = f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}}
        assert self._cluster.call("PATCH", path, patch, "merge-patch+json")["kind"] == "Namespace"

    def claim(self, name, folder):
        """Make a claim of a folder of this machine."""
        size, volume = {"storage": "1Gi"}, f"{self.namespace}-{name}"
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        spec = common | {"capacity": size, "hostPath": {"path": str(folder), "type": "Directory"}}
        volumes = "/api/v1/persistentvolumes"
        self._cluster.create(volumes, {"metadata": {"name": volume}, "spec": spec})
        # Or the claim might wait for the next periodic look at the volumes.
        eventually(lambda: b'"Available"' in self._cluster.request("GET", f"{volumes}/{volume}")[1])
        spec = common | {"resources": {"requests": size}, "volumeName": volume}
        claims = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims"
        self._cluster.create(claims, {"metadata": {"name": name}, "spec": spec})
        eventually(lambda: b'"Bound"' in self._cluster.request("GET", f"{claims}/{name}")[1])

    def apply(self, name, spec):
        """Create or change a job by server-side apply, which costs less than a run of kubectl."""
        path = (
            f"{jobs_path(self.namespace)}/{name}?fieldManager=test&fieldValidation=Strict&force=1"
        )
        reply = self._cluster.call("PATCH", path, job_document(spec, name), "apply-patch+yaml")
        assert reply["kind"] == "GpuJob", reply

    def status_when(self, name, wanted):
        return self.history.wait(name, lambda job: wanted(job["status"]))["status"]

    def final_status(self, name):
        return self.status_when(name, lambda status: status.get("phase") in _FINAL)

    def phases(self, name):
        phases = (job["status"].get("phase") for job in self.history.of(name))
        return [phase for phase, _ in groupby(phases) if phase]

    def logs(self, pod, **query):
        code, body = self._read_log(pod, **query)
        assert code == 200, body
        return body.decode(errors="replace")

    def _read_log(self, pod, **query):
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/log?{urlencode(query)}"
        return self._cluster.request("GET", path)

    def wait_for_log(self, pod, text):
        deadline = time.monotonic() + _PATIENCE
        while text.encode() not in self._read_log(pod)[1]:
            assert time.monotonic() < deadline, f"{pod} never said {text!r}"
            time.sleep(0.3)

    def wait_until_ready(self, pod):
        def is_ready(version):
            conditions = version["status"].get("conditions", ())
            return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)

        self.pods.wait(pod, is_ready)

    def evict(self, pod):
        """As `kubectl drain` does."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        reply = self._cluster.call("POST", path, eviction)
        assert reply["status"] == "Success", reply

    def print_state(self):
        print(self.kubectl("get", "pods,events", check=False).stdout)
        everything = ("-l", "gpucloud.dev/job", "--all-containers", "--ignore-errors")
        print(self.kubectl("logs", *everything, "--prefix", "--tail=30", check=False).stdout)


@contextmanager
def jobs_on(cluster, request=None):
    """If the block fails, or the test of a fixture's `request`, this prints what the jobs did."""
    namespace = cluster.create_namespace()
    paths = jobs_path(namespace), f"/api/v1/namespaces/{namespace}/pods"
    with _history(cluster, paths[0]) as history, _history(cluster, paths[1]) as pods:
        jobs = Jobs(cluster, namespace, history, pods)
        failures, has_passed = request and request.session.testsfailed, False
        try:
            yield jobs
            has_passed = not request or request.session.testsfailed == failures
        finally:
            if not has_passed:
                jobs.print_state()
            for path in paths:
                cluster.call("DELETE", path)


def shell(name, script, **fields):
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def task(name, *containers, replicas=1, **pod):
    template = {"spec": {"containers": list(containers), **pod}}
    return {"name": name, "replicas": replicas, "template": template}
