"""Runs the `gpujob` command against one namespace of a test's own cluster."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from click.testing import CliRunner

from gpujob.cli import main
from gpujob.local.programs import ensure_programs
from tests.support.cluster import jobs_path

REPOSITORY = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sys.executable).parent
PATIENCE = 120


def environment(kubeconfig):
    """What a user has, with gpujob and kubectl on the PATH."""
    kubectl = Path(ensure_programs().path("kubectl"))
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    return inherited | {
        "PATH": os.pathsep.join([str(SCRIPTS), os.environ["PATH"], str(kubectl.parent)]),
        "KUBECONFIG": str(kubeconfig),
        "KUBECACHEDIR": str(Path(kubeconfig).parent / "kubectl-cache"),
        "CUDA_VISIBLE_DEVICES": "",
        "TERM": "xterm",
    }


def copy_kubeconfig(source, destination, *, namespace=None, server=None, user=None):
    config = yaml.safe_load(Path(source).read_text())
    if namespace:
        config["contexts"][0]["context"]["namespace"] = namespace
    if server:
        config["clusters"][0]["cluster"]["server"] = server
    if user:
        config["users"][0]["user"]["as"] = user
    destination.write_text(json.dumps(config))
    return destination


def eventually(check):
    """Repeat a function until it returns something true, and return that."""
    began = looked = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, f"still not so: {check}"
        # A costly look, such as a run of kubectl, is followed by as long a pause.
        time.sleep(max(pause_after(waited, 0.05), min(time.monotonic() - looked, 2)))
        looked = time.monotonic()
    return result


def pause_after(waited, shortest):
    """The pause before a poll's next look. It grows, or a busy machine would mostly poll."""
    return min(max(shortest, waited / 10), 0.5)


def invoke(kubeconfig, *args, stdin=None):
    """In this process, which saves a second of imports. A traceback fails the test."""
    env = {"KUBECONFIG": str(kubeconfig)}
    return CliRunner().invoke(main, args, input=stdin, env=env, catch_exceptions=False)


class Running:
    """A process whose standard output and error are read together, line by line."""

    def __init__(self, process):
        self.process = process
        self.lines = []
        self._arrivals = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def expect(self, text):
        """The next line that holds the text."""
        while (line := self._next()) is not None:
            if text in line:
                return line
        raise AssertionError(f"it ended without printing {text!r}: {self.lines}")

    def finish(self):
        while self._next() is not None:
            pass
        return self.process.wait(PATIENCE)

    def _next(self):
        try:
            line = self._arrivals.get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError(f"it fell silent after {self.lines}") from None
        if line is not None:
            self.lines.append(line)
        return line

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._arrivals.put(line.removesuffix("\n"))
        self._arrivals.put(None)


@contextmanager
def started(kubeconfig, *args, cwd=None):
    process = subprocess.Popen(
        [SCRIPTS / "gpujob", *args],
        env=environment(kubeconfig),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    try:
        yield Running(process)
    finally:
        process.kill()
        process.wait()


class User:
    """Someone whose kubeconfig points at a fresh namespace."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.namespace = cluster.create_namespace()
        self.kubeconfig = self.through(cluster.kubeconfig)
        self._jobs = jobs_path(self.namespace)

    def through(self, kubeconfig, **changes):
        """A kubeconfig for the same namespace, by another route."""
        destination = self.folder / f"kubeconfig-{os.urandom(4).hex()}"
        return copy_kubeconfig(kubeconfig, destination, namespace=self.namespace, **changes)

    def gpujob(self, *args, stdin=None):
        return invoke(self.kubeconfig, *args, stdin=stdin)

    def start(self, *args):
        return started(self.kubeconfig, *args)

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.namespace, *args, **options)

    def create(self, document):
        if document["kind"] == "GpuJob":
            self.cluster.create_job(self.namespace, document)
        else:
            self.kubectl("create", "-f-", stdin=json.dumps(document))

    def job(self, name="job"):
        found = self.cluster.call("GET", f"{self._jobs}/{name}")
        assert found["kind"] == "GpuJob", found
        return found

    def status(self, name="job", **fields):
        """Wait for a status that has these fields."""

        def matching():
            status = self.job(name).get("status", {})
            return status if status and fields.items() <= status.items() else None

        return eventually(matching)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Frees the shared cluster's GPUs."""
        self.cluster.call("DELETE", self._jobs)
        pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self.cluster.call("DELETE", pods, {"gracePeriodSeconds": 1})


def script(text, name="job", **spec):
    """A job that runs a shell script."""
    command = ["sh", "-c", text.replace("$", "$$")]
    return {
        "apiVersion": "gpucloud.dev/v1",
        "kind": "GpuJob",
        "metadata": {"name": name},
        "spec": {"image": "busybox:1.37", "gpus": 0, "command": command, **spec},
    }


def documents(*jobs):
    return yaml.safe_dump_all(jobs)


def code_blocks(page, language):
    """The examples on a page of the docs."""
    fenced = (REPOSITORY / "docs" / page).read_text(encoding="utf-8").split("```")[1::2]
    return [block.partition("\n")[2] for block in fenced if block.startswith(f"{language}\n")]
