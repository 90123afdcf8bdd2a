"""A local cluster on which the second release has started the jobs of `released_jobs`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import msgspec

import gpujob
from gpujob.local import LocalCluster, folders
from tests.support.cluster import Cluster
from tests.support.commands import eventually, invoke
from tests.support.stage import install_crd
from tests.upgrade import released_jobs
from tests.upgrade.releases import controller_process, crd_of


class Scene:
    def __init__(self, cluster, client):
        self.cluster, self.client, self.notes = cluster, client, cluster.workdir

    def gpujob(self, *args):
        result = invoke(self.cluster.kubeconfig, *args)
        assert result.exit_code == 0, result.output
        return result.output

    def get(self, *args):
        return json.loads(self.cluster.kubectl("get", *args, "-o=json").stdout)

    def status(self, job, **fields):
        """Wait for a status that has these fields."""
        last = {}

        def matches():
            nonlocal last
            last = msgspec.to_builtins(self.client.get(job).status) or {}
            assert "completionTime" not in last or last["phase"] == fields.get("phase"), last
            return fields.items() <= last.items()

        try:
            eventually(matches)
        except AssertionError:
            raise AssertionError(f"{job}: expected {fields}, and the status is {last}") from None
        return last

    def tell(self, job, index, action):
        (draft := self.notes / job / "draft").write_text(action)
        draft.rename(self.notes / job / f"do.{index}")

    def seen(self, job, attempt, size=2):
        """Wait until all ranks have begun the attempt. A line for each time that one began it."""
        files = [self.notes / job / f"{attempt}.{index}" for index in range(size)]
        self.status(job, phase="Running", attempt=attempt)
        eventually(lambda: all(file.exists() and file.read_text() for file in files))
        return [line for file in files for line in file.read_text().splitlines()]

    def controller(self, env):
        return controller_process(env, f"--kubeconfig={self.cluster.kubeconfig}")


@contextmanager
def released_scene(released, folder):
    """Every job of two pods has crashed once, and no controller runs."""
    with (
        # With one node, repeated crashes make no node a suspect.
        LocalCluster(gpus_per_node=0, workdir=folder) as local,
        gpujob.Client(kubeconfig=local.kubeconfig) as client,
    ):
        # The cluster's own controller runs in its daemon. The other parts go on without that.
        daemon = folders.daemon_of(local.kubeconfig.parent)
        os.kill(daemon, signal.SIGSTOP)
        scene = Scene(Cluster(local.kubeconfig, folder), client)
        try:
            install_crd(scene.cluster, crd_of(released))
            with scene.controller(released):
                env = os.environ | released | {"KUBECONFIG": str(local.kubeconfig)}
                command = [sys.executable, "-P", released_jobs.__file__]
                subprocess.run(command, cwd=folder, env=env, check=True)
                for job in released_jobs.JOBS:
                    scene.seen(job, 0)
                    scene.tell(job, 1, "crash")
                for job in released_jobs.JOBS:
                    scene.seen(job, 1)
                scene.seen("sweep-0", 0, size=1)
            yield scene
        finally:
            os.kill(daemon, signal.SIGKILL)
