"""A strict cluster, the controller as a process, and a stand-in for the kubelet."""

import json
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from gpujob.cli import main
from gpujob.local.control_plane import ControlPlane
from tests.support.operator_tools import helm

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class StrictPlane(ControlPlane):
    """Checks owner references as OpenShift does, and has an API server that can be restarted."""

    def _start(self, name, *flags):
        if name == "kube-apiserver":
            self._api_flags = flags
            flags = (*flags, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
        super()._start(name, *flags)

    def stop_api_server(self):
        self.processes["kube-apiserver"].kill()
        self.processes.pop("kube-apiserver").wait()

    def restart_api_server(self):
        if "kube-apiserver" not in self.processes:
            self._deadline = time.monotonic() + 120
            self._start("kube-apiserver", *self._api_flags)
            self.wait_for_api_server()


class ControllerProcess:
    def __init__(self, log, kubeconfig, *flags):
        self._log = log
        command = [sys.executable, "-m", "gpujob", "controller", f"--kubeconfig={kubeconfig}"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, "--listen=127.0.0.1:0", *flags], stdout=output, stderr=output
            )

    @property
    def log(self):
        return self._log.read_text()

    def said(self, pattern):
        return eventually(lambda: re.search(pattern, self.log), lambda: self.log)

    def get(self, path):
        port = self.said(r"on port (\d+)")[1]
        try:
            with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)


def eventually(condition, explain=lambda: "it never happened"):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


def gpujob(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_helm(home, *arguments, check=True):
    command = [helm(), *arguments]
    result = subprocess.run(command, env={"HOME": str(home)}, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def kubeconfig_of(cluster, namespace, account, folder):
    """A kubeconfig that has a service account's token and no other credential."""
    config = json.loads(cluster.kubeconfig.read_text())
    token = cluster.kubectl("create", "token", account, "-n", namespace).stdout.strip()
    config["users"][0]["user"] = {"token": token}
    (folder / account).write_text(json.dumps(config))
    return folder / account


class Jobs:
    """An administrator's view of one namespace. It is much quicker than running kubectl."""

    def __init__(self, plane, namespace):
        server = json.loads(plane.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        self.namespace = namespace
        self._server = server
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=plane.pki.client_context()),
        )

    def call(self, method, path, body=None, api="v1"):
        root = "api" if api == "v1" else "apis"
        content = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"{self._server}/{root}/{api}/namespaces/{self.namespace}/{path}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": f"application/{content}"},
            method=method,
        )
        with self._opener.open(request, timeout=60) as reply:
            return json.load(reply)

    def items(self, plural, api="v1"):
        return self.call("GET", plural, api=api)["items"]

    def submit(self, document):
        plural = f"{document['kind'].lower()}s"
        return self.call("POST", plural, document, document["apiVersion"])

    def edit(self, name, **spec):
        self.call("PATCH", f"gpujobs/{name}", {"spec": spec}, "gpucloud.dev/v1")

    def status(self, name="job"):
        return self.call("GET", f"gpujobs/{name}", api="gpucloud.dev/v1").get("status", {})

    def reach(self, phase, name="job"):
        eventually(lambda: self.status(name).get("phase") == phase, lambda: self.status(name))

    def pods(self, count, attempt=0):
        def whole():
            labelled = self.items(f"pods?labelSelector=gpucloud.dev/attempt%3D{attempt}")
            return len(labelled) == count and labelled

        return eventually(whole, lambda: self.items("gpujobs", "gpucloud.dev/v1"))

    def report(self, pod, exit_code=None, reason="Error"):
        """Say that a pod runs, or that it ended after 100 s."""

        def ago(seconds):
            return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - seconds))

        now = time.time()
        phase, state = "Running", {"running": {"startedAt": ago(100)}}
        if exit_code is not None:
            ended = {"exitCode": exit_code, "startedAt": ago(100), "finishedAt": ago(0)}
            phase = "Failed" if exit_code else "Succeeded"
            state = {"terminated": ended | {"reason": reason if exit_code else "Completed"}}
        containers = [
            {"name": c["name"], "image": c["image"], "imageID": "", "restartCount": 0}
            | {"ready": exit_code is None, "state": state}
            for c in pod["spec"]["containers"]
        ]
        status = {
            "phase": phase,
            "startTime": ago(100),
            "containerStatuses": containers,
            "conditions": [{"type": "Ready", "status": str(exit_code is None)}],
        }
        self.call("PATCH", f"pods/{pod['metadata']['name']}/status", {"status": status})
