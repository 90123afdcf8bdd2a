"""A handle on a running cluster."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from gpujob.kube.config import load_config
from gpujob.kube.tls import tls_context
from gpujob.local.programs import ensure_programs


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    workdir: Path | None = None  # Where pods run, if the cluster has a node.

    def kubectl_command(self, *args):
        return [
            ensure_programs().path("kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.kubeconfig.parent / 'kubectl-cache'}",
            *args,
        ]

    def kubectl(self, *args, stdin=None, check=True):
        result = subprocess.run(
            self.kubectl_command(*args),
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="replace",
        )
        if check and result.returncode != 0:
            raise AssertionError(f"kubectl {' '.join(map(str, args))}: {result.stderr}")
        return result

    def call(self, method, path, body=None):
        """Send one request, and return the reply or refusal. It costs far less than kubectl."""
        host, tls = self._address
        with closing(HTTPSConnection(host, context=tls)) as connection:
            data = body and json.dumps(body)
            connection.request(method, path, data, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

    @cached_property
    def _address(self):
        config = load_config(self.kubeconfig, None)
        with ThreadPoolExecutor() as pool:  # The caller may be inside an event loop.
            credentials = pool.submit(asyncio.run, config.credentials()).result()
        tls = tls_context(config.cluster, credentials.certificate)
        return urlsplit(config.cluster.server).netloc, tls

    def create(self, path, body):
        """Create an object in the collection at `path`, unless it exists already."""
        reply = self.call("POST", path, body)
        assert reply["kind"] != "Status" or reply["reason"] == "AlreadyExists", reply

    def create_namespace(self):
        """Return the name of a new namespace in which pods can be created at once."""
        name = f"test-{os.urandom(4).hex()}"
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        # Pods are refused until this account exists. The controller manager may get there first.
        self.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
        return name
