"""Runs Kueue from a built checkout, beside a control plane of its own and all on loopback."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import yaml

from gpujob.api.validation.crd import crd
from gpujob.local.control_plane import ControlPlane
from gpujob.local.pki import LOOPBACK
from gpujob.local.programs import ensure_programs
from tests.conftest import CONTROLLERS_WITHOUT_NODES
from tests.gang.stand_ins import install
from tests.support.cluster import Cluster

NAMESPACE = "kueue-system"
_WEBHOOKS = ("--v1-pod", "v1beta2-workload", "v1beta2-clusterqueue")


@contextmanager
def cluster_with_kueue(checkout, folder):
    with ControlPlane(ensure_programs(), folder) as plane, socket.socket() as probe:
        plane.start_api_server()
        plane.wait_for_api_server()
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
        url, cluster = f"https://{LOOPBACK}:{port}", Cluster(plane.kubeconfig)
        cluster.kubectl("create", "namespace", NAMESPACE)
        cluster.kubectl("create", "secret", "generic", "kueue-webhook-server-cert", "-n", NAMESPACE)
        parts = checkout / "config" / "components"
        install(cluster, crd(), *_definitions(parts, url), *_webhooks(parts, url, plane.pki))
        plane.start_controller_manager(CONTROLLERS_WITHOUT_NODES)

        shutil.copy(plane.pki.server.certificate, folder / "tls.crt")
        shutil.copy(plane.pki.server.key, folder / "tls.key")
        (folder / "kueue.yaml").write_text(json.dumps(_settings(folder, port)))
        command = [checkout / "bin" / "manager", f"--config={folder / 'kueue.yaml'}"]
        probe.close()
        with (
            (folder / "kueue.log").open("w") as log,
            subprocess.Popen(command, env={"KUBECONFIG": plane.kubeconfig}, stderr=log) as kueue,
        ):
            try:
                _wait_for_webhook(kueue, port, folder / "kueue.log")
                yield cluster
            finally:
                kueue.kill()


def _definitions(parts, url):
    for path in (parts / "crd" / "bases").iterdir():
        definition = yaml.load(path.read_text(), yaml.CSafeLoader)
        spec = definition["spec"]
        spec["versions"] = [version for version in spec["versions"] if version["storage"]]
        # One version needs no conversion, but Kueue starts only once it has put its CA here.
        webhook = {"clientConfig": {"url": f"{url}/convert"}, "conversionReviewVersions": ["v1"]}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        yield definition


def _webhooks(parts, url, pki):
    """Not under the names of a release, whose CA Kueue would replace with its own."""
    authority = base64.b64encode(pki.authority.read_bytes()).decode()
    for group in yaml.safe_load_all((parts / "webhook" / "manifests.yaml").read_text()):
        paths = ((hook, hook["clientConfig"]["service"]["path"]) for hook in group["webhooks"])
        group["webhooks"] = [
            hook | {"clientConfig": {"url": url + path, "caBundle": authority}}
            for hook, path in paths
            if path.endswith(_WEBHOOKS)
        ]
        yield group


def _settings(folder, port):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(folder)},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["pod"]},
        "featureGates": {"VisibilityOnDemand": False},
        "waitForPodsReady": {"timeout": "30m", "recoveryTimeout": "2s"},
    }


def _wait_for_webhook(kueue, port, log):
    deadline = time.monotonic() + 180
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        assert kueue.poll() is None, log.read_text()[-4000:]
        assert time.monotonic() < deadline, log.read_text()[-4000:]
        time.sleep(0.2)
