"""A webhook that gives a local cluster what Volcano's end-to-end tests take for granted.

They fill the nodes, so those need few CPUs, and they rely on what their images hold.
"""

import base64
import json
import shlex
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from gpujob.local.pki import LOOPBACK
from tests.gang.stand_ins import install

_SSHD = Path(__file__).parents[2] / "examples/mpi/sshd.sh"
# The tests start to watch only after they delete a pod, and would miss a phase if it went at once.
_NGINX = ["sh", "-c", "trap 'sleep 2; exit' TERM; sleep infinity & wait"]
_MPI_PROGRAMS = {
    "/usr/sbin/sshd -D": shlex.join(["sh", str(_SSHD)]),
    "/usr/sbin/sshd": "true",  # Nothing logs in to the launcher.
    "mpi_hello_world > /home/re": "hostname",
}


@contextmanager
def stand_in_images(cluster):
    pki = cluster.kubeconfig.parent / "pki"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            patch = base64.b64encode(json.dumps(_patch(request["object"])).encode())
            answer = {"allowed": True, "patchType": "JSONPatch", "patch": patch.decode()}
            body = json.dumps(review | {"response": answer | {"uid": request["uid"]}}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        install(cluster, _configuration(server.server_port, pki / "ca.crt"))
        small = "--for=jsonpath={.status.allocatable.cpu}=3"  # At their next heartbeat.
        cluster.kubectl("wait", "nodes", "--all", small, "--timeout=2m")
        try:
            yield
        finally:
            server.shutdown()


def _patch(item):
    if item["kind"] == "Node":
        return [{"op": "add", "path": "/status/allocatable/cpu", "value": "3"}]
    spec = item["spec"]
    for container in spec["containers"]:
        container.setdefault("command", _NGINX)
        for theirs, ours in _MPI_PROGRAMS.items():
            container["args"] = [word.replace(theirs, ours) for word in container.get("args", ())]
    return [{"op": "add", "path": "/spec", "value": spec}]


def _configuration(port, authority):
    core = {"apiGroups": [""], "apiVersions": ["v1"]}
    hook = {
        "name": "images.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}",
            "caBundle": base64.b64encode(authority.read_bytes()).decode(),
        },
        "rules": [
            core | {"resources": ["pods"], "operations": ["CREATE"]},
            core | {"resources": ["nodes/status"], "operations": ["UPDATE"]},
        ],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "images"},
        "webhooks": [hook],
    }
