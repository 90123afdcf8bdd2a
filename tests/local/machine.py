"""A user's machine, with a state folder and a TMPDIR of its own, which can be rebooted."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from gpujob.local import folders
from gpujob.local.linux import descendants
from tests.local.support import is_running
from tests.support.cluster import Cluster
from tests.support.commands import eventually


class Machine:
    def __init__(self, home, tmp=None, prefix=()):
        """`prefix` goes before every gpujob command."""
        self.prefix = prefix
        self.home, self.tmp = home, tmp or home / "tmp"
        self.state = home / "state" / "gpujob"
        self.tmp.mkdir(exist_ok=True)
        self.env = os.environ | {
            "TMPDIR": str(self.tmp),
            "XDG_STATE_HOME": str(self.state.parent),
            "KUBECONFIG": str(home / "none"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.gpujob("local", "down", "--purge")

    def start(self, *args, cwd=None, env=()):
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-P", "-m", "gpujob", *args],
            cwd=cwd or self.home,
            env=self.env | dict(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def gpujob(self, *args, code=0, **options):
        """All that the command prints. It must exit with `code`."""
        with self.start(*args, **options) as process:
            try:
                output = process.communicate(timeout=180)[0]
            finally:
                process.kill()
        assert process.returncode == code, output
        return output

    def up(self, *flags, **options):
        """As `eval "$(gpujob local up)"`."""
        output = self.gpujob("local", "up", *flags, **options)
        self.env["KUBECONFIG"] = output.splitlines()[-1].partition("=")[2]
        return output

    def kubectl(self, *args, **options):
        return Cluster(Path(self.env["KUBECONFIG"])).kubectl(*args, **options).stdout

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o=json"))

    def create_claim(self, name, **spec):
        spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        self.kubectl("apply", "-f-", stdin=json.dumps(claim | {"spec": spec}))

    def processes(self):
        """The cluster's, with its daemon first. None if it has stopped."""
        daemon = folders.daemon_of(Path(self.env["KUBECONFIG"]).parent)
        return [daemon, *descendants(daemon)] if daemon else []

    def kill_everything(self):
        for pid in (processes := self.processes()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_running, processes)))

    def remove_while_running(self, folder):
        """The daemon is paused, or it would soon stop by itself, when etcd misses its files."""
        processes = self.processes()
        os.kill(processes[0], signal.SIGSTOP)
        shutil.rmtree(folder, ignore_errors=True)
        return processes

    def reboot(self):
        self.kill_everything()
        shutil.rmtree(self.tmp)
        self.tmp.mkdir()
