"""A log that a real kubelet has rotated is read whole, with Python in the image or without."""

import os
import subprocess

import pytest

from tests.kubelet.jobs import jobs_on
from tests.kubelet.real import images
from tests.kubelet.test_outputs import UID, make_private_claim
from tests.support.commands import environment

pytestmark = pytest.mark.node

LINES = 3000  # Of 4 KB each, which is over the kubelet's 10 MiB.
PRINT = f'for n in $(seq {LINES}); do printf "%d %4000s\\n" $n x; done; sleep 600'
SESSION = """
g() { gpujob -n "$NAMESPACE" "$@"; }
g run -d --name python --code code --image example/python:1 $AS_USER -- sh print.sh
g run -d --name shell --code code --image busybox:1.37 $AS_USER -- sh print.sh
g wait python shell --for Running
for job in python shell; do
  until [ -z "$($KUBECTL -n "$NAMESPACE" logs $job | head -1 | grep gpujob)" ] &&
    g logs $job --tail 1 | grep -q "] $LINES "; do sleep 2; done
  g logs $job --no-prefix > $job.log
done
"""


def test_a_rotated_log_is_read_whole(real, tmp_path):
    real.load("example/python:1", images.python())
    (tmp_path / "code").mkdir()
    (tmp_path / "code/print.sh").write_text(PRINT)
    kubectl = next(word for word in real.kubectl_command() if "kubectl" in str(word))
    with jobs_on(real) as jobs:
        make_private_claim(jobs, tmp_path / "claim")
        env = environment(real.kubeconfig) | {"NAMESPACE": jobs.namespace, "LINES": str(LINES)}
        env |= {"KUBECTL": os.fspath(kubectl), "AS_USER": f"--run-as-user={UID}"}
        command = real.inside("timeout", "150", "env", f"--chdir={tmp_path}", "sh", "-exc", SESSION)
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True)
    for name in "python", "shell":
        lines = (tmp_path / f"{name}.log").read_text().splitlines()
        assert [line.split() for line in lines] == [[str(n + 1), "x"] for n in range(LINES)]
