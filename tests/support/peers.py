"""Runs other projects' programs from their built checkouts, beside a test's cluster."""

import base64
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from gpujob.local.pki import LOOPBACK, Pki


def checkout_of(project, variable):
    """The folder that a variable names, and the mark that skips tests if it is unset."""
    given = os.environ.get(variable, "")
    reason = f"set {variable} to a built checkout of {project}"
    return Path(given).resolve(), pytest.mark.skipif(not given, reason=reason)


@contextmanager
def running(cluster, log, *command):
    """A program that has the cluster's kubeconfig, and is killed at the end."""
    env = {"KUBECONFIG": str(cluster.kubeconfig)}
    with log.open("w") as output, subprocess.Popen(command, env=env, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


class WebhookServer:
    """A port on loopback and a certificate, for a program that serves admission webhooks."""

    def __init__(self, folder):
        self._pki = Pki(folder / "webhook")
        shutil.copy(self._pki.server.certificate, folder / "tls.crt")
        shutil.copy(self._pki.server.key, folder / "tls.key")
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            self._port = probe.getsockname()[1]
        self.url = f"https://{LOOPBACK}:{self._port}"
        self.settings = {"host": LOOPBACK, "port": self._port, "certDir": str(folder)}

    def configurations(self, checkout, *endings):
        """The checkout's webhooks whose paths have these endings, pointed at this server.

        They keep the names that they have in the source. Under a release's names, the program
        would replace their CA with its own.
        """
        authority = base64.b64encode(self._pki.authority.read_bytes()).decode()
        manifests = checkout / "config/components/webhook/manifests.yaml"
        for group in yaml.safe_load_all(manifests.read_text()):
            paths = ((hook, hook["clientConfig"]["service"]["path"]) for hook in group["webhooks"])
            group["webhooks"] = [
                hook | {"clientConfig": {"url": self.url + path, "caBundle": authority}}
                for hook, path in paths
                if path.endswith(endings)
            ]
            yield group

    def wait(self, process, log):
        deadline = time.monotonic() + 180
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, self._port)) == 0:
                    return
            assert process.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.2)
