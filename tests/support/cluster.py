"""A handle on a running cluster."""

import asyncio
import json
import os
import select
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from gpujob.kube.config import load_config
from gpujob.kube.tls import tls_context
from gpujob.local.programs import ensure_programs

_KEPT_SECONDS = 30  # The API server hangs up on an idle connection after 90 s.


def jobs_path(namespace):
    return f"/apis/gpucloud.dev/v1/namespaces/{namespace}/gpujobs"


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

    def call(self, method, path, body=None, content="json"):
        """Send one request, and return the reply or refusal. It costs far less than kubectl."""
        return json.loads(self.request(method, path, body, content)[1])

    def request(self, method, path, body=None, content="json"):
        """As `call`, but return the HTTP status and the reply's bytes."""
        connection = self._idle_connection() or self.connect()
        headers = {"Content-Type": f"application/{content}"}
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        data = reply.read()
        if connection.sock:
            self._idle.append((time.monotonic(), connection))
        return reply.status, data

    def connect(self):
        """Open an HTTP connection to the API server."""
        host, tls = self._address
        connection = HTTPSConnection(host, context=tls)
        plain = self._new_socket()
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sock = tls.wrap_socket(plain, server_hostname=connection.host)
        connection.sock.connect((connection.host, connection.port))
        return connection

    def _new_socket(self):
        return socket.socket()

    def _idle_connection(self):
        """Take a connection that an earlier request left open. A handshake costs more."""
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                hangups = select.poll()
                hangups.register(connection.sock, select.POLLIN)
                if time.monotonic() - since < _KEPT_SECONDS and not hangups.poll(0):
                    return connection
                connection.close()
        return None

    def __del__(self):
        for _, connection in self._idle:
            connection.close()

    @cached_property
    def _idle(self):
        return []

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

    def create_job(self, namespace, document):
        """Create a GpuJob as kubectl would, which refuses unknown fields."""
        path = f"{jobs_path(namespace)}?fieldValidation=Strict"
        reply = self.call("POST", path, document)
        assert reply["kind"] == "GpuJob", reply

    def create_namespace(self):
        """Return the name of a new namespace in which pods can be created at once."""
        name = f"test-{os.urandom(4).hex()}"
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        # Pods are refused until this account exists. The controller manager may get there first.
        self.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
        return name
