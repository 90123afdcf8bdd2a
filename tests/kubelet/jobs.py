"""One test's jobs, in a namespace of their own, with every version that was ever stored."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from itertools import groupby

BUSYBOX = "busybox:1.37"

_PATIENCE = 120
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
        for line in events:
            if not line.endswith(b"\n"):
                return  # Cut short by the end of the test.
            version = {"status": {}} | json.loads(line)["object"]
            with self._changed:
                self._versions.setdefault(version["metadata"].get("name"), []).append(version)
                self._changed.notify_all()


@contextmanager
def _history(cluster, path):
    listed = json.loads(cluster.kubectl("get", "--raw", path).stdout)
    watch = f"{path}?watch=1&resourceVersion={listed['metadata']['resourceVersion']}"
    command = cluster.kubectl_command("get", "--raw", watch)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as kubectl:
        history = History(kubectl.stdout)
        try:
            yield history
        finally:
            kubectl.kill()
            history.reader.join()


class Jobs:
    def __init__(self, cluster, namespace, history, pods):
        self._cluster = cluster
        self.namespace = namespace
        self.history = history
        self.pods = pods

    def kubectl(self, *args, **options):
        return self._cluster.kubectl(f"--namespace={self.namespace}", *args, **options)

    def apply(self, name, spec, check=True):
        job = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "metadata": {"name": name}}
        return self.kubectl("apply", "-f-", stdin=json.dumps(job | {"spec": spec}), check=check)

    def status_when(self, name, wanted):
        return self.history.wait(name, lambda job: wanted(job["status"]))["status"]

    def final_status(self, name):
        return self.status_when(name, lambda status: status.get("phase") in _FINAL)

    def phases(self, name):
        phases = (job["status"].get("phase") for job in self.history.of(name))
        return [phase for phase, _ in groupby(phases) if phase]

    def logs(self, pod, *flags):
        return self.kubectl("logs", pod, *flags).stdout

    def wait_for_log(self, pod, text):
        deadline = time.monotonic() + _PATIENCE
        while text not in self.kubectl("logs", pod, check=False).stdout:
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
        self.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction))


@contextmanager
def jobs_on(cluster):
    namespace = cluster.create_namespace()
    with (
        _history(cluster, f"/apis/gpucloud.dev/v1/namespaces/{namespace}/gpujobs") as history,
        _history(cluster, f"/api/v1/namespaces/{namespace}/pods") as pods,
    ):
        jobs = Jobs(cluster, namespace, history, pods)
        try:
            yield jobs
        finally:
            # pytest shows this only if the test has failed.
            print(jobs.kubectl("get", "pods,events", check=False).stdout)
            everything = ("-l", "gpucloud.dev/job", "--all-containers", "--ignore-errors")
            print(jobs.kubectl("logs", *everything, "--prefix", "--tail=30", check=False).stdout)
            jobs.kubectl("delete", "gpujobs,pods", "--all", "--wait=false")


def shell(name, script, **fields):
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def task(name, *containers, replicas=1, **pod):
    template = {"spec": {"containers": list(containers), **pod}}
    return {"name": name, "replicas": replicas, "template": template}
