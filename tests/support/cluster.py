"""A handle on a running cluster."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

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

    def create_namespace(self):
        """Return the name of a new namespace in which pods can be created at once."""
        name = f"test-{os.urandom(4).hex()}"
        self.kubectl("create", "namespace", name)
        # Pods are refused until this account exists. The controller manager may get there first.
        result = self.kubectl("create", "serviceaccount", "default", "-n", name, check=False)
        assert result.returncode == 0 or "already exists" in result.stderr, result.stderr
        return name
